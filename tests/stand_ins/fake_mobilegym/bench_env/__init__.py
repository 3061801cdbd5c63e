"""The parts of MobileGym's package that the device uses, for a page with three buttons."""

import sys
from dataclasses import dataclass, field
from enum import Enum
from types import SimpleNamespace

ActionType = Enum("ActionType", "CLICK LONG_PRESS SWIPE TYPE ENTER RECENT AWAKE WAIT BACK HOME ANSWER COMPLETE")


@dataclass
class Action:
    action_type: ActionType
    data: dict


class MobileGymEnv:
    def __init__(self, *, url, browser, physical_size, viewport_size, device_scale_factor, coord_space, **options):
        assert coord_space == "physical" and physical_size[0] == viewport_size[0] * device_scale_factor
        self.url, self.browser, self.scale, self.viewport = url, browser, device_scale_factor, viewport_size
        self.delay_after_action = options["delay_after_action"]

    @staticmethod
    def get_launch_args(headless):
        return {"headless": headless}

    async def start(self):
        viewport = dict(zip(("width", "height"), self.viewport, strict=True))
        self.page = await self.browser.new_page(viewport=viewport, device_scale_factor=self.scale)
        await self.reset()

    async def reset(self):
        self.agent_answer, self.done = None, []
        await self.page.goto(self.url)

    async def step(self, action):
        self.done.append((action.action_type.name, action.data))
        if action.action_type is ActionType.CLICK:
            await self.page.mouse.click(*(each / self.scale for each in action.data["point"]))
        elif action.action_type is ActionType.ANSWER:
            self.agent_answer = action.data["value"]
        return SimpleNamespace(observation=await self._look({}))

    async def get_observation(self):
        return await self._look(await self.page.evaluate("state"))

    async def get_state(self, *, required_apps=None):
        return await self.page.evaluate("state")

    async def _look(self, state):
        return Observation(screenshot_bytes=await self.page.screenshot(type="jpeg"), route={}, state=state)


class LampOn:
    apps, difficulty, max_steps, answer_fields, parameters = ("lamp",), "L1", None, None, None
    description, always_ignore = "Turn the lamp on", ("os.time",)

    def judge(self, state, answer):
        return Verdict(state["apps"]["lamp"]["on"])

    def teardown(self, env):
        pass


class CountButtons(LampOn):
    difficulty, answer_fields, description = "L2", ("count",), "How many buttons are there?"

    def judge(self, state, answer):
        return Verdict(answer == "3")


class BrokenJudge(LampOn):
    def judge(self, state, answer):
        return Verdict(False, judge_error="check_goals() raised: KeyError")


class BrokenDiff(LampOn):
    def judge(self, state, answer):
        return Verdict(True, [{"field": "_error", "after": "State comparison failed"}])


@dataclass
class Verdict:
    success: bool
    warnings: list = field(default_factory=list)
    judge_error: str | None = None

    @property
    def clean(self):
        return not self.warnings


class TaskRegistry:
    def list_suites(self):
        return ["lamp", "shop"]

    def list_tasks(self, suite):
        if suite == "shop":
            raise FileNotFoundError(2, "No such file", "products.json")
        return ["LampOn", "CountButtons", "BrokenJudge", "BrokenDiff"]

    def get_by_id(self, name):
        return globals()[name.partition(".")[2]]

    def create_task(self, name, _seed):
        return self.get_by_id(name)()


class StateComparator:
    @classmethod
    def diff_states(cls, old, new, path=""):
        if isinstance(old, dict) and isinstance(new, dict):
            return [d for key in old | new for d in cls.diff_states(old.get(key), new.get(key), f"{path}.{key}")]
        return [] if old == new else [{"path": path[1:], "curr": new}]

    @staticmethod
    def filter_unexpected_changes(changes, expected):
        return [change for change in changes if change["path"] not in expected]


class Controller:
    @staticmethod
    async def setup(env, task, eval_mode):
        await env.reset()
        task.description += " Use the answer sheet." * bool(task.answer_fields and eval_mode == "grounded")
        return await env.get_observation(), {}


@dataclass
class Evaluator:
    judge_mode: str
    eval_mode: str

    async def evaluate(self, task, first, last, result):
        verdict = task.judge(last.state, result.agent_answer if self.eval_mode == "text" else None)
        changes = StateComparator.diff_states(first.state, last.state)
        verdict.warnings += [{"field": each["path"]} for each in changes if each["path"] != "apps.lamp.on"]
        return verdict


def resolve_split(name):
    return {"train": {"lamp.LampOn"}, "test": {"lamp.CountButtons"}}[name]


for _name in ("runner", "runner.base", "task", "task.judge", "splits"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]


@dataclass(frozen=True)
class Observation:
    screenshot_bytes: bytes
    route: dict
    state: dict
