"""The models that take part in an episode beside the policy: the terminal judge and the simulated user."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from coach.config.devices import UserConfig
from coach.config.rewards import JudgeConfig
from prm.judges import TerminalJudge
from prm.plugins import trial_state
from rollout.errors import DeviceFault, InputError, JudgeError, ModelFault
from rollout.plugins import build_plugin
from rollout.types import Episode, Template
from rollout.users import User, scripted_user

Review = Callable[[list[Episode]], list[Episode]]  # takes a task's tries as they end, off the device


log = logging.getLogger(__name__)


def unreviewed(tries: list[Episode]) -> list[Episode]:
    return tries


def open_judge(section: JudgeConfig, key: str) -> Review:
    """`key` is the section's name."""
    if section.name == "device":
        return unreviewed
    judge = _build(section, key)
    return lambda tries: [_review(judge, episode) for episode in tries]


def try_judge(section: JudgeConfig, key: str, templates: Sequence[Template]) -> None:
    """`templates` are those that it will have to judge."""
    if section.name == "llm":
        try:
            _build(section, key).judge(trial_state())
        except JudgeError as error:
            raise InputError(f"{key}: on a trial episode, {error}.") from error
    elif unchecked := [template.name for template in templates if not template.checked]:
        raise InputError(
            f"{key}.name: these tasks have no check: {', '.join(unchecked)}. Add one, or set {key}.name=llm."
        )


def _build(section: JudgeConfig, key: str) -> TerminalJudge:
    return build_plugin(key, section.name, section.args, {"llm": "prm.judges:TerminalJudge"})


def _review(judge: TerminalJudge, episode: Episode) -> Episode:
    """The device's side effects, and whether the task was solved from the start, still stand."""
    if episode.outcome is None or episode.last_state is None:
        return episode
    try:
        judged = judge.judge(episode.last_state)
    except JudgeError as error:
        log.warning("The judge failed on an episode of %s: %s", episode.task.template, error)
        return replace(episode, end="faulted", outcome=None, fault=f"the judge failed: {error}", model_fault=True)
    return replace(episode, outcome=replace(episode.outcome, score=judged.score, verdict=judged.verdict))


def open_user(section: UserConfig) -> User:
    if section.name == "scripted":
        return scripted_user
    user = build_plugin("user", section.name, section.args, {"llm": "rollout.llm.user:ChatUser"})

    def answer(instruction: str, unsaid: str, question: str) -> str:
        try:
            return user(instruction, unsaid, question)
        except JudgeError as error:
            raise ModelFault(f"the simulated user failed: {error}") from error

    return answer


def try_user(section: UserConfig) -> None:
    try:
        open_user(section)("Book a seat", "By the window", "Which seat?")
    except DeviceFault as error:
        raise InputError(f"user: on a trial question, {error}.") from error
