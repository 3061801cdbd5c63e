"""The main paths on a device that is not the CPU, in bfloat16. test_second_device.py gives them a process.

The stand-in refuses mixed devices as CUDA does, and counts the host's waits, but takes no `is_cuda` branch.
"""

from dataclasses import replace

import pytest
import torch
from helpers import phone_state, read_metrics, train
from safetensors.torch import load_file
from stand_ins.second_device import DEVICE, HOST, MIXED, waits
from torch.testing import assert_close

from coach.agent import building
from coach.storage.exporting import export_run
from rollout import Back
from rollout.model.backbone import Backbone

AS_ON_CUDA = ("model.device=auto", "model.dtype=bfloat16", "model.gradient_checkpointing=true")
BRIEF = (*AS_ON_CUDA, "budget.iterations=1", "tasks.max_steps=2", "collection.episodes=2", "device.count=2")
SSMA = (*BRIEF, "algorithm={candidates: 2, contested_only: false, rounds: 1, replay: 1}", "collection.max_tokens=3")
SSMA += ("collection.temperature=4",)  # so that the candidates differ
UNTRAINED = (*SSMA, "prm.name=none", "tasks.max_steps=1", "collection.episodes=1")
RUNS = {
    "ppo": (*BRIEF, "algorithm.name=ppo", "prm.name=none", "model.fresh_critic=true", "collection.max_tokens=3"),
    "paper": (*SSMA, "algorithm.returns=paper", "model.fresh_critic=true"),
    "reply-only": (*SSMA, "actor.reply_only=true", "prm.name=online"),
    "full": (*UNTRAINED, "model.name=untrained-qwen2.5-vl", "actor.tuning=full"),
    "qwen3.5": (*UNTRAINED, "model.name=untrained-qwen3.5"),
    "transformers": (*UNTRAINED, "model.name=untrained-gemma3"),
}
STATES = [phone_state(), phone_state("chat.mute_chat", 1, width=160, height=160)]


@pytest.fixture(autouse=True)
def second_device(monkeypatch):
    monkeypatch.setattr(building, "choose_device", lambda name: HOST if name == "cpu" else DEVICE)
    read = Backbone.read_reply  # a few tokens never parse, and then nothing would be learnt
    monkeypatch.setattr("coach.algorithms.judging.centre", torch.ones_like)  # nor would it if all episodes fail alike
    monkeypatch.setattr(Backbone, "read_reply", lambda *given: replace(read(*given), action=Back()))
    waits.clear()
    yield
    assert waits, "nothing ran on the device"


def assert_learnt(run, *roles):
    last = read_metrics(run)[-1]
    assert all(last[f"{role}/grad_norm"] > 0 == last[f"{role}/skipped_updates"] for role in roles)


def test_path_ssma_with_every_role_saves_resumes_and_exports(tmp_path):
    settings = (*SSMA, "prm={name: mix, parts: [online, learned]}", "actor.kl=0.1")
    for name, iterations in (("whole", 2), ("parts", 1), ("parts", 2)):
        train(tmp_path / name, *settings, "tasks.max_steps=1", f"budget.iterations={iterations}")
    assert_learnt(tmp_path / "parts", "actor")
    assert {"actor/kl", "prm/mean", "critic/trust"} <= set(read_metrics(tmp_path / "parts")[-1])
    whole, parts = (load_file(tmp_path / name / "checkpoints/000002/actor.safetensors") for name in ("whole", "parts"))
    assert_close(whole, parts, atol=0, rtol=0)
    export_run(tmp_path / "parts", tmp_path / "export", scorers=True)
    assert all((tmp_path / "export" / role / "adapter_model.safetensors").is_file() for role in ("", "critic", "prm"))


@pytest.mark.parametrize("name", RUNS)
def test_path_of_an_iteration(name, tmp_path):
    train(tmp_path, *RUNS[name])
    assert_learnt(tmp_path, "actor", *["critic"] * (name in ("ppo", "paper")))


def test_path_of_sft(tmp_path):
    train(tmp_path, *BRIEF, "algorithm.name=sft", "prm.name=none")
    assert_learnt(tmp_path, "actor")


def test_path_of_sampling_gives_what_the_cpu_scores(make_agent):
    agent, on_cpu = (
        make_agent(*AS_ON_CUDA, "collection={max_tokens: 6, temperature: 2}"),
        make_agent("collection.temperature=2"),
    )
    agent.backbone.stop_tokens |= set(range(0, 600, 2))  # so that screens end at different steps
    drawn = agent.policy.sample(STATES * 2, 2, [0, 1, 2, 3])
    assert len({max(len(each.tokens) for each in group) for group in drawn}) > 1
    scores = on_cpu.policy(on_cpu.backbone.prompts(STATES * 2), [[each.tokens for each in group] for group in drawn])
    recorded = [value for group in drawn for each in group for value in each.log_probs]
    assert_close(torch.tensor(recorded), scores.log_probs[scores.mask], atol=0.2, rtol=0)


def test_stand_in_fails_when_a_transfer_is_left_out(make_agent, monkeypatch):
    """Each `to` of a training pass that moves indices or a mask to the device is skipped in turn."""
    agent, to, seen, skipped = make_agent(*AS_ON_CUDA), torch.Tensor.to, [], [None]
    prompts = agent.backbone.prompts(STATES[:1])

    def forgetful(tensor, *arguments, **keywords):
        moved = to(tensor, *arguments, **keywords)
        if tensor.device == moved.device or tensor.is_floating_point():
            return moved
        seen.append(tensor)
        return tensor if len(seen) == skipped[0] else moved

    def is_caught(number):
        seen.clear()
        skipped[0] = number
        try:
            agent.policy(prompts, [[(20, 21, 2), (30,)]])
        except RuntimeError as error:
            return MIXED in str(error)
        return False

    monkeypatch.setattr(torch.Tensor, "to", forgetful)
    assert not is_caught(None)
    caught = [is_caught(number) for number in range(1, len(seen) + 1)]
    assert sum(caught) > len(caught) / 2, caught  # CUDA too takes the index of `tensor[index]` from the CPU


def test_stand_in_counts_the_waits_of_cuda():
    values, index = torch.ones(3, device=DEVICE), torch.tensor([0, 2])
    waiting = [values.sum().item, values.tolist, values.nonzero, values.cpu, lambda: index.to(DEVICE)]
    waiting += [lambda: values[index], lambda: values[values > 0], lambda: bool(values.any())]
    running = [lambda: values * torch.tensor(2), lambda: index.to(DEVICE, non_blocking=True), lambda: values[1:]]
    for count, calls in ((0, running), (1, waiting)):
        for call in calls:
            waits.clear()
            call()
            assert waits.total() == count, calls.index(call)


@pytest.mark.parametrize("model", ["untrained-qwen3-vl", "untrained-qwen3.5"])
def test_decoding_waits_at_most_once_a_step(make_agent, model):
    agent = make_agent(*AS_ON_CUDA, model=model)
    agent.backbone.stop_tokens = {agent.backbone.image_token}

    def count(steps):
        waits.clear()
        agent.policy.max_tokens = steps
        drawn = agent.policy.sample(STATES, 2, [0, 1])
        assert all(max(len(each.tokens) for each in group) == steps for group in drawn)
        return waits.copy()

    count(1)  # fills the caches
    more = count(7) - count(3)
    assert more.total() <= 7 - 3, more
