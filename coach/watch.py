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
from rollout.types import Episode, Group

log = logging.getLogger(__name__)


class RewardWatch:
    def __init__(self, recipe: Recipe, rewards: SharedRewards | None) -> None:
        self.rewards = rewards if _uses_rewards(recipe) else None
        self.limit = recipe.prm.max_unscored
        waits = "critic" in recipe.algorithm.trains and not isinstance(recipe.algorithm, TwoChannels)
        self.warmup = recipe.critic.warmup if waits else 0
        self.tally, self.quiet_for = Tally(), 0

    def prefetch(self, groups: Sequence[Group], iterations_done: int) -> None:
        if self.rewards and iterations_done >= self.warmup:
            self.rewards.local.prefetch(groups)

    def end_iteration(self, episodes: Sequence[Episode], iteration: int) -> Metrics:
        if not self.rewards:
            return {}
        steps = [
            step for episode in episodes for step in episode.steps if step.chosen.action and iteration > self.warmup
        ]
        executed = [own[step.executed] for step, own in zip(steps, self.rewards.score(steps), strict=True)]
        known = [reward for reward in executed if not math.isnan(reward)]
        self.tally = tally = self.rewards.end_iteration()
        if tally.unscored:
            log.warning("%.3g%% of the candidates went unscored: %s", 100 * tally.unscored_share, tally.cause)
        metrics = {"prm/sent": tally.sent, "prm/unscored_share": tally.unscored_share} if tally.wanted else {}
        return metrics | ({"prm/executed": fmean(known)} if known else {})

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
    in_returns = isinstance(options, TwoChannels) or (isinstance(options, SSMA) and options.returns == "paper")
    return (
        in_returns
        or isinstance(options, Custom)
        or (isinstance(options, SSMA | PPO | Grouped) and options.prm_weight > 0)
    )
