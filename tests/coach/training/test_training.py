import json
import shutil
import signal

import pytest
import torch
from helpers import NETWORK_CRITIC, benchmark, read_metrics, start_training, train, wait_for
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from coach.api import evaluate
from coach.storage import checkpoints
from coach.storage.archive import Archive
from rollout import DeviceFault, Finish, InputError
from rollout.devices.phone import Phone
from rollout.devices.phone.system import boot
from rollout.store import EpisodeStore

RESUMABLE = (
    "budget.iterations=6",
    "algorithm.replay=3",
    "algorithm.replay_window=2",
    "eval.episodes=4",
    "eval.every=2",
)


def tensors(run):
    latest = max((run / "checkpoints").glob("0*"))
    return {
        f"{path.name}/{name}": value.nan_to_num(-1)
        for path in latest.glob("*.safetensors")
        for name, value in load_file(path).items()
    }


def untimed(run):
    return [{name: value for name, value in row.items() if "seconds" not in name} for row in read_metrics(run)]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "unbroken"
    train(run, *RESUMABLE)
    return run


@pytest.mark.parametrize("n", [1, 4, 16])
def test_the_device_gets_one_action_per_screen_whatever_n_is(tmp_path, monkeypatch, n):
    received, step = {}, Phone.step

    def spy(phone, action):
        received.setdefault(phone.snapshot()["seed"], []).append(action)
        return step(phone, action)

    monkeypatch.setattr("coach.training.launch.preflight", lambda *_, **__: [])  # its trial episode is not training
    monkeypatch.setattr(Phone, "step", spy)
    monkeypatch.setattr(Phone, "lesson", None)  # online training never calls the solver
    monkeypatch.setattr(Phone, "approves", None)
    summary = train(tmp_path, f"algorithm.candidates={n}", "algorithm.replay=2")
    episodes = [episode for batch in (1, 2) for episode in EpisodeStore(tmp_path / "episodes").read(batch)]
    assert received == {
        boot(e.task)["seed"]: [s.candidates[0].action for s in e.steps if s.candidates[0].action] for e in episodes
    }
    assert summary["device_steps"] == sum(map(len, received.values()))
    assert summary["candidates"] == n * sum(len(episode.steps) for episode in episodes)


@pytest.mark.slow
def test_the_run_folder_holds_what_diagnoses_a_collapse(unbroken):
    assert {"recipe.yaml", "metrics.jsonl", "summary.json", "tensorboard", "episodes"} <= {
        p.name for p in unbroken.iterdir()
    }
    rows = read_metrics(unbroken)
    assert [row["iteration"] for row in rows] == list(range(7))
    assert [row["iteration"] for row in rows if "eval/success" in row] == [0, 2, 4, 6]
    wanted = """seconds device_steps candidates actor/loss actor/grad_norm actor/entropy actor/kl
        critic/trust critic/explained_variance critic/q_spread train/distinct_actions train/distinct_screens
        train/invalid_rate train/episode_length prm/mean prm/unscored"""
    board = EventAccumulator(str(unbroken / "tensorboard")).Reload()
    assert set(wanted.split()) <= set(board.Tags()["scalars"]) & set(rows[-1])
    assert rows[-1]["actor/kl"] > 0 and rows[-1]["actor/grad_norm"] > 0


def test_retention_keeps_the_latest_and_the_best_by_validation(unbroken):
    best = max((row for row in read_metrics(unbroken) if "eval/success" in row), key=lambda row: row["eval/success"])
    assert {int(path.name) for path in (unbroken / "checkpoints").iterdir()} == {best["iteration"], 5, 6}
    report = evaluate(str(unbroken / "checkpoints" / f"{best['iteration']:06d}"), split="validation")
    assert report["success"] == best["eval/success"]


