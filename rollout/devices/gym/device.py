"""Any Gymnasium environment that shows a screen."""

import importlib.util
import json
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import FiniteFloat, PositiveInt, validate_call

from rollout.actions import Action, Finish, action_to_json
from rollout.devices.base import OptionalElements
from rollout.devices.gym import browsergym
from rollout.devices.gym.success import DEFAULT, Ending, SuccessRule
from rollout.elements import read_elements_given
from rollout.errors import DeviceFault, InputError
from rollout.io.images import as_image
from rollout.plugins import find_plugin
from rollout.types import Observation, Outcome, Task, Template

DEFAULT_STEPS = 15


class Gymnasium(OptionalElements):
    @validate_call
    def __init__(
        self,
        id: str | list[str],
        kwargs: dict[str, Any] | None = None,
        instruction: str = "",
        actions: str | None = None,
        success: str = DEFAULT,
        reward_scale: FiniteFloat = 0,
        max_steps: PositiveInt | None = None,
    ) -> None:
        """`id` and `kwargs` go to `gymnasium.make`. Each id is a template. `actions` names a function."""
        if importlib.util.find_spec("gymnasium") is None:
            raise InputError('device.name: gymnasium needs an extra. In the checkout, run: pip install ".[gymnasium]"')
        self._rule, self._instruction, self._reward_scale = SuccessRule(success), instruction, reward_scale
        self._envs, self._templates = dict[str, Any](), list[Template]()
        for each in dict.fromkeys([id] if isinstance(id, str) else id):
            env = _make(each, kwargs or {})
            name, limit = env.spec.id, max_steps or env.spec.max_episode_steps or DEFAULT_STEPS
            if name.startswith(browsergym.PREFIX):
                env = browsergym.BrowserGym(env)
            elif not actions and _takes_numbers(env):
                raise InputError(
                    f"device.args.actions: {name} takes {env.action_space}, and not JSON text. "
                    "Name a function that maps an action to that, as file.py:function."
                )
            self._envs[name] = env
            self._templates.append(Template(name, limit))
        self._map = find_plugin("device.args.actions", _as_imported(actions), {}) if actions else _as_json
        self._env: Any = None
        self._seen: Observation | None = None
        self._ending = Ending()

    def templates(self) -> Sequence[Template]:
        return self._templates

    def reset(self, task: Task) -> Observation:
        self._env = env = self._envs[task.template]
        if isinstance(env, browsergym.BrowserGym):
            env.shows_elements = self._shows_elements
        seen, info = env.reset(seed=task.seed)
        self._ending, self._seen = Ending(), None
        self._seen = self._observation(seen, info)
        return self._seen

    def step(self, action: Action) -> Observation:
        assert self._seen, "reset comes first"
        own = action if isinstance(self._env, browsergym.BrowserGym) else self._map(action)
        if own is None:
            refused = "" if isinstance(action, Finish) else f"the environment has no {type(action).__name__}"
            return replace(self._seen, refused=refused, reward=0.0, info={})
        seen, reward, terminated, truncated, info = self._env.step(own)
        self._ending = Ending(float(reward), self._ending.total + float(reward), bool(terminated), info)
        done, paid = bool(terminated or truncated), self._reward_scale * float(reward)
        self._seen = replace(self._observation(seen, info), done=done, reward=paid)
        return self._seen

    def judge(self) -> Outcome:
        return Outcome(self._rule.score(self._ending))

    def close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()

    def _observation(self, seen: Any, info: Mapping[str, Any]) -> Observation:
        parts = seen if isinstance(seen, Mapping) else {"screenshot": seen}
        if "screenshot" not in parts:
            raise DeviceFault(f'the observation has {", ".join(map(str, parts)):.200}, and no "screenshot". Wrap it')
        instruction = parts.get("instruction") or (self._seen.instruction if self._seen else self._instruction)
        if not instruction:
            raise DeviceFault('the observation has no "instruction". Give one in device.args.instruction')
        try:
            screenshot, elements = as_image(parts["screenshot"]), read_elements_given(parts.get("elements"))
        except ValueError as error:
            raise DeviceFault(f"the observation cannot be read: {error}") from error
        return Observation(
            instruction, screenshot, refused=parts.get("refused", ""), elements=elements, info=_flat(info)
        )


def _make(id: str, kwargs: Mapping[str, Any]) -> Any:
    import gymnasium

    if id.startswith(browsergym.PREFIX):  # such as browsergym/miniwob.click-test, which browsergym.miniwob registers
        id = f"browsergym.{id.removeprefix(browsergym.PREFIX).partition('.')[0]}:{id}"
    own = browsergym.OPTIONS if f":{browsergym.PREFIX}" in id else {}
    try:
        return gymnasium.make(id, **{"disable_env_checker": True, **own, **kwargs})
    except (gymnasium.error.Error, ImportError) as error:
        fix = "If a module registers it, install that, and write the id as module:Name-v0"
        raise InputError(f"device.args.id: {str(error).rstrip('. ')}. {fix}.") from error


def _as_imported(name: str) -> str:
    """A file that also holds the environment must not run twice, or the two would not share its state."""
    file, _, function = name.rpartition(":")
    module = sys.modules.get(Path(file).stem)
    same = Path(getattr(module, "__file__", None) or "").resolve() == Path(file).resolve()
    return f"{Path(file).stem}:{function}" if module and same else name


def _takes_numbers(env: Any) -> bool:
    from gymnasium import spaces

    kinds = spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete, spaces.Dict, spaces.Tuple
    return isinstance(getattr(env, "action_space", None), kinds)


def _as_json(action: Action) -> str:
    return json.dumps(action_to_json(action), ensure_ascii=False)


def _flat(info: Mapping[str, Any]) -> dict[str, Any]:
    """Its numbers and short texts. The rest may be whole frames, or no JSON."""
    values = {str(key): value.item() if getattr(value, "shape", None) == () else value for key, value in info.items()}
    return {
        key: value
        for key, value in values.items()
        if (isinstance(value, str) and len(value) <= 1000) or (isinstance(value, int | float) and math.isfinite(value))
    }
