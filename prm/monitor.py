"""Keeps a run's PRM busy during collection, and watches for its failures and for reward hacking."""

import logging
import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from prm.hacking import SHORTEST, hacking_warning
from prm.scoring import Rewards, RewardSource, Tally
from rollout.errors import JudgeError
from rollout.llm.meter import Meter
from rollout.types import Episode, Group, Metrics, steps_of, transitions_of

log = logging.getLogger(__name__)


class RewardMonitor:
    def __init__(
        self, local: Rewards, shared: RewardSource, meter: Meter, reviews: bool, max_unscored: float, warmup: int
    ) -> None:
        """`local` is this rank's own part of `shared`. The PRM is left alone for the first `warmup` iterations."""
        self.local, self.rewards, self.meter = local, shared, meter
        self.reviews, self.limit, self.warmup = reviews and local.reviews, max_unscored, warmup
        self.tally, self.quiet_for = Tally(), 0
        self.verdicts: list[float] = []  # of the latest iteration's steps, if they were reviewed

    def prefetch(self, groups: Sequence[Group], iterations_done: int) -> None:
        if iterations_done >= self.warmup:
            self.local.prefetch(groups)

    def prefetch_reviews(self, episodes: Sequence[Episode], iterations_done: int) -> None:
        if self.reviews and iterations_done >= self.warmup:
            self.local.prefetch_reviews(transitions_of(episodes))

    def end_iteration(self, episodes: Sequence[Episode], iteration: int) -> Metrics:
        episodes = episodes if iteration > self.warmup else ()
        steps = [step for step in steps_of(episodes) if step.chosen.action and self.rewards.scores]
        executed = [own[step.executed] for step, own in zip(steps, self.rewards.score(steps), strict=True)]
        self.verdicts = []
        if self.reviews:
            pairs = zip(steps_of(episodes), self.rewards.review(transitions_of(episodes)), strict=True)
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
            self.meter.check()
        if (share := self.tally.unscored_share) > self.limit:
            raise JudgeError(
                f"the PRM left {share:.0%} of an iteration's candidates unscored, "
                f"past prm.max_unscored={self.limit:g}: {self.tally.cause}. The run is saved. Remove the cause"
            )
