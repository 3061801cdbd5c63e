import json
import os
import signal
import sys
from pathlib import Path

import pytest
import torch
from helpers import LIGHT, QUICK, ROOT
from safetensors.torch import load_file
from stand_ins.adbd import daemon
from stand_ins.android import Android
from stand_ins.chat import evidence

from coach import api
from coach.cli import main
from coach.storage.runs import Run
from coach.storage.scores import read_scores
from coach.tasks.selecting import select_templates
from coach.viewer.catalog import Catalog
from prm import read_labels
from rollout import InputError, Task, Template
from rollout.devices.phone import Phone

EXAMPLES = ROOT / "examples"
SMALL = dict(each.split("=") for each in QUICK) | {"tasks.train": ["shop.add_to_cart"], "tasks.max_steps": 4}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def constant(state, candidates, value):
    return [value] * len(candidates)


def interrupting(episodes, toolkit):
    os.kill(os.getpid(), signal.SIGINT)


def actor_critic(episodes, toolkit):
    ran = [type(step)(step.state, (step.chosen,)) for episode in episodes for step in episode.steps]
    toolkit.update_critic(ran, torch.ones(len(ran), 1))
    fresh = toolkit.sample(ran, 3)
    toolkit.update_actor(fresh, (q := toolkit.q(fresh)) - q.mean(dim=1, keepdim=True))
    return {"screens": len(ran), "iteration": -1}


def praise(episodes, toolkit):
    steps = [step for episode in episodes for step in episode.steps]
    toolkit.update_actor(steps, torch.ones(len(steps), 1))


def wrong(episodes, toolkit, how):
    steps = episodes[0].steps
    if how == "shape":
        toolkit.update_actor(steps, torch.zeros(len(steps)))
    if how == "nan":
        toolkit.update_actor(steps, torch.full((len(steps), 1), torch.nan))
    if how == "critic":
        toolkit.q(steps)
    if how == "memory":
        toolkit.memory["weights"] = torch.zeros(1)
    return [1] if how == "metrics" else {"ratio": 1 / 0} if how == "raise" else None


def test_a_script_trains_with_its_own_prm_and_reads_the_run():
    summary = api.train(LIGHT, SMALL | {"prm.name": constant, "prm.args": {"value": 2.5e-1}}, out="run")
    rows, episodes = api.read_metrics("run"), list(api.read_episodes("run"))
    assert summary["finished"] and [row["iteration"] for row in rows] == [0, 1, 2] and rows[1]["prm/executed"] == 0.25
    assert len(episodes) == 8 and episodes[0].steps[0].state.screenshot.size == (96, 224)
    assert api.evaluate("run", {"eval.episodes": 3}, split="validation")["episodes"] == 3
    api.export("run", "merged", merge=True)
    assert Path("merged/model.safetensors").is_file()


def test_a_tilde_is_the_home_folder_where_no_shell_expands_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    api.train(LIGHT, SMALL | {"budget.iterations": 1}, out="~/run")
    assert len(api.read_metrics("~/run")) == 2 and len(list(api.read_episodes("~/run"))) == 4
    assert api.evaluate("~/run", {"eval.episodes": 1})["episodes"] == 1
    api.export("~/run", "~/export")
    api.play("~/run", "Buy milk", out="~/played")
    assert main(["view", "~/run", "--html=~/page.html"]) == 0
    assert main(["label", "~/run", "--by=solver", "--out=~/labels"]) == 0 and list(read_labels("~/labels"))
    assert {"run", "export", "played", "page.html", "labels"} <= set(os.listdir(home)) and not Path("~").exists()


def test_an_interrupt_is_raised_once_the_run_has_saved():
    with pytest.raises(KeyboardInterrupt):
        api.train(LIGHT, SMALL | {"algorithm.name": interrupting, "storage.checkpoint_every": 9}, out="run")
    assert Run(Path("run")).latest().name == "000001"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"prm.name": lambda state, candidates: []}, "has no name that a run could store"),
        ({"device.name": Phone()}, "has no name that a run could store"),
        ({"actor.rl": 1}, 'unknown key "actor.rl"'),
        ({"cluster.ranks": 2}, "Use python -m coach.train"),
        ({"device.name": "__main__:Absent"}, "is from the script or notebook that started the run"),
        ({"algorithm": {"name": wrong, "candidate": 2}}, 'Did you mean "candidates"'),
        ({"algorithm.name": wrong}, "algorithm.args: missing a required argument: 'how'"),
        ({"algorithm.name": Phone}, "is no function"),
    ],
)
def test_mistakes_in_a_script_write_nothing(overrides, message):
    with pytest.raises(InputError, match=message):
        api.train(LIGHT, SMALL | overrides, out="run")
    assert not Path("run").exists()


def test_the_example_algorithm_resumes_exactly_with_its_memory():
    own = SMALL | {"algorithm": {"name": f"{EXAMPLES / 'custom_algorithm.py'}:prefer", "candidates": 4}}
    own |= {"tasks.max_steps": 9, "budget.iterations": 3}
    api.train(LIGHT, own, out="whole")
    api.train(LIGHT, own | {"budget.iterations": 1}, out="parts")
    api.train(LIGHT, own, out="parts")
    whole, parts = (load_file(f"{run}/checkpoints/000003/actor.safetensors") for run in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)
    _, first, second, third = api.read_metrics("parts")
    assert third["algorithm/baseline"] == pytest.approx(0.8 * first["train/success"] + 0.2 * second["train/success"])
    assert third["actor/grad_norm"] > 0 and first["train/success"] != second["train/success"]
    scored = [
        each for steps in read_scores(Run(Path("parts")).episodes, 3)[0].values() for step in steps for each in step
    ]
    assert all(each.prm is not None and each.q is None for each in scored) and any(each.advantage for each in scored)


