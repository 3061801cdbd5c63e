"""Notices a policy that pleases its PRM, or takes longer, without succeeding more."""

from collections.abc import Mapping, Sequence
from statistics import fmean

SHORTEST, LONGEST = 6, 20  # iterations looked back on
REWARD_RISE, LENGTH_RISE, SUCCESS_RISE = 0.1, 0.2, 0.02
NEAR_PERFECT = 0.9  # a success that has no room to rise


def hacking_warning(rows: Sequence[Mapping[str, float]]) -> str | None:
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
    if reward[1] - reward[0] >= REWARD_RISE and success[1] < NEAR_PERFECT:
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
