"""Against a small fake of AndroidWorld. benchmarks/androidworld.py runs the same path against a real checkout."""

import json
import logging
import re
from contextlib import closing

import pytest
import torch
import yaml
from helpers import benchmark, outcome
from PIL import Image
from stand_ins.adbd import free_port
from stand_ins.replies import WRITE_NOTE, listing, play_replies
from stand_ins.views import SYSTEM, View, write_forest
from stand_ins.workers import TESTS, Worker

from coach.cli import main as coach
from coach.recipe.loading import load_recipe
from coach.tasks.split import read_split
from rollout import DeviceFault, Finish, InputError, OpenApp, Tap, Task, Type
from rollout.devices.android.androidworld import AndroidWorld, suite_seed
from rollout.worker.client import RemoteDevice

FAKE = TESTS / "stand_ins" / "fake_android_world"


@pytest.fixture
def attach(monkeypatch, home):
    monkeypatch.syspath_prepend(FAKE)
    from stand_ins.emulator import attach

    return attach


@pytest.fixture
def world(attach):
    with closing(attach()) as device:
        yield device


@pytest.mark.slow
def test_the_recipe_trains_a_tiny_model_whose_actions_turn_a_checker_from_0_to_1():
    sizes = ("budget.iterations=2", "collection.episodes=20", "critic.warmup=0", "tasks.train_steps=4")
    figures = benchmark("androidworld", FAKE, *sizes, "tasks.train=Switch*", "--workers", 2, "--free-ports")
    assert all(figures["check"].values()) and {"app snapshots", "tap accuracy", "scripted task"} < set(figures["check"])
    assert figures["training"]["episodes"] == 40 and figures["training"]["actor_iterations"] == 2
    assert [0, 1] in figures["untouched_then_replayed"].values()
    assert figures["evaluation"] == {
        **{"episodes": 6, "faults": 0, "solved_at_reset": 1, "step_budgets": [10, 12]},
        "overlap": {"templates": 2, "tasks": 2},
    }


@pytest.mark.parametrize(("regime", "tested"), [("instance", 9), ("template", 2), ("app", 5)])
def test_the_generalisation_recipes_train_a_tiny_model(attach, monkeypatch, tmp_path, regime, tested):
    import android_world

    recipe, held_out = f"androidworld-unseen-{regime}", load_recipe("androidworld-unseen-app").split.apps
    fixed = {pattern.strip("*"): android_world.SwitchWifiOff for pattern in load_recipe(recipe).split.leave_out}
    tasks = {name: type(name, (base,), {}) for name, base in fixed.items()}
    for number, app in enumerate([*held_out, *["settings"] * 4]):
        goal = property(lambda task: f"{task.name} {task.params['number']}", lambda *_: None)
        tasks[f"Task{number}"] = type(
            f"Task{number}", (android_world.SumQuestion,), {"app_names": (app,), "goal": goal}
        )
    monkeypatch.setattr(android_world, "_TASKS", tasks)
    (tmp_path / "task_metadata.json").write_text(
        json.dumps([{"task_name": name, "difficulty": "easy"} for name in tasks])
    )
    monkeypatch.setattr(android_world.registry, "__file__", str(tmp_path / "registry.py"))
    sizes = ["budget.iterations=1", "collection={episodes: 2, max_tokens: 2, staleness: 0}", "algorithm.group=2"]
    sizes += ["tasks.max_steps=1", "split.train=2", "eval={episodes: 1, tests: end}"]
    tiny = [
        "model={name: untrained-qwen2.5-vl, max_pixels: 3136}",
        "device={name: 'stand_ins.emulator:attach', count: 1}",
    ]
    run = tmp_path / "run"
    assert coach(["train", recipe, *tiny, *sizes, "--out", str(run)]) == 0
    summary, split = json.loads((run / "summary.json").read_text()), read_split(run / "split.json")
    assert summary["end"]["regimes"][regime]["episodes"] == 3 * tested and summary["iteration"] == 1
    assert not fixed.keys() & {instance.template for instance in split.train}


def test_test_seeds_are_the_suites_own():
    assert suite_seed(30, "ClockTimerEntry", 0) == 1172248264  # as AndroidWorld's create_suite gives


def test_a_score_counts_only_if_the_policy_says_that_it_is_done(world):
    task = Task("SwitchWifiOff", 0)
    assert [outcome(world, task, *actions).score for actions in ([Tap(9, 9)], [Finish()], [Tap(9, 9), Finish()])] == [
        0,
        0,
        1,
    ]


def test_an_answer_is_stored_for_the_checker_and_never_reaches_the_shell(world, monkeypatch):
    task, sent, emulator = Task("SumQuestion", 1), [], world._env.controller
    monkeypatch.setattr(emulator, "run", lambda words, run=emulator.run: sent.append(words) or run(words))
    number = int(re.search(r"\d+", world.reset(task).instruction)[0])
    assert (
        outcome(world, task, Finish(str(number + 1))).success and not outcome(world, task, Finish('"; reboot')).success
    )
    assert world.step(OpenApp("x; reboot")).refused and "reboot" not in str(sent)
    assert not world.step(Type("it's 5%s *")).refused and emulator.typed == "it's 5%s *"


