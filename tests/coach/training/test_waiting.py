"""Time that users can plan by: what comes before the first update, `budget.hours`, and idle devices."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from helpers import LIGHT, QUICK, read_metrics, train
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from coach import api
from coach.algorithms.ssma import SSMA
from coach.config.run import BudgetConfig
from coach.recipe.loading import SHIPPED, load_recipe
from coach.recipe.stages import stage_order, stage_recipe
from coach.storage.checkpoints import Progress
from coach.tasks.curriculum import share_spent
from coach.training import evaluators
from coach.training.idling import Idling
from coach.training.launch import train_run
from coach.training.stages import Stages
from rollout import DeviceFault, InputError

SMALL = ("eval.episodes=2", "eval.every=2", "tasks.max_steps=3", "algorithm.rounds=1", "algorithm.replay=0")
SMALL += ("algorithm.candidates=4", "collection.episodes=2", "budget.iterations=3", "actor.lr=0.02")
HOUR = 3600


@pytest.fixture
def events(monkeypatch):
    """Updates and evaluations, in order. On the run's clock each takes an hour, and nothing else any time."""
    seen, update, evaluate = [], SSMA.update, evaluators.evaluate_policy
    clock = SimpleNamespace(monotonic=lambda: HOUR * len(seen))
    monkeypatch.setattr("coach.training.state.time", clock)
    monkeypatch.setattr("coach.training.session.time", clock)
    monkeypatch.setattr(SSMA, "update", lambda *given: seen.append("update") or update(*given))
    for module in ("evaluators", "stages"):
        target = f"coach.training.{module}.evaluate_policy"
        monkeypatch.setattr(target, lambda *given: seen.append(given[3]) or evaluate(*given))
    return seen


def results(run):
    rows = [{name: value for name, value in row.items() if "seconds" not in name} for row in read_metrics(run)]
    summary = json.loads((run / "summary.json").read_text())
    tests = [{**test, "resumed": 0} for test in (*summary["start"].values(), summary["end"])]
    return rows, tests, summary["best_iteration"], sorted(path.name for path in (run / "checkpoints").iterdir())


def weights(run, iteration):
    files = (run / "checkpoints" / f"{iteration:06d}").glob("*.safetensors")
    return {(path.name, key): value.nan_to_num(-1) for path in files for key, value in load_file(path).items()}


def start_replies(run):
    episodes = api.read_episodes(run / "evaluations" / "000000-test-sampled")
    return [step.candidates for episode in episodes for step in episode.steps]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    train(run := tmp_path_factory.mktemp("runs") / "unbroken", *SMALL)
    return run


@pytest.mark.slow
def test_the_start_is_measured_after_the_first_validation_on_its_own_weights(unbroken, tmp_path, events):
    train(tmp_path / "untrained", *SMALL, "budget.iterations=0")
    assert start_replies(unbroken) == start_replies(tmp_path / "untrained")  # with log-probabilities and versions
    assert read_metrics(unbroken)[0] == read_metrics(tmp_path / "untrained")[0]
    train(tmp_path / "unmeasured", *SMALL, "eval.episodes=0")
    torch.testing.assert_close(weights(unbroken, 3), weights(tmp_path / "unmeasured", 3), rtol=0, atol=0)
    events.clear()
    train(tmp_path / "run", *SMALL)
    assert events == ["update", "update", "validation", "test", "test", "validation", "update", "validation", "test"]
    board = EventAccumulator(str(unbroken / "tensorboard")).Reload()
    assert [point.step for point in board.Scalars("eval/success")] == [0, 2, 3]


@pytest.mark.slow
def test_stops_before_and_during_that_measurement_change_nothing(unbroken, tmp_path, events, monkeypatch):
    recipe, evaluate = load_recipe(LIGHT, [*QUICK, *SMALL]), evaluators.evaluate_policy

    def goes_down(*given):
        if events[-2:] == ["test", "test"]:
            raise DeviceFault("gone")
        return evaluate(*given)

    stopped = train_run(recipe, tmp_path, lambda: "update" in events)
    assert events == ["update"] and stopped["start"] is None and not stopped["finished"]
    shutil.rmtree(tmp_path / "checkpoints" / "000000")
    with monkeypatch.context() as patch, pytest.raises(DeviceFault):
        patch.setattr(evaluators, "evaluate_policy", goes_down)
        train_run(recipe, tmp_path)
    train_run(recipe, tmp_path)
    assert results(tmp_path) == results(unbroken)
    torch.testing.assert_close(weights(tmp_path, 3), weights(unbroken, 3), rtol=0, atol=0)


@pytest.mark.parametrize(("first", "best"), [(0.25, 2), (0.5, 0), (0.75, 0)])
def test_the_best_iteration_does_not_depend_on_the_order_of_validations(first, best):
    progress = Progress()
    for iteration, success in ((2, 0.5), (0, first), (4, 0.5)):
        progress.note_validation({"iteration": iteration, "eval/success": success, "eval/episodes": 4})
    assert progress.best_iteration == best


@pytest.mark.slow
def test_stages_train_first_and_a_kill_before_their_tests_changes_nothing(tmp_path, events, monkeypatch):
    settings, seen, test = (*SMALL, "budget.iterations=1", "stages={a.tasks.train: chat.mute_chat}"), [], Stages._test

    def watched(stages, session, *given):
        seen.append(sum(float(weight.data.sum()) for weight in session.agent.learners["actor"].weights.values()))
        if len(seen) == 2:
            raise KeyboardInterrupt
        return test(stages, session, *given)

    monkeypatch.setattr(Stages, "_test", watched)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, *settings)
    assert train(tmp_path, *settings)["finished"]
    assert events[0] == "update" and seen[0] != seen[1] == seen[2]