def test_a_killed_run_resumes_to_the_same_weights_and_metrics(unbroken, tmp_path):
    with start_training(tmp_path, *RESUMABLE) as process:
        wait_for((tmp_path / "episodes" / "000003.jsonl").exists, process)  # part of the way through an iteration
        process.kill()
    assert process.returncode == -signal.SIGKILL and not (tmp_path / "summary.json").exists()
    done, written = read_metrics(tmp_path)[:3], (tmp_path / "episodes" / "000002.jsonl").stat().st_mtime_ns
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"iteration": 3, "sec')
    train(tmp_path, *RESUMABLE)
    torch.testing.assert_close(tensors(tmp_path), tensors(unbroken), rtol=0, atol=0)
    assert untimed(tmp_path) == untimed(unbroken)
    assert read_metrics(tmp_path)[:3] == done and (tmp_path / "episodes" / "000002.jsonl").stat().st_mtime_ns == written


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_says_how_to_resume(tmp_path, stop):
    overrides = ("budget.iterations=500", "storage.checkpoint_every=100")
    with start_training(tmp_path, *overrides) as process:
        wait_for((tmp_path / "episodes" / "000002.jsonl").exists, process)
        process.send_signal(stop)
        message = process.communicate()[1]
    assert process.returncode == 128 + stop and "Traceback" not in message
    assert "To resume, run:" in message and f"--out {tmp_path}" in message
    assert (tmp_path / "checkpoints" / f"{read_metrics(tmp_path)[-1]['iteration']:06d}").is_dir()


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [("phone-paper", []), ("warm-start-policy", []), ("warm-start", ["model.name=untrained-smolvlm"])],
)
def test_a_larger_budget_continues_every_algorithm_exactly(tmp_path, recipe, overrides):
    overrides = [*overrides, "tasks.max_steps=4"]
    train(tmp_path / "whole", *overrides, recipe=recipe)
    train(tmp_path / "parts", *overrides, "budget.iterations=1", recipe=recipe)
    first = tensors(tmp_path / "parts")
    train(tmp_path / "parts", *overrides, recipe=recipe)
    torch.testing.assert_close(tensors(tmp_path / "parts"), tensors(tmp_path / "whole"), rtol=0, atol=0)
    assert any(not torch.equal(v, first[k]) for k, v in tensors(tmp_path / "whole").items() if "optimizer" not in k)


def test_sft_lowers_its_loss(tmp_path):
    train(tmp_path, "budget.iterations=8", "actor.lr_warmup=0", "actor.batch=8", recipe="warm-start-policy")
    rows = read_metrics(tmp_path)
    assert rows[-1]["actor/loss"] < rows[1]["actor/loss"] / 2


def test_the_actor_waits_for_the_critic_to_warm_up_and_the_step_budget_stops_it(tmp_path):
    summary = train(
        tmp_path,
        NETWORK_CRITIC,
        "critic.warmup=1",
        "budget.iterations=99",
        "budget.device_steps=40",
        "storage.episodes_gb=1e-9",
    )
    rows = read_metrics(tmp_path)
    assert "critic/loss" in rows[1] and "actor/loss" not in rows[1] and "actor/loss" in rows[2]
    assert rows[-2]["device_steps"] < 40 <= summary["device_steps"]


@pytest.mark.slow
def test_a_changed_recipe_is_refused_and_a_finished_run_is_left_alone(unbroken):
    before = {path: path.read_bytes() for path in unbroken.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=r"(?s)actor.lr: .* 0.5 now.*model.name=.*checkpoints/000006"):
        train(unbroken, *RESUMABLE, "actor.lr=0.5")
    assert train(unbroken, *RESUMABLE) == json.loads(before[unbroken / "summary.json"])
    assert {path: path.read_bytes() for path in unbroken.rglob("*") if path.is_file()} == before


def test_a_new_run_starts_from_a_checkpoint(unbroken, tmp_path):
    train(tmp_path, f"model.name={unbroken}/checkpoints/000006", "budget.iterations=0", "actor.lr=0.5")
    started, ended = (
        {k: v for k, v in tensors(run).items() if k.startswith("actor.safetensors")} for run in (tmp_path, unbroken)
    )
    torch.testing.assert_close(started, ended, rtol=0, atol=0)


