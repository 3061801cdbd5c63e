"""Gives episodes their outcome from a terminal judge, in place of the device's own check."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from coach.schema import Judge
from prm import JudgeError
from prm.llm.judges import TerminalJudge
from prm.llm.meter import METER
from prm.plugins import trial_state
from rollout.errors import InputError
from rollout.plugins import build_plugin
from rollout.types import Episode, Template

Review = Callable[[list[Episode]], list[Episode]]  # takes a task's tries as they end, off the device

JUDGE_FAILED, GROUNDER_FAILED, USER_FAILED = "the judge failed", "the grounder failed", "the simulated user failed"

log = logging.getLogger(__name__)


def unreviewed(tries: list[Episode]) -> list[Episode]:
    return tries


def open_judge(section: Judge, key: str) -> Review:
    """`key` is the section's name."""
    if section.name == "device":
        return unreviewed
    judge = _build(section, key)
    return lambda tries: [_review(judge, episode) for episode in tries]


def try_judge(section: Judge, key: str, templates: Sequence[Template]) -> None:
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


def met_cap(episode: Episode) -> bool:
    """Whether a higher spending cap might have given it an outcome."""
    return episode.fault.startswith((JUDGE_FAILED, GROUNDER_FAILED, USER_FAILED)) and bool(METER.refusal())


def check_cap(episodes: Sequence[Episode]) -> None:
    """Stops, so that episodes which the cap left unjudged are played again and use up no iteration or test."""
    if any(map(met_cap, episodes)):
        METER.check()


def _build(section: Judge, key: str) -> TerminalJudge:
    return build_plugin(key, section.name, section.args, {"llm": "prm.llm.judges:TerminalJudge"})


def _review(judge: TerminalJudge, episode: Episode) -> Episode:
    """The device's side effects, and whether the task was solved from the start, still stand."""
    if episode.outcome is None or episode.last_state is None:
        return episode
    try:
        judged = judge.judge(episode.last_state)
    except JudgeError as error:
        log.warning("The judge failed on an episode of %s: %s", episode.task.template, error)
        return replace(episode, end="faulted", outcome=None, fault=f"{JUDGE_FAILED}: {error}")
    return replace(episode, outcome=replace(episode.outcome, score=judged.score, verdict=judged.verdict))
