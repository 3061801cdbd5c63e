"""Keeps a run's PRM busy during collection, and watches for its failures and for reward hacking."""

import logging
import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from coach.cluster.sharing import SharedRewards
from coach.engine import Metrics
from coach.hacking import SHORTEST, hacking_warning
from coach.schema import PPO, SSMA, Custom, Grouped, Recipe, TwoChannels
from prm import JudgeError
from prm.llm.meter import METER
from prm.scoring import Tally
from rollout.types import Episode, Group, steps_of, transitions_of

log = logging.getLogger(__name__)


class RewardWatch:
    def __init__(self, recipe: Recipe, rewards: SharedRewards | None) -> None:
        self.rewards = rewards if _uses_rewards(recipe) else None
        self.reviews = bool(rewards and rewards.reviews and _uses_reviews(recipe))
        if rewards and rewards.reviews and not self.reviews:
            log.warning("The PRM's reviews count for nothing. To use them, set algorithm.prm_weight above 0.")
        self.limit = recipe.prm.max_unscored
        waits = "critic" in recipe.algorithm.trains and not isinstance(recipe.algorithm, TwoChannels)
        self.warmup = recipe.critic.warmup if waits else 0
        self.tally, self.quiet_for = Tally(), 0
        self.verdicts: list[float] = []  # of the latest iteration's steps, if they were reviewed

    def prefetch(self, groups: Sequence[Group], iterations_done: int) -> None:
        if self.rewards and iterations_done >= self.warmup:
            self.rewards.local.prefetch(groups)

    def prefetch_reviews(self, episodes: Sequence[Episode], iterations_done: int) -> None:
        if self.rewards and self.reviews and iterations_done >= self.warmup:
            self.rewards.local.prefetch_reviews(transitions_of(episodes))

    def end_iteration(self, episodes: Sequence[Episode], iteration: int) -> Metrics:
        if not self.rewards:
            return {}
        episodes = episodes if iteration > self.warmup else ()
        steps = [step for step in steps_of(episodes) if step.chosen.action and self.rewards.scores]
        executed = [own[step.executed] for step, own in zip(steps, self.rewards.score(steps), strict=True)]
        self.verdicts = []
        if self.reviews:
            pairs = zip(steps_of(episodes), self.rewards.review(episodes), strict=True)
            self.verdicts = [verdict if step.chosen.device_action else math.nan for step, verdict in pairs]
        self.tally = tally = self.rewards.end_iteration()
        if tally.unscored:
            log.warning("%.3g%% of the candidates went unscored: %s", 100 * tally.unscored_share, tally.cause)
        metrics = {"prm/sent": tally.sent, "prm/unscored_share": tally.unscored_share} if tally.wanted else {}
        for name, rewards in (("prm/executed", executed or self.verdicts), ("prm/reviewed", self.verdicts)):
            if known := [reward for reward in rewards if not math.isnan(reward)]:
                metrics[name] = fmean(known)
        return metrics

    def look_for_hacking(self, rows: Sequence[Mapping[str, float]]) -> str | None:
        warning, self.quiet_for = hacking_warning(list(rows)), self.quiet_for - 1
        if warning and self.quiet_for <= 0:
            log.warning(warning)
            self.quiet_for = SHORTEST
        return warning

    def check(self) -> None:
        if self.tally.unscored:
            METER.check()
        if (share := self.tally.unscored_share) > self.limit:
            raise JudgeError(
                f"the PRM left {share:.0%} of an iteration's candidates unscored, "
                f"past prm.max_unscored={self.limit:g}: {self.tally.cause}. The run is saved. Remove the cause"
            )


def _uses_rewards(recipe: Recipe) -> bool:
    options = recipe.algorithm
    return _uses_reviews(recipe) or (isinstance(options, SSMA) and options.returns == "paper")


def _uses_reviews(recipe: Recipe) -> bool:
    options = recipe.algorithm
    weighted = isinstance(options, SSMA | PPO | Grouped) and options.prm_weight > 0
    return weighted or isinstance(options, TwoChannels | Custom)
