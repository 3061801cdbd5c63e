"""How far the outcomes of recent episodes bear out a PRM's objections."""

import logging
import math
from collections.abc import Sequence
from itertools import islice

from prm.scoring import RewardSource
from rollout.types import Episode, Metrics

log = logging.getLogger(__name__)

FULL_UP_TO, LEAST_FROM = 0.3, 0.6  # ratios of objections. Even a true PRM objects to a success's detours
LEAST = 0.02  # enough to break the critic's ties. At 0.1, a noisy PRM did worse than none
PRIOR_STEPS = 10  # imagined steps of each kind, in which the PRM objects to none and to half


def objection_ratio(in_successes: Sequence[float], in_failures: Sequence[float]) -> float:
    """The share of executed actions with a reward under 0.5 in successes, over that in failures. NaNs do not count."""

    def share(rewards: Sequence[float], prior: float) -> float:
        known = [reward for reward in rewards if not math.isnan(reward)]
        return (sum(reward < 0.5 for reward in known) + prior * PRIOR_STEPS) / (len(known) + PRIOR_STEPS)

    return share(in_successes, 0) / share(in_failures, 0.5)


def trust(ratio: float) -> float:
    """The share of its weight that a PRM keeps: all of it at a low ratio, falling in a line to `LEAST`."""
    doubt = min(max((ratio - FULL_UP_TO) / (LEAST_FROM - FULL_UP_TO), 0), 1)
    return 1 - doubt * (1 - LEAST)


class Trust:
    def __init__(self, rewards: RewardSource) -> None:
        self.rewards, self.value, self._warned = rewards, 1.0, False

    def review(self, episodes: Sequence[Episode]) -> Metrics:
        scored = iter(self.rewards.score([step for episode in episodes for step in episode.steps]))
        executed: dict[bool, list[float]] = {True: [], False: []}
        for episode in episodes:
            steps = zip(episode.steps, islice(scored, len(episode.steps)), strict=True)
            executed[episode.success] += [own[step.executed] for step, own in steps if step.chosen.action]
        ratio = objection_ratio(executed[True], executed[False])
        self.value = trust(ratio)
        if self.value < 0.5 and not self._warned:
            self._warned = True
            log.warning(
                "The PRM rejects many actions of episodes that succeed, so it keeps %.0f%% of its weight (prm/trust). "
                "Check it with coach.check_prm: one that reads elements gets none without needs_elements = True. "
                "If it is meant to reject them, set algorithm.prm_trust=false.",
                100 * self.value,
            )
        return {"prm/objection_ratio": ratio, "prm/trust": self.value}
