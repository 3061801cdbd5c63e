"""AndroidWorld's 116 templates, through its in-process API. It runs in AndroidWorld's own environment.

Its tasks use the global `random` and fixed temporary files, so each emulator needs a process to itself.
"""

import hashlib
import json
import logging
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

from PIL import Image
from pydantic import Field, PositiveFloat, validate_call

from rollout.actions import Action, Finish, OpenApp
from rollout.devices.android.claims import claim
from rollout.devices.android.controls import ActionRefused, Controls
from rollout.devices.android.forest import is_whole, read_forest, roots_of
from rollout.devices.android.nodes import is_turned
from rollout.devices.base import Caption, Finding, OptionalElements, Script
from rollout.devices.revisions import code_of, revision
from rollout.errors import DeviceFault, InputError
from rollout.io.paths import typed_path
from rollout.types import Observation, Outcome, Task, Template

Port = Annotated[int, Field(ge=1, le=65535)]

TEST_INSTANCES = 10  # per template
COMMAND_SECONDS = 30
TREE_TRIES = 4
TREE_SECONDS = 0.5  # between them

_SEEDED_LATE = ("MarkorDeleteAllNotes", "MarkorDeleteNewestNote")  # they draw their data as they initialise

log = logging.getLogger(__name__)


class AndroidWorld(OptionalElements):
    @validate_call
    def __init__(
        self,
        console_port: Port = 5554,
        grpc_port: Port = 8554,
        adb_path: str | None = None,
        setup: bool = False,
        suite_seed: int = 30,
        settle_seconds: Annotated[float, Field(ge=0, le=60)] | None = None,
        boot_timeout: PositiveFloat = 300,
    ) -> None:
        """Attaches to a running emulator. `setup` installs the apps that it lacks.

        Without `settle_seconds`, a step waits for the screen to stop changing, as upstream's own runner does.
        """
        self._upstream = upstream = _import_upstream()
        self._classes = upstream.registry.TaskRegistry().get_registry("android_world")
        self._suite_seed, self._settle_seconds = suite_seed, settle_seconds
        self._task: Any = None
        self._goal, self._finished, self._solved_at_reset = "", False, False
        self._controls = Controls(self._shell, self._open_app)
        adb = _find_adb(adb_path)
        with ExitStack() as opened:
            opened.callback(claim(f"emulator-{console_port}").release)
            _wait_for_boot(adb, f"emulator-{console_port}", boot_timeout)
            self._env = upstream.env_launcher.load_and_setup_env(
                console_port=console_port, grpc_port=grpc_port, adb_path=adb
            )
            opened.callback(self._env.close)
            opened.callback(self._tear_down)
            for overlay in ("show_touches", "pointer_location"):  # attaching turns them on
                self._shell(["settings", "put", "system", overlay, "0"])
            self._ensure_apps(setup)
            self._opened = opened.pop_all()

    def templates(self) -> Sequence[Template]:
        metadata = json.loads(Path(self._upstream.registry.__file__).with_name("task_metadata.json").read_bytes())
        difficulty = {entry["task_name"]: entry["difficulty"] for entry in metadata}
        templates = []
        for name in sorted(self._classes):
            # Seed 0 comes twice, to tell what the seed changes from what the clock does.
            instances = [self._instantiate(Task(name, seed)) for seed in (*range(12), 0)]
            params = [re.sub(r" at 0x\w+", "", repr(task.params | {"seed": None})) for task in instances]
            templates.append(
                Template(
                    name,
                    max_steps=int(10 * instances[0].complexity),  # some classes state another than their instances
                    app=";".join(instances[0].app_names),
                    difficulty=difficulty.get(name, ""),
                    split="solved_at_reset" if _always_solved(name) else "train",
                    seeded=name in _SEEDED_LATE or (params[0] == params[-1] and len(set(params)) > 1),
                    test_seeds=self._test_seeds(name),
                    revision=revision(name, code_of(self._classes[name])),
                )
            )
        return templates

    def reset(self, task: Task) -> Observation:
        self._tear_down()
        self._controls.wake()
        self._task, self._finished = self._instantiate(task), False
        self._task.initialize_task(self._env)
        self._solved_at_reset = _always_solved(task.template) or self._passes_already(task)
        self._env.reset(go_home=self._task.start_on_home_screen)
        self._env.hide_automation_ui()
        self._goal = self._task.goal  # only now: initialising rewords some
        return self._observe()

    def step(self, action: Action) -> Observation:
        if isinstance(action, Finish):
            # Upstream's own answer action would hand the text to the device's shell.
            self._env.interaction_cache, self._finished = action.answer, True
        refused = self._controls.perform(action)
        return self._observe(settle=not self._finished, refused=refused)

    def judge(self) -> Outcome:
        """As upstream, a score counts only if the policy said that it was done."""
        score = float(self._task.is_successful(self._env)) if self._finished else 0.0
        self._check_alive()
        return Outcome(score, solved_at_reset=self._solved_at_reset)

    def close(self) -> None:
        self._opened.close()

    def inspect(self) -> Sequence[Finding]:
        self._tear_down()
        self._controls.wake()
        missing = [app.app_name for app in self._apps_without_snapshots()]
        seen, expected = Image.fromarray(self._state().pixels).size, tuple(self._env.logical_screen_size)
        return [
            Finding("app snapshots", not missing, f"missing for {', '.join(missing)}" if missing else "all present"),
            Finding("screen", seen == expected, f"screenshots are {seen}, and taps are measured in {expected}"),
            self._controls.check_taps(self._labels),
        ]

    def scripts(self) -> Sequence[Script]:
        tasks = (Task("OpenAppTaskEval", seed) for seed in range(100))
        task = next(task for task in tasks if self._instantiate(task).params["app_name"] == "settings")  # no pop-ups
        return [Script(task, (OpenApp("settings"), Finish()))]

    def _instantiate(self, task: Task) -> Any:
        return self._upstream.suite_utils._instantiate_task(self._classes[task.template], seed=task.seed, env=self._env)

    def _test_seeds(self, template: str) -> tuple[int, ...]:
        return tuple(suite_seed(self._suite_seed, template, index) for index in range(TEST_INSTANCES))

    def _passes_already(self, task: Task) -> bool:
        """Some seeds leave nothing to do, such as no recipe to delete.

        A checker can change the screen, so it runs early only where Home follows, and never on a test instance.
        """
        if not self._task.start_on_home_screen or task.seed in self._test_seeds(task.template):
            return False
        try:
            return self._task.is_successful(self._env) >= 1
        except Exception:  # some read files that only solving the task creates
            return False

    def _tear_down(self) -> None:
        task, self._task = self._task, None
        if task is not None:
            task.tear_down(self._env)

    def _state(self, settle: bool = True) -> Any:
        time.sleep((self._settle_seconds or 0) * settle)
        state = self._env.get_state(wait_to_stabilize=settle and self._settle_seconds is None)
        self._check_alive()
        return state

    def _observe(self, settle: bool = True, refused: str = "") -> Observation:
        for attempt in range(TREE_TRIES):
            time.sleep(TREE_SECONDS * bool(attempt))
            state = self._state(settle and not attempt)
            screenshot = Image.fromarray(state.pixels)
            if not self._shows_elements:
                return Observation(self._goal, screenshot, refused=refused)
            if not is_whole(state.forest):
                continue
            roots = roots_of(state.forest)
            if is_turned(roots, screenshot.size):  # the emulator's frame stays upright, while bounds and taps turn
                screenshot = screenshot.rotate(90 * self._env.orientation, expand=True)
            if not is_turned(roots, screenshot.size):
                elements = read_forest(state.forest, screenshot.size)
                return Observation(self._goal, screenshot, refused=refused, elements=elements)
        raise DeviceFault(f"the emulator gave no UI tree of its screen in {TREE_TRIES} tries")

    def _labels(self) -> list[Caption]:
        return [
            Caption(element.text or element.content_description or "", *map(int, element.bbox_pixels.center))
            for element in self._state().ui_elements
            if element.bbox_pixels
        ]

    def _check_alive(self) -> None:
        """On a dead emulator upstream repeats the last frame, and most of its checkers give 0."""
        if self._shell(["getprop", "sys.boot_completed"]).strip() != "1":
            raise DeviceFault("the emulator is no longer booted")

    def _shell(self, words: Sequence[str]) -> str:
        adb = self._upstream.adb_utils
        response = adb.issue_generic_request(["shell", shlex.join(words)], self._env.controller, COMMAND_SECONDS)
        try:
            adb.check_ok(response)
        except RuntimeError as error:
            raise DeviceFault(f'"{shlex.join(words)[:80]}" failed on the emulator: {error}') from error
        return response.generic.output.decode(errors="replace")

    def _open_app(self, name: str) -> None:
        """Upstream passes a name that it does not know to the device's shell, and restarts adb if a launch fails."""
        adb, controller, name = self._upstream.adb_utils, self._env.controller, name.lower()
        if name not in adb._DEFAULT_URIS:
            activity = adb.get_adb_activity(name)
            if activity is None or activity.partition("/")[0] not in adb.get_all_package_names(controller):
                raise ActionRefused(f"there is no app {name!r:.40}")
        adb.launch_app(name, controller)

    def _apps_without_snapshots(self) -> list[Any]:
        upstream = self._upstream
        return [
            app
            for app in upstream.setup._APPS
            if not upstream.file_utils.check_directory_exists(
                upstream.app_snapshot._snapshot_path(app.app_name), self._env.controller
            )
        ]

    def _ensure_apps(self, setup: bool) -> None:
        """Upstream only logs a missing snapshot, and one episode's data would then leak into the next."""
        self._upstream.adb_utils.set_root_if_needed(self._env.controller)
        if setup and (missing := self._apps_without_snapshots()):
            self._upstream.setup.setup_apps(self._env, tuple(missing))
        if missing := self._apps_without_snapshots():
            names = ", ".join(app.app_name for app in missing)
            raise InputError(f"the emulator has no app snapshots for {names}. Start the worker with setup=true.")


