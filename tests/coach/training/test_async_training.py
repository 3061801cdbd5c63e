import json
import signal
import threading

import pytest
import torch
from helpers import QUICK, benchmark, phone_state, read_metrics, start_training, train, wait_for
from stand_ins.unreliable import read_ledger
from stand_ins.workers import MARK, TESTS, left_behind

from coach.algorithms.ssma import SSMA
from coach.recipe.loading import load_recipe
from coach.tasks.taskset import TaskSet
from coach.timing import PHASES, Stopwatch
from coach.training.launch import train_run
from rollout import Outcome
from rollout.devices.phone import Phone
from rollout.store import EpisodeStore

ASYNC = ("collection.mode=async", "algorithm.replay=0", "algorithm.candidates=4")


def unreliable(folder):
    name = TESTS / "stand_ins" / "unreliable.py"
    return (*ASYNC, f"device.name={name}:Unreliable", f"device.args.folder={folder}", "device.count=2")


def tasks(iteration):
    return TaskSet(load_recipe("phone", QUICK).tasks, Phone().templates()).for_training(0, iteration, 4)


@pytest.mark.slow
@pytest.mark.parametrize("staleness", [0, 1, 2])
def test_collection_runs_ahead_of_updates_by_at_most_the_staleness(tmp_path, monkeypatch, staleness):
    store, update = EpisodeStore(tmp_path / "episodes"), SSMA.update

    def slow_update(self, episodes, iteration):
        furthest = min(iteration + staleness, 4)
        wait_for(lambda: len(store.kept(furthest)) == 4)  # which only collection during this update can bring about
        assert max(store.begun()) == furthest
        return update(self, episodes, iteration)

    monkeypatch.setattr(SSMA, "update", slow_update)
    summary = train(
        tmp_path,
        *ASYNC,
        f"collection.staleness={staleness}",
        "budget.iterations=4",
        "eval.episodes=2",
    )
    rows = read_metrics(tmp_path)[1:]
    assert [row["train/staleness"] for row in rows] == [min(lag, staleness) for lag in range(4)]
    assert (rows[-1]["actor/importance_error"] > 1e-3) == bool(staleness)
    assert not any(store.kept(batch) for batch in store.begun())
    assert list(summary["time_share"]) == list(PHASES) and sum(summary["time_share"].values()) == pytest.approx(1)
    assert all(share > 0 for share in summary["time_share"].values())


def test_devices_sample_from_the_published_weights_during_an_update(make_agent):
    agent, state = make_agent("model.gradient_checkpointing=true", "collection.mode=async"), phone_state()
    for version in (7, 8):
        agent.policy.version = version
        agent.sampling.publish()
        before = agent.policy.sample([state], 4, [0])
        with torch.no_grad():
            for weight in agent.learners["actor"].weights.values():
                weight += 0.1
        sampled = agent.sampling.published.sample([state], 4, [0])
        assert sampled == before != agent.policy.sample([state], 4, [0])
        assert sampled[0][0].log_probs == pytest.approx(before[0][0].log_probs, abs=1e-3)
        assert sampled[0][0].policy_version == version


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_episodes_that_finished_after_the_checkpoint_are_taken_in_once(tmp_path, monkeypatch, stop):
    monkeypatch.setenv(MARK, str(tmp_path))
    run, overrides = tmp_path / "run", (*unreliable(tmp_path), "budget.iterations=3", "device.isolate=true")
    store = EpisodeStore(run / "episodes")
    (tmp_path / str(tasks(2)[1].seed)).write_text("hang step")
    with start_training(run, *overrides) as trainer:
        wait_for(lambda: [len(store.kept(batch)) for batch in (2, 3)] == [3, 4], trainer)
        kept = [tries[-1] for batch in (2, 3) for tries in store.kept(batch).values()]
        trainer.send_signal(stop)
        trainer.wait()
    assert not left_behind(str(tmp_path))
    judged_before = len(read_ledger(tmp_path))

    train(run, *overrides)
    played_again = {seed for event, _, seed, *_ in read_ledger(tmp_path)[judged_before:] if event == "judged"}
    assert played_again == {tasks(1)[0].seed, tasks(2)[1].seed}  # the trial episode, and the one that was cut short
    episodes = [episode for batch in (1, 2, 3) for episode in store.read(batch)]
    assert [e.task for e in episodes] == tasks(1) + tasks(2) + tasks(3) and all(e in episodes for e in kept)
    assert read_metrics(run)[-1]["device_steps"] == sum(episode.device_steps for episode in episodes)


