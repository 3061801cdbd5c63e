import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace

import psutil
import pytest
import torch
from helpers import LIGHT, phone_state, read_metrics, train, wait_for
from stand_ins import sglang_relay
from stand_ins.sglang_server import sglang_server

from coach.agent.building import build_policy
from coach.distributed import guard
from coach.distributed.processes import usable_cores
from coach.distributed.ranks import Ranks
from coach.recipe.loading import load_recipe
from coach.sglang import fleet, prompts, room
from coach.sglang.checking import check_sglang
from coach.sglang.client import ServerError
from coach.sglang.process import server_command, server_environment
from coach.sglang.sampler import open_sglang
from rollout import InputError, Screen, State
from rollout.model.network import Network
from rollout.model.policy import Policy
from rollout.model.source import SHIPPED

MODEL = SHIPPED["tiny-phone"]
STATE = State("buy", Screen.of(phone_state().screenshot.resize((64, 128))))  # small, for speed


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("SGLANG_ADMIN_API_KEY", "admin")
    monkeypatch.delenv("SGLANG_API_KEY", raising=False)
    monkeypatch.setattr(fleet, "REST_SECONDS", 0.01)
    monkeypatch.setattr(prompts, "PROBE_SIZE", (96, 192))


@pytest.fixture
def server():
    with sglang_server(MODEL) as engine:
        yield engine


@pytest.fixture
def start(tmp_path):
    """Gives a policy that differs from its starting weights, and its sampler."""

    def make(*overrides, publish=True):
        recipe = recipe_with(*overrides)
        policy = nudge(new_policy(recipe))
        sampler = stack.enter_context(open_sglang(recipe, tmp_path, policy, Ranks()))
        if publish:
            sampler.publish(policy)
        return policy, sampler

    with ExitStack() as stack:
        make.close = stack.close
        yield make


def recipe_with(*overrides):
    """Hot, since the model is so sure of its usual replies that any weights would give them the same probability."""
    return load_recipe(LIGHT, ["collection.max_tokens=2", "collection.temperature=4", *overrides])


@cache
def backbone():
    return build_policy(recipe_with(), str(MODEL), "frozen").backbone


def new_policy(recipe):
    options = recipe.collection
    return Policy(Network(backbone(), recipe.actor.tuning, rank=4), options.temperature, options.max_tokens)


def attach(*servers):
    return f"sglang.addresses={' '.join(server.url for server in servers)}"


def launch(server):
    return "sglang.cpu_servers=1", f"sglang.command={json.dumps([sys.executable, sglang_relay.__file__, server.port])}"


def nudge(policy):
    policy.version += 1
    generator = torch.Generator().manual_seed(policy.version)
    for weight in (weight for weight in policy.parameters() if weight.requires_grad):
        weight.data += 0.02 * torch.randn(weight.shape, generator=generator)
    return policy


@torch.no_grad()
def gap(policy, group, state=STATE):
    scores = policy(policy.backbone.prompts([state]), [[candidate.tokens for candidate in group]])
    return (scores.log_probs[scores.mask] - torch.tensor([p for c in group for p in c.log_probs])).abs().max()


def test_candidates_carry_the_servers_ids_and_the_policys_log_probabilities(server, start):
    policy, sampler = start(attach(server), "collection.max_tokens=12", "collection.temperature=2")
    states = [STATE, phone_state("chat.send_message")]
    groups = sampler.sample(states, 3, [1, 2])
    assert [len(group) for group in groups] == [3, 3] and len(sampler.sample(states, 1, [1, 2])[0]) == 1
    assert all(gap(policy, group, state) < 1e-4 for group, state in zip(groups, states, strict=True))
    assert any(c.action for c in groups[0]) and {c.policy_version for c in groups[0]} == {1}
    assert gap(nudge(policy), groups[0]) > 1e-3  # so stale weights would have shown


def test_fifty_updates_against_a_server_with_room_for_four_adapters(server, start, tmp_path):
    policy, sampler = start(attach(server), "collection.max_tokens=1")
    names = set()
    for update in range(50):
        if update % 5 == 0:  # the others have only the probe's request
            sampler.sample([STATE], 2, [update])
        names |= set(server.requests)
        assert list(set(server.requests)) == list(server.adapters) == os.listdir(tmp_path / "sglang/weights")
        server.requests.clear()
        assert sampler.publish(nudge(policy))["sampler/gap"] < 1e-4
    assert len(names) == 50 and server.most_adapters == 1
    start.close()
    assert not server.adapters and not (tmp_path / "sglang/weights").exists()


