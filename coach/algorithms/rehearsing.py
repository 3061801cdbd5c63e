"""Chooses the steps that are imitated beside online RL: those that it was shown, and those that it has found."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from random import Random

from coach.algorithms.config import IMITATED, REHEARSED
from coach.datasets.examples import Example
from prm.hindsight import hindsight_labels
from rollout.types import Episode, State, Step

LEAST_SURPRISE, MOST_SURPRISE = 0.05, 1.0  # nats, so that every step may come and none takes every turn


def to_rehearse(
    shown: Sequence[Example], kept: Sequence[Example], episodes: Sequence[Episode], played: int, rng: Random
) -> list[Example]:
    """For an iteration of `played` steps: some shown and kept steps, and some of the episodes' successes.

    The last are drawn by how unlikely they were. Each brings a foil, which acts otherwise on the same screen.
    Without foils, the policy would learn to take a discovered action there whatever the instruction.
    """
    count, steps = math.ceil(IMITATED * played), discoveries(episodes)
    given = rng.sample(shown, min(count, len(shown))) + rng.sample(kept, min(REHEARSED * played, len(kept)))
    if not (found := [Example(s.state, action, None, s.chosen) for s in steps if (action := s.chosen.device_action)]):
        return given
    surprises = [min(LEAST_SURPRISE - sum(each.chosen.log_probs), MOST_SURPRISE) for each in found]
    drawn = rng.choices(found, surprises, k=min(count // 2, len(found)))
    on_screen = defaultdict[Hashable, list[Example]](list)
    for step in (*shown, *kept, *found):
        on_screen[view(step.state)].append(step)
    others = ([foil for foil in on_screen[view(step.state)] if foil.action != step.action] for step in drawn)
    return [*given, *drawn, *(rng.choice(own or found) for own in others)]


def discoveries(episodes: Sequence[Episode]) -> list[Step]:
    """The steps of each instruction's first shortest success, without its invalid replies and circles."""
    successes = sorted((each for each in episodes if each.success and each.steps), key=lambda each: len(each.steps))
    best = {each.steps[0].state.instruction: each for each in reversed(successes)}
    labelled = (pair for each in best.values() for pair in zip(each.steps, hindsight_labels(each), strict=True))
    return [step for step, label in labelled if label == 1]


def view(state: State) -> Hashable:
    """What makes two screens the same one."""
    return state.elements or state.screen.digest