def test_a_crash_of_an_isolated_device_takes_down_nothing_else(tmp_path):
    (tmp_path / str(tasks(1)[1].seed)).write_text("crash step")
    summary = train(tmp_path / "run", *unreliable(tmp_path), "device.isolate=true", "budget.iterations=1")
    row, (device,) = read_metrics(tmp_path / "run")[1], summary["faults"]
    assert (row["train/episodes"], row["train/faults"], row[f"faults/{device}"]) == (4, 1, 1)
    assert "ended with status -9" in (tmp_path / "run" / "episodes" / "000001.jsonl").read_text()


def test_an_isolated_device_still_teaches(tmp_path):
    train(tmp_path, "device.isolate=true", "device.count=1", "budget.iterations=1", recipe="warm-start-policy")
    assert read_metrics(tmp_path)[1]["actor/loss"] > 0


@pytest.mark.slow
def test_training_survives_hangs_crashes_corrupt_screenshots_and_killed_workers():
    figures = benchmark("faults", "--iterations", 1, "--workers", 3)
    assert figures["finished"] and figures["trained_on"] == 20
    assert figures["faults_met"] == {"hang": 1, "crash": 1, "corrupt": 1, "kill": 1}
    for name in ("faults_unnoticed", "outcomes_that_no_judge_gave", "finished_episodes_lost", "counted_twice"):
        assert figures[name] == 0, name
    gone = {"status": 1, "names_each_cause": True, "traceback": False, "saved_the_last_update": True}
    assert figures["every_device_gone"] == gone and figures["processes_left"] == []


@pytest.mark.parametrize("credit", [False, True])
def test_an_episode_that_was_solved_at_reset_is_flagged_and_earns_no_credit(tmp_path, monkeypatch, credit):
    monkeypatch.setattr(Phone, "judge", lambda phone: Outcome(1, solved_at_reset=True))
    train(tmp_path, f"tasks.credit_solved={credit}", "algorithm.replay=2")
    assert [(row["train/solved_at_reset"], "critic/trust" in row) for row in read_metrics(tmp_path)[1:]] == [
        (4, credit)
    ] * 2


@pytest.mark.slow
def test_devices_that_go_during_validation_cost_no_update(tmp_path, monkeypatch):
    gone, reset, update = threading.Event(), Phone.reset, SSMA.update
    overrides = [*QUICK, "eval.episodes=20", "eval.every=1", "device.quarantine_seconds=0.01", "tasks.max_steps=2"]
    with monkeypatch.context() as patch, pytest.raises(Exception, match="every device is gone"):
        patch.setattr(Phone, "reset", lambda phone, task: 1 / 0 if gone.is_set() else reset(phone, task))
        patch.setattr(SSMA, "update", lambda *arguments: gone.set() or update(*arguments))
        train_run(load_recipe("phone", overrides), tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["iteration"] == 1
    train_run(load_recipe("phone", [*overrides, "device.count=2", "device.step_timeout=9"]), tmp_path)
    assert [row["iteration"] for row in read_metrics(tmp_path)] == [0, 1, 2]


def test_nested_phases_are_counted_once(monkeypatch):
    monkeypatch.setattr("coach.timing.time", type("Clock", (), {"perf_counter": iter([0, 1, 4, 10]).__next__}))
    stopwatch = Stopwatch()
    with stopwatch.phase("update"), stopwatch.phase("scoring"):
        pass
    assert stopwatch.take() == {"scoring": 3, "update": 7} and not stopwatch.take()