@pytest.mark.slow
def test_hours_count_evaluation_and_resumes_and_can_be_raised(unbroken, tmp_path, events):
    settings = (*SMALL, "budget.iterations=99")
    summary = train(tmp_path, *settings, "budget.hours=2.5")  # which the first validation uses up
    assert (summary["finished"], summary["iteration"], summary["wall_seconds"]) == (True, 2, 7 * HOUR)
    assert summary["start"] and summary["end"] and len(events) == 7
    assert train(tmp_path, *settings, "budget.hours=7") == summary and len(events) == 7
    summary = train(tmp_path, *settings, "budget.hours=7.5")
    assert events[7:] == ["update", "validation", "test"] and summary["wall_seconds"] == 10 * HOUR
    assert results(tmp_path) == results(unbroken)


@pytest.mark.slow
def test_a_run_whose_time_is_found_to_be_up_on_resuming_is_still_validated(tmp_path, events):
    train_run(load_recipe(LIGHT, [*QUICK, *SMALL]), tmp_path, lambda: "update" in events)
    summary = train(tmp_path, *SMALL, "budget.hours=0.5")
    assert summary["finished"] and ["eval/success" in row for row in read_metrics(tmp_path)] == [True, True]


@pytest.mark.slow
def test_a_stop_in_the_last_iteration_leaves_the_tests_for_the_resume(unbroken, tmp_path, events):
    recipe = load_recipe(LIGHT, [*QUICK, *SMALL])
    assert not train_run(recipe, tmp_path, lambda: events.count("update") == 3)["finished"]
    assert events[-1] == "validation" and train_run(recipe, tmp_path)["finished"]
    assert results(tmp_path) == results(unbroken)


def test_a_resumed_run_keeps_its_hours_unless_they_are_typed_away(tmp_path):
    settings = ["budget.iterations=0", "eval.episodes=0"]
    for typed, kept in ((["budget.hours=2"], 2), ([], 2), (["budget.hours=null"], None)):
        api.train(LIGHT, [*QUICK, *settings, *typed], out=tmp_path)
        assert load_recipe(tmp_path / "recipe.yaml").budget.hours == kept


def test_the_share_spent_follows_the_budget_that_runs_out_first():
    assert [share_spent(BudgetConfig(hours=2), iteration, 0, HOUR) for iteration in (10, 75)] == [0.5, 0.75]


@pytest.mark.parametrize(("recipe", "hours"), [("phone", "0"), ("phone", "-1"), ("phone", "2h"), ("phone-prm", "1")])
def test_hours_that_cannot_be_kept_are_refused(recipe, hours):
    with pytest.raises(InputError, match=r"budget\.hours"):
        load_recipe(recipe, [f"budget.hours={hours}", *["algorithm.data=labels"] * (recipe == "phone-prm")])


def test_recipes_for_real_devices_leave_replay_and_rounds_to_trust():
    real = [recipe for recipe in map(load_recipe, SHIPPED.glob("*.yaml")) if recipe.device.name != "phone"]
    assert {"androidworld", "androidlab", "adb", "mobilegym", "miniwob"} <= {recipe.device.name for recipe in real}
    for recipe in real:
        for each in (recipe, *(stage_recipe(recipe, name, recipe.model.name) for name in stage_order(recipe))):
            assert not {"replay", "rounds"} & set(each.algorithm.model_dump(exclude_defaults=True))


@pytest.mark.parametrize(
    ("settings", "fresh", "on_devices", "said"),
    [
        ("replay: 2", 10, 29, "algorithm.replay=2, 10 stored screens took about 30 s"),  # 10 + 40 / 2
        ("replay: 2", 10, 31, None),
        ("rounds: 4", 30, 13, "as many in 39 s. If time matters more than device steps, start a run with algorithm.r"),
        ("rounds: 4", 30, 14, None),  # 10 + 40 * 3 / 4 against 42
        ("resample: true", 10, 0, None),
        ("rounds: 1", 0, 0, None),
    ],
)
def test_stored_screens_that_cost_too_much_are_named_once(caplog, monkeypatch, settings, fresh, on_devices, said):
    monkeypatch.setattr("coach.training.idling.LEAST_SECONDS", 0)
    idling = Idling(
        load_recipe("demo", ["algorithm={replay: 0, rounds: 1}", f"algorithm={{candidates: 4, {settings}}}"]),
        Progress(),
    )
    for _ in range(2):
        idling.observe(10, 4 * fresh, on_devices, {"sampling": 10, "scoring": 15, "update": 25})
    assert [said in message for message in caplog.messages] == [True] * bool(said)


@pytest.mark.slow
def test_a_run_says_that_once_over_its_resumes(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("coach.training.episodes.DEVICE_PHASES", ())  # devices that take no time
    monkeypatch.setattr("coach.training.idling.LEAST_SECONDS", 0)
    for iterations in (1, 2):
        train(tmp_path, *SMALL, "eval.episodes=0", "algorithm.rounds=2", f"budget.iterations={iterations}")
    assert caplog.text.count("stored screens took") == 1