def test_no_algorithm_can_encourage_a_reply_that_does_not_parse():
    api.train(LIGHT, SMALL | {"algorithm.name": praise, "collection.max_tokens": 1, "budget.iterations": 1}, out="run")
    row = api.read_metrics("run")[1]
    assert row["train/invalid_rate"] == 1 and row["actor/advantage"] == 0


def test_an_algorithm_can_have_a_critic_and_fresh_candidates():
    api.train(LIGHT, SMALL | {"algorithm": {"name": actor_critic, "critic": True}, "critic.warmup": 1}, out="run")
    _, first, second = api.read_metrics("run")
    assert "critic/loss" in first and "actor/loss" not in first and second["actor/grad_norm"] > 0
    assert second["candidates/fresh"] == 3 * (first["algorithm/screens"] + second["algorithm/screens"])
    assert second["iteration"] == 2


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("shape", r"the advantages are \[1\]; give \[1, 1\].*test_api.py:\d+"),
        ("nan", "an advantage is not finite"),
        ("critic", "algorithm.critic: .* Set it to true"),
        ("memory", "what JSON cannot hold"),
        ("metrics", "return a dict of numbers"),
        ("raise", r"wrong failed: ZeroDivisionError.*test_api.py:\d+"),
    ],
)
def test_a_mistake_in_an_algorithm_is_named_and_saves_nothing(how, message):
    with pytest.raises(InputError, match=message):
        api.train(LIGHT, SMALL | {"algorithm": {"name": wrong, "args": {"how": how}}, "tasks.max_steps": 1}, out="run")
    assert Run(Path("run")).latest().name == "000000"


def test_a_typed_instruction_is_judged_only_if_it_is_the_tasks_own(capsys):
    own = Phone().reset(Task("chat.mute_chat", 3)).instruction
    assert main(["play", "phone", f"{own.upper()}.", "--task", "Chat.Mute_Chat", "--seed", "3", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["success"] in (True, False) and report["task"] == {"template": "chat.mute_chat", "seed": 3}
    assert main(["play", "phone", "Set x=1 in <b>chat</b>", "tasks.max_steps=2"]) == 0
    assert "Nothing here can judge" in capsys.readouterr().out
    judged, typed = api.read_episodes("runs/played")
    assert judged.steps[0].state.instruction == own and len(judged.steps) == len(report["actions"])
    assert {step.state.instruction for step in typed.steps} == {"Set x=1 in <b>chat</b>"} and typed.outcome is None
    assert [row.outcome for row in Catalog.of(Path("runs/played")).rows(2)] == ["unjudged"]


def test_an_llm_judges_a_typed_instruction(chat):
    judge = {"name": "llm", "args": {"base_url": chat.url, "model": "any"}}
    episode = api.play("phone", "Look at the chat", {"judge": judge, "tasks.max_steps": 2})
    assert episode.outcome.verdict == "success" and evidence(chat.requests[-1])["task"] == "Look at the chat"


def test_a_real_phone_is_played_as_it_is_with_no_task_set_up(adb):
    android = Android((96, 224))
    with daemon(android) as serial:
        device = {"device.addresses": serial, "device.args.server": adb, "device.args.settle_seconds": 0}
        episode = api.play("phone", "Put milk in the cart", device | {"tasks.max_steps": 1}, to="adb")
    said = [" ".join(command) if isinstance(command, list) else command for command in android.commands]
    assert episode.task.template == "free play" and episode.end == "out_of_steps" and episode.outcome is None
    inputs = [each for each in said if each.startswith("input") and "WAKEUP" not in each]
    assert len(inputs) == episode.device_steps == 1 and not any("svc" in each for each in said)


def test_a_fault_while_playing_is_recorded_and_not_tried_again(capsys):
    assert main(["play", "phone", "Buy", "device.args.crashes=1"]) == 1
    assert "Stopped by a fault at step 1. the phone crashed" in capsys.readouterr().out
    assert [episode.end for episode in api.read_episodes("runs/played")] == ["faulted"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "has 0 characters"),
        (["Buy", "--task", "shop.bye"], 'mean "shop.buy"'),
        (["Buy", "--seed=-1"], "no seed"),
        (["Buy", "milk"], "whole instruction in quotes"),
    ],
)
def test_bad_input_to_play(arguments, message, capsys):
    assert main(["play", "phone", *arguments]) == 2 and message in capsys.readouterr().err


def test_a_misspelt_run_is_suggested():
    Path("runs/first").mkdir(parents=True)
    Path("runs/first/recipe.yaml").touch()
    with pytest.raises(InputError, match='Did you mean "runs/first"'):
        api.play("runs/frist", "Buy")


def test_free_play_is_never_trained_on():
    templates = [Template("free play", 5), Template("lamp", 5)]
    assert select_templates("tasks.train", ["train", "*"], templates) == ["lamp"]


def test_a_notebooks_run_resumes_once_its_prm_is_in_a_file(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "constant", constant, raising=False)
    api.train(
        LIGHT, SMALL | {"prm": {"name": "__main__:constant", "args": {"value": 1}}, "budget.iterations": 0}, out="run"
    )
    with pytest.raises(InputError, match="other settings"):
        api.train(LIGHT, SMALL | {"prm.name": praise, "prm.args": {"value": 1}}, out="run")
    assert api.train(LIGHT, SMALL | {"prm.name": constant, "prm.args": {"value": 1}}, out="run")["iteration"] == 2