def test_a_resumed_run_unloads_what_it_left_and_nothing_else(server, start):
    server.adapters["someone-elses"] = {}
    start(attach(server))  # never closed, as after a kill
    left = set(server.adapters)
    start(attach(server))
    assert len(server.adapters) == 2 and left & set(server.adapters) == {"someone-elses"}


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_a_server_that_restarts_unseen_gets_the_weights_again(server, start, tuning):
    policy, sampler = start(attach(server), f"actor.tuning={tuning}")
    server.restart()
    assert gap(policy, sampler.sample([STATE], 2, [0])[0]) < 1e-4
    server.restart()
    metrics = sampler.publish(nudge(policy))
    assert metrics["sampler/restarts"] == 2 and metrics["sampler/gap"] < 1e-4


def test_others_serve_while_one_is_down_and_prefixes_keep_their_server(server, start):
    with sglang_server(MODEL) as other:
        policy, sampler = start(attach(server, other), "collection.max_tokens=1", "sglang.start_timeout=0.2")

        def serving(instruction):
            server.requests.clear()
            sampler.sample([replace(STATE, instruction=instruction)], 1, [0])
            return server if server.requests else other

        homes = {}
        while len(homes) < 2:
            instruction = f"buy {os.urandom(4).hex()}"
            homes[serving(instruction)] = instruction
        assert all(serving(instruction) is home for home, instruction in 2 * list(homes.items()))

        server.down = True
        assert serving(homes[server]) is other
        assert sampler.publish(nudge(policy))["sampler/servers"] == 1
        server.down = False
        wait_for(lambda: serving(homes[server]) is server)
        assert list(server.adapters) == list(other.adapters)

        server.down = other.down = True
        with pytest.raises(ServerError, match=r"no SGLang server came back.*sglang.start_timeout"):
            sampler.sample([STATE], 1, [0])


def test_aborted_and_failed_requests_are_drawn_again_but_not_for_ever(server, start):
    _, sampler = start(attach(server))
    whole = sampler.sample([STATE], 3, [0])
    server.script = ["abort", 500, "drop"]
    assert sampler.sample([STATE], 3, [0]) == whole and not server.script
    server.script = ["abort"] * 5
    with pytest.raises(ServerError, match=r"failed 5 times.*aborted"):
        sampler.sample([STATE], 3, [0])
    server.script = [400]
    with pytest.raises(InputError, match="refuses a request"):
        sampler.sample([STATE], 3, [0])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("pixels", r"disagree on the prompt: it has \d+ tokens there"),
        ("ids", "disagree on the prompt: token 0 is"),
        ("colours", "log-probabilities differ"),
        ("adapter", "log-probabilities differ"),
    ],
)
def test_a_server_that_reads_the_prompt_differently_stops_the_run(server, start, fault, message):
    images, expand = server.images, server._expand
    if fault == "pixels":
        images.size["longest_edge"] = 2048
    elif fault == "ids":
        server._expand = lambda ids, urls: expand([ids[0] + 9, *ids[1:]], urls)
    elif fault == "colours":
        images.image_mean = (0.5, 0.5, 0.5)
    server.ignores_adapters = fault == "adapter"
    with pytest.raises(InputError, match=message):
        start(attach(server), "collection.max_tokens=4")


def test_every_reply_has_its_prompt_length_checked(server, start):
    _, sampler = start(attach(server))
    server.images.size["longest_edge"] = 2048
    with pytest.raises(InputError, match="disagree on the prompt"):
        sampler.sample([STATE], 1, [0])


@dataclass(frozen=True)
class ThreadRanks(Ranks):
    def gather(self, value):
        barrier, values = self.group
        values[self.rank] = value
        barrier.wait()
        gathered = list(values)
        barrier.wait()
        return gathered


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_two_ranks_sample_while_they_publish(server, tmp_path, tuning):
    recipe, group = recipe_with(*launch(server), f"actor.tuning={tuning}"), (threading.Barrier(2, timeout=60), [0, 0])
    policies = [new_policy(recipe) for _ in range(2)]

    def run(rank):
        policy, copies, groups, done = policies[rank], {}, [], threading.Event()

        def sample():
            while not done.is_set():
                groups.extend(sampler.sample([STATE], 2, [len(groups)]))

        ranks = ThreadRanks(rank, 2, rank, 0, group)
        with open_sglang(recipe, tmp_path, policy, ranks) as sampler, ThreadPoolExecutor() as threads:
            try:
                for version in (1, 2, 3):
                    assert sampler.publish(nudge(policy))["sampler/restarts"] == 0
                    copies[version] = policy.frozen_copy()
                    sampling = threads.submit(sample) if version == 1 else sampling  # noqa: F821
                    wait_for(lambda: sampling.done() or (groups and groups[-1][0].policy_version == policy.version))  # noqa: B023
            finally:
                done.set()
            sampling.result()
            ranks.gather(None)
        return [gap(copies[group[0].policy_version], group) for group in groups]

    with ThreadPoolExecutor() as threads:
        assert all(len(gaps) >= 3 and max(gaps) < 1e-4 for gaps in threads.map(run, (0, 1)))
    assert len(server.boots) == 1 and server.most_adapters <= 1