def suite_seed(suite: int, template: str, instance: int) -> int:
    """The seed that upstream's `create_suite` gives this instance."""
    return int.from_bytes(hashlib.sha256(f"{suite}_{template}_{instance}".encode()).digest()[-4:])


def _always_solved(template: str) -> bool:
    return template.startswith("System") and template.endswith("Verify")


def _import_upstream() -> SimpleNamespace:
    try:
        from android_world import registry, suite_utils
        from android_world.env import adb_utils, env_launcher
        from android_world.env.setup_device import setup
        from android_world.utils import app_snapshot, file_utils
    except ImportError as error:
        raise InputError(
            f"device.name: androidworld cannot import AndroidWorld ({error}). Run it as a worker in AndroidWorld's "
            "own environment, after: pip install ./worker (see docs/androidworld.md)"
        ) from error
    logging.getLogger("absl").addFilter(_lists_no_environment)
    modules = (registry, suite_utils, adb_utils, env_launcher, setup, app_snapshot, file_utils)
    return SimpleNamespace(**{module.__name__.rpartition(".")[2]: module for module in modules})


def _lists_no_environment(record: logging.LogRecord) -> bool:
    """Upstream logs every environment variable, and so the worker's token."""
    return "_os_env_vars" not in str(record.msg)


def _find_adb(given: str | None) -> str:
    places = (
        [given] if given else ["adb", "~/Android/Sdk/platform-tools/adb", "~/Library/Android/sdk/platform-tools/adb"]
    )
    if found := next(filter(None, (shutil.which(typed_path(place)) for place in places)), None):
        return found
    raise InputError(f"adb_path: there is no program {places[0]}. Give the path of the Android SDK's adb.")


def _wait_for_boot(adb: str, serial: str, seconds: float) -> None:
    log.warning("Waiting up to %g seconds for %s to boot.", seconds, serial)
    deadline, said = time.monotonic() + seconds, "no answer"
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            command = [adb, "-s", serial, "shell", "getprop", "sys.boot_completed"]
            reply = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=COMMAND_SECONDS)
            if reply.stdout.strip() == "1":
                return
            said = reply.stderr.strip()[-200:] or "it is still booting"
        time.sleep(1)
    raise InputError(
        f"{serial} did not boot in {seconds:g} seconds: {said}. "
        f"Start it with: emulator -avd AndroidWorldAvd -no-snapshot -port {serial.partition('-')[2]} -grpc GRPC_PORT"
    )
