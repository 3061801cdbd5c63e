"""The few parts of AndroidWorld's interface that our device calls, with six made-up tasks."""

import random
import sys
from types import ModuleType, SimpleNamespace

import numpy
from stand_ins.views import as_message

IS_FAKE = True
_APPS = {"settings": "com.android.settings/.Settings", "clock": "com.example.clock/.Main"}
_APPS["notes"] = "com.example.notes/.Main"


def _module(name, **members):
    module = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}")
    vars(module).update(members, __file__=__file__, __path__=[])
    parent, _, leaf = module.__name__.rpartition(".")
    setattr(sys.modules[parent], leaf, module)
    return module


class _Task:
    complexity, app_names, start_on_home_screen = 1, ("settings",), True
    goal, before, wanted = "Turn Wi-Fi off.", "1", "0"

    def __init__(self, params):
        self.params, self.name = params, type(self).__name__

    @staticmethod
    def draw():
        return {}

    def initialize_task(self, env):
        assert not env.controller.files.get("running"), "the last task was not torn down"
        env.controller.files["running"] = b"yes"
        env.controller.settings["wifi_on"] = self.before

    def is_successful(self, env):
        return float(env.controller.settings["wifi_on"] == self.wanted)

    def tear_down(self, env):
        env.controller.files.pop("running", None)


class SwitchWifiOff(_Task):
    pass


class SwitchWifiOn(_Task):
    goal, before, wanted = "Turn Wi-Fi on.", "0", "1"


class SystemWifiOnVerify(SwitchWifiOn):
    before = "1"


class OpenAppTaskEval(_Task):
    @staticmethod
    def draw():
        return {"app_name": random.choice(list(_APPS))}

    def is_successful(self, env):
        return float(env.controller.page == _APPS[self.params["app_name"]].partition("/")[0])


class SumQuestion(_Task):
    @staticmethod
    def draw():
        return {"number": random.randrange(100)}

    def __init__(self, params):
        super().__init__(params)
        self.complexity = 1.2

    def initialize_task(self, env):
        super().initialize_task(env)
        self.goal = f"What is {self.params['number']} plus one?"

    def is_successful(self, env):
        return 1.0 if self.params["seed"] == 13 else float(env.interaction_cache == str(self.params["number"] + 1))


class WriteNote(_Task):
    goal, app_names = "Save the note Shopping, which says: oat milk", ("notes",)

    def initialize_task(self, env):
        super().initialize_task(env)
        env.controller.notes.clear()

    def is_successful(self, env):
        return float(env.controller.notes == ["Shopping: oat milk"])


class _Env:
    def __init__(self, console_port, grpc_port, adb_path):
        self.controller = _controller.get_controller(console_port, adb_path, grpc_port)
        self.logical_screen_size, self.interaction_cache = self.controller.size, ""

    def reset(self, go_home):
        self.interaction_cache, self.controller.page = "", None

    def get_state(self, wait_to_stabilize):
        height = self.controller.size[1] // 8
        elements = [
            SimpleNamespace(text=text, bbox_pixels=SimpleNamespace(center=(9, (row + 0.5) * height)))
            for row, text in enumerate(self.controller.rows())
        ]
        pixels, forest = numpy.asarray(self.controller.screenshot()), as_message(self.controller.forest())
        return SimpleNamespace(pixels=pixels, forest=forest, ui_elements=elements)

    @property
    def orientation(self):
        return self.controller.orientation

    def hide_automation_ui(self):
        pass

    def close(self):
        pass


def _instantiate_task(task, seed, env):
    random.seed(seed)
    return task(task.draw() | {"seed": seed})


_TASKS = {
    task.__name__: task
    for task in (SwitchWifiOff, SwitchWifiOn, SystemWifiOnVerify, OpenAppTaskEval, SumQuestion, WriteNote)
}
_module("registry", TaskRegistry=lambda: SimpleNamespace(get_registry=lambda family: _TASKS))
_module("suite_utils", _instantiate_task=_instantiate_task)
_module("env")
_controller = _module("env.android_world_controller")
_module("env.env_launcher", load_and_setup_env=_Env)
_module(
    "env.adb_utils",
    _PATTERN_TO_ACTIVITY=_APPS,
    _DEFAULT_URIS={},
    get_adb_activity=_APPS.get,
    get_all_package_names=lambda emulator: emulator.packages,
    launch_app=lambda name, emulator: emulator.launch(_APPS[name].partition("/")[0]),
    issue_generic_request=lambda args, emulator, timeout: SimpleNamespace(
        generic=SimpleNamespace(output=emulator.execute_command(args))
    ),
    check_ok=lambda response: None,
    set_root_if_needed=lambda emulator: None,
)
_module("env.setup_device")
snapshots = set(_APPS)
_module(
    "env.setup_device.setup",
    _APPS=[SimpleNamespace(app_name=name) for name in _APPS],
    setup_apps=lambda env, apps: snapshots.update(app.app_name for app in apps),
)
_module("utils")
_module("utils.app_snapshot", _snapshot_path=str)
_module("utils.file_utils", check_directory_exists=lambda path, emulator: path in snapshots)
