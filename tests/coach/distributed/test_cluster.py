import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import psutil
import pytest
import torch
from helpers import LIGHT, ROOT, read_metrics, start_training, train, wait_for
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from stand_ins.ranks import RUNS, SETUPS, SHORT, offline, stages, updates
from stand_ins.steps import guided_update
from torch.testing import assert_close

from coach.cli import main
from coach.collection.fleet import Fleet
from coach.distributed.ranks import Ranks
from coach.distributed.sharing import balance
from coach.recipe.loading import load_recipe
from coach.training.launch import train_run
from rollout import Back, Candidate, DeviceFault, InputError, Task
from rollout.devices.phone import Phone
from rollout.model.batching import micro_batches
from rollout.pool import Job, Limits, Pool
from rollout.store import EpisodeStore

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """The folder and the results of two ranks under torchrun, beside those of one process."""
    folder, tests = tmp_path_factory.mktemp("ranks"), ROOT / "tests"
    alone = updates(folder / "alone", [])
    train(
        folder / "played", "budget.iterations=1", "collection.episodes=16", "tasks.max_steps=4", recipe="phone-collect"
    )
    assert main(["label", str(folder / "played"), "--by", "solver", "--out", str(folder / "labels")]) == 0
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, "--nproc-per-node=2", "-m", "stand_ins.ranks", folder]
    done = subprocess.run(command, cwd=tests, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-6000:]
    return folder, torch.load(folder / "results.pt") | {"alone": alone}


def assert_same_checkpoint(checkpoint, expected):
    """AdamW's first steps are the sign of the gradient, so the moments are the sharper test."""
    for path in expected.glob("*.safetensors"):
        found, wanted = load_file(checkpoint / path.name), load_file(path)
        assert wanted.keys() <= found.keys()
        for name, value in wanted.items():
            if ":exp_avg" in name:
                assert_close(found[name], value, rtol=0, atol=5e-3 * value.abs().max() + 1e-12, msg=name)
            else:
                assert (found[name] - value).abs().float().mean() < 2e-6, name


@pytest.mark.parametrize("setup", SETUPS)
def test_two_ranks_give_the_cgl_update_of_one_process(two, setup, tmp_path):
    (folder, results), alone = two, guided_update([], folder=tmp_path)
    assert alone["actor/projected"] == 1 and results[f"cgl-{setup}"] == pytest.approx(alone, rel=2e-3, abs=1e-5)
    assert_same_checkpoint(folder / f"cgl-{setup}" / "000001", tmp_path / "000001")


def test_two_ranks_learn_stages_as_one_process_does(two, tmp_path):
    folder, results = two
    assert results["stages"]["measures"] == train_run(stages(), tmp_path)["measures"]
    last = "stages/02-chat/checkpoints/000001"
    assert_same_checkpoint(folder / "stages" / last, tmp_path / last)


@pytest.mark.parametrize("setup", SETUPS)
def test_two_ranks_give_the_update_of_one_process(two, setup):
    folder, results = two
    ours, alone = results[setup], results["alone"]
    long, short, *single = ours["shards"]
    assert abs(long - short) >= 3 and sorted(single) == [0, 1]
    assert alone["metrics"][0]["actor/grad_norm"] > 0.5 < alone["metrics"][0]["critic/grad_norm"]
    assert ours["metrics"][1]["critic/skipped_updates"] == 1
    for found, wanted in zip(ours["metrics"], alone["metrics"], strict=True):
        assert found == pytest.approx(wanted, rel=2e-3, abs=1e-5)
    for checkpoint in ("000001", "000002"):
        assert_same_checkpoint(folder / setup / checkpoint, folder / "alone" / checkpoint)
    assert_close(ours["q"], alone["q"], atol=1e-3, rtol=0)
    assert ours["held"] == (0 if "zero3" in setup else alone["held"])


