"""Keeps a run's PRM busy during collection, and watches for its failures and for reward hacking."""

import logging
import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from prm.scoring import Rewards, RewardSource, Tally
from rollout.errors import JudgeError
from rollout.llm.meter import Meter
from rollout.types import Episode, Group, Metrics, steps_of, transitions_of

SHORTEST, LONGEST = 6, 20  # iterations looked back on
REWARD_RISE, LENGTH_RISE, SUCCESS_RISE = 0.1, 0.2, 0.02
ONLINE_RISE = 0.5  # the online PRM goes from 0.5 towards 1 as it learns, even if the policy stays the same
NEAR_PERFECT = 0.9  # a success that has no room to rise

log = logging.getLogger(__name__)


class RewardMonitor:
    def __init__(
        self,
        local: Rewards,
        shared: RewardSource,
        meter: Meter,
        reviews: bool,
        max_unscored: float,
        warmup: int,
        online_share: float,
    ) -> None:
        """`local` is this rank's own part of `shared`. The PRM is left alone for the first `warmup` iterations."""
        self.local, self.rewards, self.meter, self.online_share = local, shared, meter, online_share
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
        warning, self.quiet_for = hacking_warning(rows, self.online_share), self.quiet_for - 1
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


def hacking_warning(rows: Sequence[Mapping[str, float]], online_share: float) -> str | None:
    """Compares the later half of the recent iterations' metrics with the earlier half."""
    recent = [row for row in rows if "prm/executed" in row and "train/success" in row][-LONGEST:]
    if len(recent) < SHORTEST:
        return None
    halves = recent[: len(recent) // 2], recent[len(recent) // 2 :]
    reward, length, success = (
        [fmean(row[name] for row in half) for half in halves]
        for name in ("prm/executed", "train/episode_length", "train/success")
    )
    signs = []
    if reward[1] - reward[0] >= REWARD_RISE + online_share * ONLINE_RISE and success[1] < NEAR_PERFECT:
        signs.append("the PRM's reward rose from {:.2f} to {:.2f}".format(*reward))
    if length[1] >= (1 + LENGTH_RISE) * length[0]:
        signs.append("episodes grew from {:.1f} to {:.1f} steps".format(*length))
    if not signs or success[1] - success[0] >= SUCCESS_RISE:
        return None
    return (
        f"Over the last {len(recent)} iterations {' and '.join(signs)}, while success went from {success[0]:.0%} to "
        f"{success[1]:.0%}. The policy may be gaming the PRM: look at its episodes with coach.view."
    )


def stalling_risk(low: float, high: float, gamma: float, max_steps: int, failure: float = 0) -> str | None:
    """Whether the best failure outscores the worst success, where each step earns from `low` to `high`."""
    longest = max_steps if gamma == 1 else (1 - gamma**max_steps) / (1 - gamma)
    padded, success = failure + max(high, high * longest), 1 + min(low, low * longest)
    if padded < success:
        return None
    return (
        f"Under these rewards, a failure that is padded with approved steps can return {padded:.2f}, and a success as "
        f"little as {success:.2f}, so the policy may learn to stall."
    )
