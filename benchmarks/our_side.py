"""Our own iteration on a workload: the sampler, then the algorithm's update, as the trainer calls them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from workload import LEARNING_RATE, RANK, TEMPERATURE, Clock, Work, Workload, reward

from coach.agent.building import build_agent
from coach.algorithms.base import build_algorithm
from coach.distributed.sharing import SharedRewards
from coach.recipe.loading import load_recipe
from prm.calling import Caller
from prm.learned import LearnedPRM
from prm.scoring import PRMPart, Rewards
from rollout import Back, Candidate, Episode, Outcome, State, Step, Task
from rollout.formats import Message
from rollout.formats.compact import Compact
from rollout.model import products
from rollout.model.scorer import Scorer
from rollout.types import Group

MICRO_TOKENS = 4096


class EveryScreenshot(Compact):
    def messages(self, state: State) -> tuple[Message, ...]:
        (message,) = super().messages(state)
        return (Message(message.role, (*state.earlier_screens, *message.parts)),)


class FreeRewards:
    def score_batch(self, groups: Sequence[Group]) -> list[list[float]]:
        return [[reward(candidate.tokens) for candidate in group.candidates] for group in groups]


class Iteration:
    """With `full`, SSMA with its critic and learned PRM. Without, only a reward function scores, as in TRL."""

    def __init__(self, workload: Workload, full: bool, micro_tokens: int = MICRO_TOKENS) -> None:
        learning = f"tuning: lora, rank: {RANK}, lr: {LEARNING_RATE}, epochs: 1, batch: {workload.screens}"
        overrides = [
            "model={device: cpu, dtype: float32, gradient_checkpointing: false}",
            f"model={{max_pixels: {workload.max_pixels}, micro_tokens: {micro_tokens}, threads: {workload.threads}}}",
            f"collection={{max_tokens: {workload.reply_tokens}, temperature: {TEMPERATURE}}}",
            f"algorithm={{candidates: {workload.n}, critic: {full}, contested_only: false, replay: 0, rounds: 1}}",
            f"actor={{{learning}, kl: {workload.kl}, kl_form: k3}}",
            f"actor.reply_only={workload.reply_only}",
            f"prm.name={__file__}:FreeRewards",
        ]
        recipe = load_recipe("phone", overrides)
        self.workload, self.agent = workload, build_agent(recipe, workload.model)
        backbone = self.agent.backbone
        backbone.format = EveryScreenshot()
        backbone.stop_tokens = {-1}  # every reply runs to its full length
        # A trained PRM costs the same as this new one, unless its adapter reads the prompt too.
        scorer = Scorer(backbone, "prm", "lora", RANK, fresh=True, reply_only=recipe.scorers_reply_only)
        prm = LearnedPRM(scorer.requires_grad_(False)) if full else FreeRewards()
        self.rewards = Rewards([PRMPart(Caller(prm), on_backbone=full)])
        shared = SharedRewards(self.rewards, self.agent.sharing, self.agent.stopwatch)
        self.algorithm = build_algorithm(recipe, self.agent, self.agent.probes.reader.reference, shared)

    def __call__(self, states: Sequence[State], number: int) -> list[Step]:
        timed, n = self.agent.stopwatch.phase, self.workload.n
        with timed("sampling"):
            sampled = self.agent.policy.sample(states, n, [number * len(states) + row for row in range(len(states))])
        steps = [Step(state, tuple(map(_valid, group))) for state, group in zip(states, sampled, strict=True)]
        episodes = [Episode(Task("", row), (step,), "finished", Outcome(row % 2)) for row, step in enumerate(steps)]
        with timed("update"):
            metrics = self.algorithm.update(episodes, number).metrics
        tally = self.rewards.end_iteration()
        assert tally.sent == n * len(states) and not tally.unscored, f"not all candidates were scored: {tally}"
        assert all(metrics[f"{role}/grad_norm"] > 0 for role in self.agent.learners), "an update did nothing"
        return steps

    def describe(self, steps: Sequence[Step]) -> Work:
        return Work(
            [prompt.ids.tolist() for prompt in self.agent.backbone.prompts([step.state for step in steps])],
            [len(tokens) for step in steps for tokens in {candidate.tokens for candidate in step.candidates}],
            sum(weight.numel() for weight in self.agent.policy.parameters() if weight.requires_grad),
        )


def run_ours(workload: Workload, full: bool, clock: Clock, iterations: int) -> None:
    products.HAS_ONEDNN &= workload.onednn
    iterate = Iteration(workload, full)
    for number, states in enumerate(workload.batches(iterations), start=1):
        clock.start()
        steps = iterate(states, number)
        clock.stop(partial(iterate.describe, steps), iterate.agent.stopwatch.take())


def _valid(candidate: Candidate) -> Candidate:
    """Random tokens spell no action, and the PRM would skip them."""
    return replace(candidate, action=Back())