def test_a_seed_that_leaves_nothing_to_do_is_flagged(world):
    assert [outcome(world, Task("SumQuestion", seed), Finish()).solved_at_reset for seed in (12, 13)] == [False, True]


def test_a_dead_emulator_is_a_fault_and_its_task_is_torn_down(attach):
    with closing(attach()) as world:
        world.reset(Task("SwitchWifiOff", 0))
        world.step(Finish())
        world._env.controller.boots_at = float("inf")
        with pytest.raises(DeviceFault, match="no longer booted"):
            world.judge()
    assert "running" not in world._env.controller.files


def test_missing_apps_are_refused_unless_they_may_be_set_up(attach):
    import android_world

    android_world.snapshots.remove("clock")
    with pytest.raises(InputError, match=r"no app snapshots for clock.*setup=true"):
        attach()
    attach(setup=True).close()
    assert "clock" in android_world.snapshots


def test_an_emulator_that_is_not_there_is_named(attach):
    with pytest.raises(InputError, match=r"emulator-5556 did not boot.*-port 5556"):
        AndroidWorld(console_port=5556, adb_path="false", boot_timeout=0.1)


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_with_no_gpu_emulator_or_model_each_is_listed_with_its_fix(tmp_path, monkeypatch, capsys, command):
    def no_hub(name, **_):
        raise OSError("No network.")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("transformers.AutoConfig.from_pretrained", no_hub)
    assert coach([command, "androidworld", f"device.addresses=http://127.0.0.1:{free_port()}"]) == 2
    fixes = ("nvidia-smi", "hf download ByteDance-Seed/UI-TARS-1.5-7B", "docker compose", "coach.train phone")
    assert re.search(".*".join(fixes), capsys.readouterr().err, re.S) and not list(tmp_path.iterdir())


def test_the_compose_example_serves_the_recipes_addresses():
    services = yaml.safe_load((TESTS.parent / "examples/androidworld/compose.yaml").read_text())["services"].values()
    for recipe, served in (
        ("androidworld", [s for s in services if "profiles" not in s]),
        ("androidworld-paper", services),
    ):
        assert [f"http://{s['ports'][0].removesuffix(':7100')}" for s in served] == load_recipe(recipe).device.addresses


def test_the_elements_format_solves_tasks_through_a_worker(home):
    with Worker(f"{TESTS / 'stand_ins' / 'emulator.py'}:attach", paths=[FAKE]) as worker:
        note = play_replies(lambda: RemoteDevice(worker.url), Task("WriteNote", 0), WRITE_NOTE)
        wifi = play_replies(lambda: RemoteDevice(worker.url), Task("SwitchWifiOff", 0), ['tap "Wi-Fi"', "finish"])
    assert [(each.outcome.score, each.outcome.solved_at_reset) for each in (note, wifi)] == [(1, False)] * 2
    assert listing(note.last_state)[:2] == ['field "Title" = "Shopping" focused', 'field "Body" = "oat milk"']
    assert [listing(step.state)[0] for step in wifi.steps] == ['switch "Wi-Fi" checked', 'switch "Wi-Fi"']


def test_a_missing_tree_is_waited_for_and_then_a_fault_only_if_elements_are_wanted(world, monkeypatch):
    monkeypatch.setattr("rollout.devices.android.androidworld.TREE_SECONDS", 0)
    emulator, task = world._env.controller, Task("SwitchWifiOff", 0)
    bar_alone = write_forest(None, (SYSTEM, View("TextView", (0, 0, 9, 9), "9:30")))
    forests = [{"windows": []}, {"windows": []}, bar_alone, emulator.forest()]
    emulator.forest = lambda: forests.pop(0) if forests else bar_alone
    assert world.reset(task).elements is None
    world.show_elements(True)
    assert [element.text for element in world.reset(task).elements] == ["Wi-Fi", "Bluetooth"]
    with pytest.raises(DeviceFault, match="no UI tree"):
        world.step(Finish())


@pytest.mark.parametrize(("orientation", "corner"), [(1, (269, 0)), (3, (0, 599))])
def test_the_frame_of_a_sideways_app_is_turned_to_match_its_elements(world, orientation, corner):
    emulator, frame = world._env.controller, Image.new("RGB", (270, 600))
    frame.putpixel(corner, (255, 0, 0))  # where the app's top left is
    emulator.orientation, emulator.screenshot = orientation, lambda: frame
    emulator.forest = lambda: write_forest(View("TextView", (0, 0, 600, 270), "Film"))
    world.show_elements(True)
    seen = world.reset(Task("SwitchWifiOff", 0))
    assert seen.screenshot.getpixel((0, 0)) == (255, 0, 0) and seen.elements[0].box == (0, 0, 599, 269)


def test_templates_have_revisions_and_the_environment_is_not_logged(world, caplog):
    assert all(template.revision for template in world.templates())
    logging.getLogger("absl").warning("self._os_env_vars: %r", {"COACH_WORKER_TOKEN": "hunter2"})
    assert "hunter2" not in caplog.text