def test_a_checkpoint_evaluates_without_its_optimizer_but_not_without_weights(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "moved")
    (run / "checkpoints" / "000006" / "actor.optimizer.safetensors").unlink()
    assert evaluate(str(run))["success"] == json.loads((run / "summary.json").read_text())["end"]["success"]
    (run / "checkpoints" / "000006" / "actor.safetensors").unlink()
    with pytest.raises(InputError, match=r"000006/actor\.safetensors: is missing"):
        evaluate(str(run))


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    def full(tensors, path):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    train(tmp_path, "budget.iterations=1")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="last checkpoint is intact"):
        patch.setattr(checkpoints, "save_file", full)
        train(tmp_path)
    assert train(tmp_path)["iteration"] == 2 and len(read_metrics(tmp_path)) == 3


def test_a_device_that_keeps_failing_stops_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("coach.training.launch.preflight", lambda *_, **__: [])
    with pytest.raises(DeviceFault, match=r"(?s)every device is gone.*phone#1: the phone crashed"):
        train(tmp_path, "device.args.crashes=1", "device.quarantine_seconds=0.01", "budget.iterations=99")
    assert all("train/success" not in row and "critic/loss" not in row for row in read_metrics(tmp_path))


def test_devices_that_pass_their_trials_but_fail_every_episode_stop_the_run(tmp_path, monkeypatch):
    step = Phone.step
    monkeypatch.setattr(Phone, "step", lambda phone, action: step(phone, action) if action == Finish() else 1 / 0)
    with pytest.raises(DeviceFault, match="32 episodes all faulted: ZeroDivisionError"):
        train(tmp_path, "device.quarantine_seconds=0.01", "device.retries=0", "budget.iterations=99")
    assert not json.loads((tmp_path / "summary.json").read_text())["finished"]


@pytest.mark.slow
def test_kills_lose_no_logged_iteration_and_a_second_trainer_is_refused():
    figures = benchmark("kills", "--kills", 2)
    assert figures["iterations_lost"] == 0 and figures["same_weights_and_optimizers"] and figures["same_metrics"]
    assert figures["second_trainer"] == {"status": 2, "names_the_cause": True, "first_went_on": True}


def test_a_row_that_was_saved_and_not_yet_logged_is_logged_on_resuming(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    lines = (run / "metrics.jsonl").read_text().splitlines(keepends=True)
    (run / "metrics.jsonl").write_text("".join(lines[:-1]) + lines[-1][:20])
    (run / "summary.json").unlink()
    train(run, *RESUMABLE, "eval.tests=none")
    assert (run / "metrics.jsonl").read_text() == "".join(lines)


def test_episodes_stay_within_their_limit_even_before_old_ones_go(tmp_path, monkeypatch):
    sizes, make_room = [], Archive.make_room

    def measuring(archive, *when):
        sizes.append(sum(path.stat().st_size for path in tmp_path.glob("episodes/**/*") if path.is_file()))
        make_room(archive, *when)

    monkeypatch.setattr(Archive, "make_room", measuring)
    train(
        tmp_path,
        "algorithm={name: grpo, group: 2}",
        "prm.name=none",
        "budget.iterations=8",
        "tasks.max_steps=4",
        "storage.episodes_gb=2e-4",
    )
    assert 1e5 < max(sizes) <= 2e5 and not (tmp_path / "episodes" / "000001.jsonl").exists()


def test_a_run_too_short_to_be_stopped_by_its_faults_says_that_it_learnt_nothing(tmp_path, monkeypatch):
    step = Phone.step
    monkeypatch.setattr(Phone, "step", lambda phone, action: step(phone, action) if action == Finish() else 1 / 0)
    summary = train(tmp_path, "device.retries=0", "budget.iterations=1")
    assert "The last 4 episodes all faulted" in summary["warnings"][0] and "ZeroDivisionError" in summary["warnings"][0]
