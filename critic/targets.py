"""What the critic learns, for each of the S steps of some episodes.

SSMA fits `realised_returns`, the paper's form `paper_targets`, PPO `lambda_returns`, and dense PPO
`two_channel_advantages` plus V.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from critic.returns import bootstrapped_returns, discounted_sums, outcome_returns, paper_returns, two_channel_gae
from rollout.types import Episode, steps_of


def has_step_rewards(episodes: Sequence[Episode]) -> bool:
    return any(step.reward for step in steps_of(episodes))


def step_rewards(episodes: Sequence[Episode], dtype: torch.dtype = torch.float32) -> list[Tensor]:
    """Each episode's. A wasted step is charged the worst penalty among them, or wasting would be a way to dodge one."""
    worst = min([0.0, *(step.reward for step in steps_of(episodes))])
    return [
        torch.tensor([step.reward if step.chosen.device_action else worst for step in episode.steps], dtype=dtype)
        for episode in episodes
    ]


def reward_returns(episodes: Sequence[Episode], gamma: float) -> Tensor:
    """The discounted step rewards alone. -> [S]."""
    return torch.cat([discounted_sums(rewards, gamma) for rewards in step_rewards(episodes)])


def realised_returns(episodes: Sequence[Episode], gamma: float) -> Tensor:
    """The discounted step rewards and outcome. -> [S]."""
    outcomes = [outcome_returns(float(each.success), len(each.steps), gamma) for each in episodes]
    return torch.cat(outcomes) + reward_returns(episodes, gamma)


def lambda_returns(episodes: Sequence[Episode], values: Tensor, gamma: float, lam: float) -> Tensor:
    """`values` is what the critic makes of each step's screen. [S] -> [S]."""
    rows = zip(episodes, values.split([len(each.steps) for each in episodes]), step_rewards(episodes), strict=True)
    return torch.cat([bootstrapped_returns(own, float(each.success), gamma, lam, paid) for each, own, paid in rows])


def paper_targets(episodes: Sequence[Episode], process_rewards: Tensor, gamma: float, weight: float) -> Tensor:
    """The outcome, plus the discounted verdicts of the PRM and step rewards. [S] -> [S]."""
    verdicts = process_rewards.round().split([len(each.steps) for each in episodes])
    judged = [
        paper_returns(own, float(each.success), gamma, weight) for each, own in zip(episodes, verdicts, strict=True)
    ]
    return torch.cat(judged) + reward_returns(episodes, gamma)


def two_channel_advantages(
    episodes: Sequence[Episode], dense: Tensor, values: Tensor, dense_gamma: float, lam: float
) -> Tensor:
    """GAE of the terminal and of the dense rewards. [S], [S, 2] -> [S, 2]."""
    lengths = [len(episode.steps) for episode in episodes]
    rows = zip(episodes, dense.split(lengths), values.split(lengths), step_rewards(episodes), strict=True)
    return torch.cat(
        [
            two_channel_gae(judged, terminal_reward(each), own, dense_gamma, lam, paid)
            for each, judged, own, paid in rows
        ]
    )


def terminal_reward(episode: Episode) -> float:
    """A judge's verdict earns what the recipe maps it to. A device's partial score earns nothing."""
    return episode.outcome.score if episode.outcome and episode.outcome.verdict else float(episode.success)


def total_returns(episodes: Sequence[Episode]) -> Tensor:
    """Each episode's step rewards and outcome, undiscounted. -> [E]."""
    outcomes = torch.tensor([float(episode.success) for episode in episodes])
    if not has_step_rewards(episodes):
        return outcomes
    # In single precision, standardising would blow the rounding of equal totals up into advantages.
    return outcomes + torch.stack([rewards.sum() for rewards in step_rewards(episodes, torch.float64)])


def return_range(episodes: Sequence[Episode], gamma: float) -> tuple[float, float]:
    """From a failure with only an episode's penalties to a success with only its gains: 0 to 1 if there are neither."""
    rewards = step_rewards(episodes)
    penalties = [total for own in rewards for total in discounted_sums(own.clamp(max=0), gamma).tolist()]
    gains = [total for own in rewards for total in discounted_sums(own.clamp(min=0), gamma).tolist()]
    return min([0.0, *penalties]), 1 + max([0.0, *gains])
