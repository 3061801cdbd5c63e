"""Against a small fake of AndroidWorld. benchmarks/androidworld.py runs the same path against a real checkout."""

import inspect
import json
import logging
import random
import re
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch
import yaml
from helpers import benchmark, outcome
from PIL import Image
from stand_ins.adbd import free_port
from stand_ins.replies import WRITE_NOTE, listing, play_replies
from stand_ins.views import SYSTEM, View, write_forest
from stand_ins.workers import TESTS, Worker

from coach import api
from coach.cli import main as coach
from coach.config.tasks import TasksConfig
from coach.recipe.loading import load_recipe
from coach.tasks.split import read_split
from coach.tasks.taskset import TaskSet, describe_overlap
from rollout import DeviceFault, Finish, InputError, OpenApp, Tap, Task, Type
from rollout.devices.android.androidworld import AndroidWorld, suite_seed
from rollout.devices.base import Finding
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


@pytest.fixture
def phone(attach, monkeypatch):
    from stand_ins.emulator import Emulator

    monkeypatch.setattr("android_world.snapshots", {"settings", "clock", "notes", "contacts", "camera"})
    return Emulator()


@pytest.mark.slow
def test_the_recipe_trains_a_tiny_model_whose_actions_turn_a_checker_from_0_to_1():
    sizes = ("budget.iterations=2", "collection.episodes=20", "critic.warmup=0", "tasks.train_steps=4")
    figures = benchmark("androidworld", FAKE, *sizes, "tasks.train=Switch*", "--workers", 2, "--free-ports")
    assert all(figures["check"].values()) and {"app snapshots", "tap accuracy", "scripted task"} < set(figures["check"])
    assert figures["training"]["episodes"] == 40 and figures["training"]["actor_iterations"] == 2
    assert [0, 1] in figures["untouched_then_replayed"].values()
    assert figures["evaluation"] == {
        **{"episodes": 6, "faults": 0, "solved_at_reset": 1, "step_budgets": [10, 12]},
        "overlap": {"templates": 2, "tasks": 2, "goals": 0},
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
        "device={name: 'stand_ins.emulator:attach', count: 1, args: {restore: false}}",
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


@pytest.mark.parametrize("restore", [True, False])
def test_a_dead_emulator_is_a_fault_and_its_task_is_torn_down(attach, phone, restore):
    with closing(attach(phone, restore=restore)) as world:
        world.reset(Task("SwitchWifiOff", 0))
        world.step(Finish())
        phone.boots_at = float("inf")
        with pytest.raises(DeviceFault, match="no longer booted"):
            world.judge()
    assert "running" not in phone.files


def test_missing_apps_are_refused_unless_they_may_be_set_up(attach):
    import android_world

    android_world.snapshots.remove("clock")
    with pytest.raises(InputError, match=r"no app snapshots for clock.*setup=true"):
        attach()
    attach(setup=True).close()
    assert "clock" in android_world.snapshots


def test_a_step_waits_two_seconds_and_then_for_a_stable_screen(attach, monkeypatch):
    default, events = inspect.signature(AndroidWorld).parameters["settle_seconds"].default, []
    monkeypatch.setattr("rollout.devices.android.androidworld.device.time", SimpleNamespace(sleep=events.append))
    with closing(attach(settle_seconds=default)) as world:
        world.reset(Task("SwitchWifiOff", 0))
        look = world._env.get_state
        world._env.get_state = lambda wait_to_stabilize: events.append(f"stable: {wait_to_stabilize}") or look(False)
        events.clear()
        world.step(Tap(9, 9))
    assert list(filter(None, events)) == [2, "stable: True"]


def test_apps_open_and_text_is_typed_as_upstream_does(attach, phone):
    phone.packages += ["org.other", "com.android.providers.media"]
    with closing(attach(phone)) as world:
        world.reset(Task("SwitchWifiOff", 0))
        for name in ("Contacts", "contacts", "org.other", "org.absent", "com.android.providers.media", ""):
            assert bool(world.step(OpenApp(name)).refused) != (name in phone.launched)
        assert phone.launched == ["Contacts", "contacts", "org.other"]
        assert not world.step(Type("Café Mäls 你\uff04(id)", True)).refused and phone.typed == "Cafe Mals $(id)\n"


def test_a_failed_set_up_is_tried_again_and_never_remembered_as_present(attach, phone, monkeypatch):
    import android_world

    android_world.snapshots -= {"clock", "notes"}
    monkeypatch.setattr(android_world, "failures", ["notes", *["clock"] * 4])
    for _ in range(2):
        with pytest.raises(InputError, match=r'failed:\n  clock: Target text "NEXT".*\n.*unfinished=\[clock\]'):
            attach(phone, setup=True)
        assert android_world.snapshots & {"clock", "notes"} == {"notes"} and not phone.snapshots
    with pytest.raises(InputError, match=r'no app "clok"\. Did you mean'):
        attach(phone, unfinished="clok")
    with closing(attach(phone, unfinished="Clock")) as world:
        assert world.inspect()[1] == Finding("app snapshots", None, "the set-up did not finish for clock")
    with pytest.raises(InputError, match="snapshots for clock"):
        attach(phone)
    with closing(attach(phone, setup=True)) as world:
        assert world.inspect()[1].passed
    phone.packages = [package for package in phone.packages if "notes" not in package]
    with pytest.raises(InputError, match="snapshots for notes"):
        attach(phone)


def spoil(world, phone):
    world.reset(Task("SwitchWifiOff", 0))
    world.step(Tap(9, 9))
    phone.settings["font_scale"] = "2"
    phone.packages.remove("com.example.clock")


def is_spoilt(phone):
    return "font_scale" in phone.settings or "com.example.clock" not in phone.packages


def test_each_episode_starts_from_the_first_state_and_the_phone_is_left_as_it_was_found(attach, phone):
    phone.console(["avd", "snapshot", "save", "mine"])
    mine = phone.snapshots["mine"]
    for note in ("one", "two"):  # its owner uses it between workers
        phone.notes.append(note)
        with closing(attach(phone)) as world:
            spoil(world, phone)
            world.reset(Task("SumQuestion", 1))
            assert not is_spoilt(phone)
            loads = phone.loads
            world.reset(Task("SumQuestion", 2))
            assert phone.loads == loads  # nothing was done in between
            world.reset(Task("WriteNote", suite_seed(30, "WriteNote", 0)))
            assert phone.loads == loads + 1
            spoil(world, phone)
        assert not is_spoilt(phone)
    assert phone.notes == ["one", "two"] and phone.snapshots["mine"] is mine and len(phone.snapshots) == 2


def test_a_phone_that_was_not_put_back_never_becomes_the_first_state(attach, phone):
    with closing(attach(phone)) as world:
        spoil(world, phone)
        phone.refusal = "KO: busy"
    phone.notes.append("by its owner")
    with pytest.raises(InputError, match=r"cannot go back to its first state.*busy"):
        attach(phone)
    phone.refusal = ""
    with closing(attach(phone)):
        assert not is_spoilt(phone)
    assert phone.snapshots["android-coach-interrupted"][0]["notes"] == ["by its owner"]


@pytest.mark.parametrize("refusal", ["KO: UNSUPPORTED_VK_APP", "Snapshot save is skipped. UNSUPPORTED_VK_APP\r\nOK"])
def test_an_emulator_without_snapshots_is_refused_unless_restoring_is_off(attach, phone, refusal):
    phone.refusal = refusal
    with pytest.raises(InputError, match=r"UNSUPPORTED_VK_APP.*-Vulkan.*restore=false"):
        attach(phone)
    with closing(attach(phone, restore=False)) as world:
        assert world.inspect()[0].passed is None


def test_a_load_that_does_nothing_is_a_fault(attach, phone):
    with closing(attach(phone)) as world:
        spoil(world, phone)
        phone.refusal = "OK"
        with pytest.raises(DeviceFault, match="left the phone as it was"):
            world.reset(Task("SwitchWifiOff", 0))


def test_training_and_validation_never_draw_a_tests_goal(world, monkeypatch):
    import android_world

    class Dated(android_world.SwitchWifiOff):
        draw = staticmethod(lambda: {"date": f"day {random.randrange(14)}"})
        goal = property(lambda task: f"What is on {task.params['date']}?")

    class SameWords(Dated):
        pass

    class SameGoal(android_world.SwitchWifiOff):
        draw = staticmethod(lambda: {"rows": random.random()})

    def says(task):  # at its vaguest, as it may read after a reset
        return re.sub(r"day (\d+)", lambda day: str(int(day[1]) % 7), world._suite.instance(task).goal)

    for each in (Dated, SameWords, SameGoal):
        monkeypatch.setitem(android_world._TASKS, each.__name__, each)
    tasks = TaskSet(TasksConfig(eval="*"), templates := world.templates())
    assert tasks.train == ["Dated", "OpenAppTaskEval", "SameWords", "SumQuestion"]
    tests, checks = tasks.for_evaluation("test", 3 * len(templates)), tasks.for_evaluation("validation", 50)
    drawn = [task for task in tasks.for_training(0, 1, 200) + checks if task.template != "SystemWifiOnVerify"]
    assert set(map(says, tests)).isdisjoint(map(says, drawn))
    assert all(world._suite.instance(task).params["seed"] == task.seed for task in tests)
    assert describe_overlap(tasks.overlap(tests), 9).endswith("with other goals and parameters.")
    assert tasks.overlap(tasks.for_evaluation("test", 4 * len(templates)))["goals"] == tasks.train

    more = TaskSet(TasksConfig(train="train,one_instance"), templates).overlap(tests)
    assert (more["goals"], more["tasks"]) == (["SameGoal"], ["SwitchWifiOff", "SwitchWifiOn", "WriteNote"])


def test_training_leaves_room_for_the_shortest_solution(world):
    tasks = TaskSet(TasksConfig(train_steps=2), world.templates())
    assert (tasks.train_steps["SwitchWifiOff"], tasks.train_steps["SwitchWifiOn"]) == (5, 2)


@pytest.mark.slow
def test_reports_give_the_one_instance_templates_apart_and_own_up_to_earlier_training(attach, tmp_path, capsys):
    run = tmp_path / "run"
    tiny = ["model={name: untrained-qwen2.5-vl, max_pixels: 3136}", "tasks.max_steps=1", "eval.episodes=6"]
    tiny += ["device={name: 'stand_ins.emulator:attach', count: 1}", "collection={episodes: 2, max_tokens: 2}"]
    train = ["train", "androidworld", "--out", str(run), *tiny, "eval.tests=end"]
    assert coach([*train, "budget.iterations=1"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"one_instance +\d +- +0.0%.*2 of the 6 .* other goals and parameters", printed, re.S)

    record = json.loads((run / "provenance.json").read_text())
    record["entries"][0]["inputs"]["task SumQuestion"] = "as it was before"
    (run / "provenance.json").write_text(json.dumps(record))
    overlap = api.evaluate(run)["overlap"]
    assert (len(overlap["tasks"]), overlap["goals"]) == (3, ["OpenAppTaskEval", "SumQuestion"])
    assert coach([*train, "budget.iterations=2"]) == 2 and "task SumQuestion" in capsys.readouterr().err
    assert coach([*train, "budget.iterations=2", "--accept-changes"]) == 0
    assert json.loads((run / "summary.json").read_text())["end"]["overlap"] == overlap


def test_the_container_pins_its_emulator_and_closes_grpc_before_it_starts():
    folder = TESTS.parent / "examples/androidworld"
    assert re.search(r"emulator-linux_x64-.*sha256sum --check", (folder / "Dockerfile").read_text(), re.S)
    assert re.search(r"8554 -j DROP.*iptables.*ip6tables.*start_emu", (folder / "start.sh").read_text(), re.S)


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
    monkeypatch.setattr("rollout.devices.android.androidworld.device.TREE_SECONDS", 0)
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
