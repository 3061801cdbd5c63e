"""Tells a fault that the policy causes from one of the infrastructure."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from coach.collection.fleet import Fleet, Tries
from rollout.actions import Wait
from rollout.pool import Job, Turn
from rollout.types import Candidate, Episode, Outcome

BROKE = "the policy's actions made the device fault"

log = logging.getLogger(__name__)


def blame_policy(fleet: Fleet, played: Sequence[Tries]) -> tuple[list[Tries], list[Episode]]:
    """Gives a score of 0 where the policy broke the device. Also returns the controls, whose steps are charged.

    Every try must have faulted at the same step, and a control that only waits for as many steps must not.
    """
    suspects = {slot: tries[-1] for slot, tries in enumerate(played) if _repeats(tries)}
    if not suspects:
        return list(played), []
    controls = fleet.collect([Job(each.task, len(each.steps), _wait, 0) for each in suspects.values()])
    judged = list(played)
    for (slot, episode), control in zip(suspects.items(), controls, strict=True):
        if control[0].outcome:
            log.warning("A failure in %s, since %s every time: %s", episode.task.template, BROKE, episode.fault)
            judged[slot] = [*played[slot][:-1], replace(episode, outcome=Outcome(0.0, (BROKE,)))]
    return judged, list(chain(*controls))


def _repeats(tries: Tries) -> bool:
    after_acting = all(not each.outcome and each.device_steps and not each.model_fault for each in tries)
    return len(tries) > 1 and after_acting and len({len(each.steps) for each in tries}) == 1


def _wait(turns: Sequence[Turn]) -> list[tuple[Candidate, ...]]:
    return [(Candidate("", Wait(0.1)),) for _ in turns]
