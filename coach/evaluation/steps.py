"""How often a policy's greedy action is the demonstrated one."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

from coach.agent.agent import Agent
from coach.datasets.demonstrations import app_of
from coach.datasets.examples import examples
from coach.evaluation.tallies import Report, wilson
from rollout.data import Demonstration
from rollout.data.matching import FULL_REWARD, step_reward
from rollout.data.wording import app_key
from rollout.errors import InputError
from rollout.types import Candidate, Group

Rewards = Sequence[Sequence[int]]  # by episode, then by step


def accuracy(rewards: Rewards) -> Report:
    steps = [reward for episode in rewards for reward in episode]
    right = fmean(reward == FULL_REWARD for reward in steps)
    return {
        "step_accuracy": right,
        "interval": wilson(right, len(steps)),
        "later_step_accuracy": fmean(later)
        if (later := [r == FULL_REWARD for own in rewards for r in own[1:]])
        else None,
        "type_accuracy": fmean(reward > 0 for reward in steps),
        "episode_accuracy": fmean(min(episode) == FULL_REWARD for episode in rewards),
        "steps": len(steps),
        "episodes": len(rewards),
    }


def _app_name(first_spellings: dict[str, str], demonstration: Demonstration) -> str:
    name = demonstration.category or app_of(demonstration)
    return first_spellings.setdefault(app_key(name), name)


def evaluate_steps(
    agent: Agent, demonstrations: Sequence[Demonstration], regime: Callable[[Demonstration], str] = lambda _: ""
) -> Report:
    """A step that the model's format cannot say counts as wrong."""
    episodes = [(each, own) for each in demonstrations if (own := examples(each, agent.backbone))]
    steps = [step for _, own in episodes for step in own]
    if not steps:
        raise InputError("data.test: no step to test on has an instruction. Use other files.")
    with agent.gathered("actor"):
        policy = agent.policy.for_evaluation()

        def answer(rows: list[int]) -> list[tuple[Candidate, ...]]:
            states = [steps[row].state for row in rows]
            return agent.grounding.every(list(map(Group, states, policy.sample(states, 1, rows, greedy=True))))

        actions = iter(reply.device_action for (reply,) in agent.sharing.spread(answer, steps))
    rewards = [[step_reward(next(actions), s.action, s.state.screen.size, s.box) for s in own] for _, own in episodes]

    def by(group_of: Callable[[Demonstration], str]) -> dict[str, Report]:
        groups = defaultdict(list)
        for (demonstration, _), own in zip(episodes, rewards, strict=True):
            groups[group_of(demonstration)].append(own)
        return {name: accuracy(own) for name, own in groups.items() if name}

    return {
        "split": "test",
        "decoding": "greedy",
        **accuracy(rewards),
        "left_out": sum(step.taught for each in demonstrations for step in each.steps) - len(steps),
        "apps": by(partial(_app_name, {})),
        "regimes": by(regime),
    }