def test_a_started_server_is_restarted_and_stopped(server, start, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    policy, sampler = start(*launch(server))
    (first,) = server.boots
    key = first["environment"].pop("SGLANG_ADMIN_API_KEY")
    assert first["environment"] == {"CUDA_VISIBLE_DEVICES": "", "RANK": None} and key != "admin"
    assert '"longest_edge": 65536' in str(first["flags"]) and key not in str(first["flags"])
    assert not any(key.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert os.getpgid(first["pid"]) != os.getpgid(0)  # out of Ctrl-C's reach

    os.kill(first["pid"], signal.SIGKILL)
    assert gap(policy, sampler.sample([STATE], 2, [0])[0]) < 1e-4
    assert sampler.publish(policy)["sampler/restarts"] == 1
    start.close()
    wait_for(lambda: has_ended(server.boots[1]["pid"]))


def test_a_server_that_cannot_start_shows_its_log(server, start):
    _, sampler = start(*launch(server))
    server.down = True
    os.kill(server.boots[0]["pid"], signal.SIGKILL)
    with pytest.raises(ServerError, match=r"(?s)cannot be restarted.*on fire"):
        sampler.sample([STATE], 1, [0])
    with pytest.raises(InputError, match=r"(?s)server-0-0.log.*on fire.*sglang.args"):
        start(*launch(server))


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_servers_processes_do_not_outlive_a_killed_trainer():
    command = [sys.executable, "-I", guard.__file__, str(usable_cores()[0]), "sh", "-c", "sleep 300 & echo $!; wait"]
    script = f"import subprocess as s; s.Popen({command}, stdin=s.PIPE, start_new_session=True).wait()"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as trainer:
        grandchild = int(trainer.stdout.readline())
        assert not has_ended(grandchild)
        trainer.kill()
    wait_for(lambda: has_ended(grandchild))


def test_gpus_count_among_those_that_are_visible(monkeypatch):
    options = recipe_with("sglang.gpus=[2, 0]", f"sglang.command={sys.executable}").sglang
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    assert [server_environment(options, index, "")["CUDA_VISIBLE_DEVICES"] for index in (0, 1)] == ["7", "4"]


def test_a_servers_cache_is_a_share_of_the_whole_gpu_whatever_the_trainer_holds(monkeypatch):
    recipe, total = recipe_with("sglang={gpus: [1], memory_share: 0.4}", f"sglang.command={sys.executable}"), 2**30
    network = new_policy(recipe).network
    monkeypatch.setattr(torch.cuda, "get_device_properties", {1: SimpleNamespace(total_memory=total)}.get)
    words = server_command(recipe.sglang, network, 0, 1)
    fraction, tokens = (float(words[words.index(flag) + 1]) for flag in ("--mem-fraction-static", "--max-total-tokens"))
    weights = sum(weight.nbytes for weight in network.backbone.model.parameters())
    token = sum(2 * 4 * layer.self_attn.k_proj.out_features for layer in network.decoder.layers)
    for held in (0, 0.2, 1 - 0.4 - room.WORKING_SHARE):  # by SGLang's own rule, up to the most that the trainer may
        cache = min(tokens * token, fraction * (1 - held) * total - weights)
        assert weights + cache == pytest.approx(0.4 * total, rel=0.001)


def test_the_trainer_leaves_a_shared_gpus_server_its_room(monkeypatch):
    options, limits = recipe_with("sglang={gpus: [1], memory_share: 0.4}").sglang, []
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda share, device: limits.append(share))
    for device in ("cpu", "cuda:0", "cuda:1"):
        with room.leaving_room(options, torch.device(device)):
            pass
    assert limits == pytest.approx([0.525, 1])


@pytest.mark.parametrize(("requests", "most"), [(2.5, 2), (0.5, 1)])
def test_requests_in_flight_are_bounded_by_their_pixels(server, start, monkeypatch, requests, most):
    monkeypatch.setattr(room, "PIXEL_BYTES", requests * 3 * 64 * 128 * 6 * 4)  # two samples, and the original
    _, sampler = start(attach(server))
    send, flying, seen, full = sampler._send, [], [], threading.Barrier(most, timeout=10)

    def counted(*arguments):
        flying.append(None)
        full.wait()
        answer = send(*arguments)
        seen.append(len(flying))
        flying.pop()
        return answer

    monkeypatch.setattr(sampler, "_send", counted)
    assert len(sampler.sample([STATE] * 4, 2, range(4))) == 4 and max(seen) == most


def test_a_run_trains_on_a_servers_samples(server, tmp_path):
    train(
        tmp_path,
        attach(server),
        "collection.episodes=2",
        "tasks.max_steps=1",
        "algorithm={contested_only: false, prm_trust: false}",
    )
    lines = read_metrics(tmp_path)[1:]
    assert len(lines) == 2 and all(0 <= line[f] < 1e-4 for line in lines for f in ("sampler/gap", "actor/sampler_gap"))
    assert len(set(server.requests)) == 4 and None not in server.requests  # two rounds in each iteration


@contextmanager
def refusing_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_preflight_names_what_is_wrong_with_a_server(server, untrained, monkeypatch):
    def check(message, *overrides, model=MODEL):
        with pytest.raises(InputError, match=message) as raised:
            check_sglang(recipe_with(*(overrides or [attach(server)])), str(model))
        assert "hunter2" not in str(raised.value)

    check_sglang(recipe_with(attach(server)), "tiny-phone")
    check_sglang(recipe_with(attach(server)), None)
    check("--max-lora-rank 32", attach(server), "actor.rank=32")
    check('type "qwen3_vl", not "qwen2_5_vl"', model=untrained["untrained-qwen2.5-vl"])
    check('"idefics3", and only', model=untrained["untrained-smolvlm"])
    check("no program no-such-sglang", "sglang.cpu_servers=1", "sglang.command=no-such-sglang serve")
    check("no GPU 63", "sglang.gpus=[63]")
    with refusing_port() as port:
        check("not a server that is ready", f"sglang.addresses=http://127.0.0.1:{port}")
    for key, message in (("hunter2", "refuses the key. Set SGLANG_ADMIN"), ("hunter2\nx", "header"), ("", "only with")):
        monkeypatch.setenv("SGLANG_ADMIN_API_KEY", key)
        check(message)
    monkeypatch.setenv("SGLANG_ADMIN_API_KEY", "hunter2")
    server.admin_key = None
    check("has no admin key")
    server.version = "coach-1"
    check("full weights of an earlier run")
    server.flags["enable_precise_embedding_interpolation"] = False
    check("Start it with --enable-precise")
    server.api_key = "secret"
    check("Set SGLANG_API_KEY")


@pytest.mark.parametrize("setting", [{"use_rslora": True}, {"use_dora": True}, {"rank_pattern": {"q_proj": 4}}])
def test_an_adapter_that_sglang_would_misread_is_refused(tmp_path, setting):
    config = json.loads((MODEL / "prm/adapter_config.json").read_text()) | {"base_model_name_or_path": str(MODEL)}
    (tmp_path / "adapter_model.safetensors").symlink_to(MODEL / "prm/adapter_model.safetensors")
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    recipe = recipe_with("sglang.cpu_servers=1", f"sglang.command={sys.executable}")
    check_sglang(recipe, str(tmp_path))
    (tmp_path / "adapter_config.json").write_text(json.dumps(config | setting))
    with pytest.raises(InputError, match=f"uses {next(iter(setting))}"):
        check_sglang(recipe, str(tmp_path))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["sglang.gpus=[0]", "sglang.addresses=http://a:1"], "Keep one of the two"),
        (["sglang.gpus=[1, 1]"], "listed twice"),
        (["sglang.addresses=http://localhost:1/ http://127.0.0.1:1"], "listed twice"),
        (["sglang.addresses=a:30000"], "Write it like"),
        (["sglang.addresses=http://a:70000"], "Write it like"),
        (["sglang.addresses=http://me:hunter2@a:1"], "holds a password"),
        (["sglang.gpus=[0]", "sglang.args=--admin-api-key=hunter2"], "would store"),
        (["sglang.gpus=[0]", "sglang.args=--port 1"], "sets --port itself"),
        (["sglang.gpus=[0]", "algorithm.name=sft"], "does not sample on SGLang"),
    ],
)
def test_conflicting_settings_are_named(overrides, message):
    with pytest.raises(InputError, match=message):
        recipe_with(*overrides)
