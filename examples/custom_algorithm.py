"""A whole algorithm: reinforce the candidates that the PRM prefers, and those that ran in a success. Try it with:

python -m coach.train phone algorithm.name=examples/custom_algorithm.py:prefer algorithm.candidates=8 --out runs/prefer
"""

from collections.abc import Sequence
from statistics import fmean

import torch

from coach.algorithms import Toolkit, leave_one_out
from rollout import Episode


def prefer(episodes: Sequence[Episode], toolkit: Toolkit, outcome_weight: float = 0.5) -> dict[str, float]:
    steps = [step for episode in episodes for step in episode.steps]  # each has a screen and its N candidates
    valid = torch.tensor([[candidate.action is not None for candidate in step.candidates] for step in steps])
    rewards = torch.where(valid, toolkit.rewards(steps), -0.2)  # [B, N]
    advantages = leave_one_out(rewards).nan_to_num()  # a screen that the PRM failed on teaches nothing

    success = fmean(episode.success for episode in episodes)
    baseline = toolkit.memory.get("baseline", success)
    surprises = torch.tensor([episode.success - baseline for episode in episodes for _ in episode.steps])
    advantages[:, 0] += outcome_weight * surprises * valid[:, 0]  # the first candidate is the one that ran
    toolkit.memory["baseline"] = 0.8 * baseline + 0.2 * success

    toolkit.update_actor(steps, advantages)
    return {"baseline": baseline}