def test_a_checkpoint_resumes_on_another_number_of_ranks(two, tmp_path):
    folder, _ = two
    updates(tmp_path, [], start=folder / "zero3" / "000001")
    for resumed in (tmp_path, folder / "resumed1", folder / "resumed3"):
        assert_same_checkpoint(resumed / "000002", folder / "alone" / "000002")


@pytest.mark.parametrize("stage", [1, 3])
def test_bfloat16_under_zero_keeps_float32_weights(two, stage):
    folder, results = two
    before, after = (load_file(folder / run / "critic.safetensors") for run in ("alone/000001", f"bf16-{stage}/000002"))
    assert 0 < max(float((after[name] - before[name]).abs().max()) for name in before) < 2e-4  # one step, unrounded
    assert_close(results[f"bf16-{stage}"]["q"], results["alone"]["q"], atol=0.1, rtol=0.05)


def test_one_ranks_failure_is_raised_on_all(two):
    assert two[1]["failure"] == "rank 1: only here"


@pytest.mark.parametrize("name", RUNS)
def test_a_run_on_two_ranks_is_the_run_of_one_process(two, tmp_path, name):
    run = two[0] / name
    alone = train_run(load_recipe(LIGHT, RUNS[name]), tmp_path)
    summary = json.loads((run / "summary.json").read_text())
    assert all(summary[key] == alone[key] for key in ("iteration", "device_steps", "candidates", "end"))
    episodes = EpisodeStore(run / "episodes").read(1)
    assert episodes == EpisodeStore(tmp_path / "episodes").read(1)
    kind, count = "Meter" if name == "reviews" else "phone", 1 if name == "one-device" else 4
    assert {episode.device for episode in episodes} == {f"{kind}#{number + 1}" for number in range(count)}
    for found, wanted in zip(read_metrics(run), read_metrics(tmp_path), strict=True):
        assert found.keys() == wanted.keys()
        same = [key for key in wanted if "seconds" not in key]
        assert {key: found[key] for key in same} == pytest.approx(
            {key: wanted[key] for key in same}, rel=0.02, abs=2e-3
        )


def test_a_prm_trains_and_is_calibrated_on_two_ranks_as_on_one(two, tmp_path):
    folder, _ = two
    alone = train_run(offline(folder), tmp_path)["validation"]
    assert json.loads((folder / "offline" / "summary.json").read_text())["validation"] == pytest.approx(alone, abs=1e-3)
    start, ours, theirs = (
        load_file(run / "checkpoints" / step / "prm.safetensors")["head.weight"]
        for run, step in ((tmp_path, "000000"), (folder / "offline", "000001"), (tmp_path, "000001"))
    )
    assert (theirs - start).abs().max() > 0.05  # far more than one update moves it
    assert_close(ours, theirs, rtol=0.01, atol=1e-3)


def test_a_killed_rank_stops_the_others_and_the_run_resumes_on_one(tmp_path):
    launcher = start_training(tmp_path, *SHORT, "budget.iterations=500", "cluster.ranks=2")
    wait_for((tmp_path / "checkpoints" / "000001").exists, launcher)
    ranks = {guard.environ()["RANK"]: guard.children()[0] for guard in psutil.Process(launcher.pid).children()}
    os.kill(ranks["1"].pid, signal.SIGKILL)
    errors = launcher.communicate(timeout=120)[1]
    assert launcher.returncode == 1 and not ranks["0"].is_running()
    assert "another rank has stopped" in errors and "rank 1 was killed" in errors and "Traceback" not in errors
    last = int(max(path.name for path in (tmp_path / "checkpoints").glob("0*"))) + 1
    assert train(tmp_path, *SHORT, f"budget.iterations={last}")["finished"]
    assert [row["iteration"] for row in read_metrics(tmp_path)] == list(range(last + 1))


class Dead(Phone):
    def reset(self, task):
        raise DeviceFault("unplugged")


