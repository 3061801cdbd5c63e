"""Asks a PRM about many screens, and survives its failures."""

import logging
import math
from collections.abc import Sequence

from prm.protocol import ProcessRewardModel, read_rewards
from rollout.plugins import locate
from rollout.types import Group

log = logging.getLogger(__name__)


def score_candidates(prm: ProcessRewardModel, groups: Sequence[Group]) -> list[list[float]]:
    """A reward for each candidate of each group: 0 if it is invalid, NaN if the PRM failed on its screen."""
    asked = [Group(g.state, tuple({c.text: c for c in g.candidates if c.action}.values())) for g in groups]
    pending = [group for group in asked if group.candidates]
    replies = iter(_ask(prm, pending))
    rewards = []
    for group, distinct in zip(groups, asked, strict=True):
        by_text = (
            dict(zip((c.text for c in distinct.candidates), next(replies), strict=True)) if distinct.candidates else {}
        )
        rewards.append([by_text[candidate.text] if candidate.action else 0.0 for candidate in group.candidates])
    return rewards


def _ask(prm: ProcessRewardModel, groups: Sequence[Group]) -> list[list[float]]:
    if batched := getattr(prm, "score_batch", None):
        try:
            return [read_rewards(reply, len(g.candidates)) for reply, g in zip(batched(groups), groups, strict=True)]
        except Exception as error:
            log.warning("The PRM failed on a batch, so its screens are scored one by one: %s", locate(error))
    rewards, failures = [], []
    for group in groups:
        try:
            rewards.append(read_rewards(prm.score(group.state, group.candidates), len(group.candidates)))
        except Exception as error:
            rewards.append([math.nan] * len(group.candidates))
            failures.append(locate(error))
    if failures:
        log.warning(
            "The PRM failed on %d of %d screens, which go unscored: %s", len(failures), len(groups), failures[0]
        )
    return rewards