def on_threads(devices, work):
    """Each device is a rank's, and threads stand in for processes."""
    slots, barrier = [None] * len(devices), Barrier(len(devices), timeout=60)

    class Threads(Ranks):
        def gather(self, value):
            slots[self.rank] = value
            barrier.wait()
            values = list(slots)
            barrier.wait()
            return values

    def run(rank):
        with Pool({f"d{rank}": devices[rank]}, Limits(quarantine=0.01), lockstep=True) as pool:
            pool.start()
            return work(Fleet(pool, Threads(rank, len(devices))))

    with ThreadPoolExecutor(len(devices)) as threads:
        return list(threads.map(run, range(len(devices))))


def test_a_rank_that_loses_its_devices_hands_its_tasks_over():
    back = lambda turns: [(Candidate("back", Back()),)] * len(turns)  # noqa: E731
    jobs = [Job(Task("shop.buy", seed), 1, back, 0) for seed in range(5)]
    first, second = on_threads([Dead, Phone], lambda fleet: fleet.collect(jobs))
    assert first == second and [tries[-1].task for tries in first] == [job.task for job in jobs]
    assert all(tries[-1].outcome and tries[-1].device == "d1" for tries in first)
    with pytest.raises(DeviceFault, match="every device is gone"):
        on_threads([Dead, Dead], lambda fleet: fleet.collect(jobs))


@given(st.lists(st.tuples(st.integers(1, 999), st.integers(0, 7)), min_size=1, max_size=60), st.integers(1, 8))
def test_no_rank_gets_more_than_one_screen_over_its_share(items, ranks):
    costs, homes = [cost for cost, _ in items], [home % ranks for _, home in items]
    owners = balance(costs, homes, ranks)
    loads = [sum(cost for cost, owner in zip(costs, owners, strict=True) if owner == rank) for rank in range(ranks)]
    assert sum(loads) == sum(costs) and max(loads) <= sum(costs) / ranks + max(costs)


def test_screens_stay_at_home_while_there_is_room():
    assert balance([5, 5, 5, 5], [1, 0, 0, 1], 2) == [1, 0, 0, 1]
    assert balance([9, 3, 3, 3], [0, 0, 0, 0], 2) == [0, 1, 1, 1]


@given(st.lists(st.integers(1, 500), max_size=40), st.integers(1, 8), st.none() | st.integers(1, 1500))
def test_micro_batches_hold_each_screen_once_within_both_limits(lengths, screens, tokens):
    batches = micro_batches(lengths, screens, tokens)
    assert sorted(row for batch in batches for row in batch) == list(range(len(lengths)))
    for batch in batches:
        padded = len(batch) * max(lengths[row] for row in batch)
        assert len(batch) <= screens and (len(batch) == 1 or padded <= (tokens or padded))
        assert tokens is None or sum(lengths[row] for row in batch) >= 0.8 * padded


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["cluster.gpus=[0, 0]"], "listed twice"),
        (["cluster.gpus=0,1", "cluster.ranks=3"], "3 ranks need as many GPUs"),
        (["cluster.offload=Optimizer"], "cluster.zero=1"),
        (["cluster.offload=all", "cluster.zero=2"], "cluster.zero=3"),
        (["cluster.address=http://host"], "no host and port"),
        (["cluster.address=host:99999"], "no host and port"),
    ],
)
def test_an_impossible_cluster_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        load_recipe("phone", overrides)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cluster.machines=2", "--machine=0"], "need a place to meet"),
        (["cluster.machines=2", "cluster.address=127.0.0.1:1"], "which machine this is"),
        (["cluster.machines=2", "cluster.address=127.0.0.1:1", "--machine=2"], "from 0 to 1"),
        (["--machine=1"], "has one machine"),
    ],
)
def test_a_machine_must_know_its_place(arguments, message, capsys, tmp_path):
    assert main(["train", "phone", "--out", str(tmp_path), *arguments]) == 2 and message in capsys.readouterr().err
