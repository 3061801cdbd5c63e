"""What N candidates cost when they share a prompt, beside N separate passes of the same code.

Scoring is the critic, the PRM, and the actor's and the reference's log-probabilities. The update is the actor's
forward pass, backward pass and optimizer step. Both sides reuse cached vision features.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from statistics import median

import torch
from report import report

from coach.agent import Agent, build_agent
from coach.recipe import load_recipe
from coach.schema import Recipe
from coach.updates import actor_items, actor_loss
from rollout import Screen, State, Task
from rollout.devices.phone import Phone
from rollout.model.policy import Policy
from rollout.types import Group

COUNTS = (1, 2, 4, 8, 16)
REPLY_TOKENS = 24
WIDTH, HEIGHT = 512, 1152  # 576 image tokens


def score_and_update(recipe: Recipe, agent: Agent, reference: Policy, groups: Sequence[Group]) -> tuple[float, float]:
    started = time.perf_counter()
    for scorer in agent.scorers.values():
        scorer.score(groups)
    items = actor_items(agent.policy, reference, groups, torch.randn(len(groups), len(groups[0].candidates)))
    scored = time.perf_counter()
    agent.learners["actor"].fit(items, partial(actor_loss, agent.policy, recipe.actor), seed=0)
    return scored - started, time.perf_counter() - scored


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--screens", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--save", action="store_true", help="write results/candidates.json")
    arguments = parser.parse_args()

    sizes = [f"model.max_pixels={WIDTH * HEIGHT}", f"model.micro_batch={arguments.screens}", "actor.batch=1000"]
    # Hot enough that no two candidates are equal.
    sampling = [f"collection.max_tokens={REPLY_TOKENS}", "collection.temperature=20"]
    recipe = load_recipe(
        "phone", [*sizes, *sampling, "actor={tuning: lora, epochs: 1}", f"model.threads={arguments.threads}"]
    )
    agent = build_agent(recipe, "tiny-phone")
    agent.backbone.stop_tokens = {-1}  # every reply runs to its full length
    reference, phone = agent.policy.frozen_copy(), Phone(WIDTH, HEIGHT)
    firsts = [phone.reset(Task("shop.buy", seed)) for seed in range(arguments.screens)]
    states = [State(f"{first.instruction}, then go home and finish", Screen.of(first.screenshot)) for first in firsts]

    seconds: dict[int, dict[str, list[float]]] = {n: defaultdict(list) for n in COUNTS}
    for repeat in range(arguments.repeats + 1):  # interleaved, and the first round only warms up
        for n in COUNTS:
            started = time.perf_counter()
            sampled = agent.policy.sample(states, n, range(len(states)))
            times = {"sampling": time.perf_counter() - started}
            assert all(len({c.tokens for c in group if len(c.tokens) == REPLY_TOKENS}) == n for group in sampled)
            packed = list(map(Group, states, sampled))
            separate = [Group(group.state, (candidate,)) for group in packed for candidate in group.candidates]
            times["scoring"], times["update"] = score_and_update(recipe, agent, reference, packed)
            times["packed"] = times["scoring"] + times["update"]
            times["separate"] = sum(score_and_update(recipe, agent, reference, separate))
            for name, value in times.items() if repeat else ():
                seconds[n][name].append(value)

    ms = {n: {name: round(1000 * median(v) / len(states), 1) for name, v in seconds[n].items()} for n in COUNTS}
    figures = {
        "cost_n8_over_n1": round(ms[8]["packed"] / ms[1]["packed"], 2),
        "speedup_n8": round(ms[8]["separate"] / ms[8]["packed"], 2),
        "prompt_tokens": len(agent.backbone.prompts(states)[0].ids),
        "reply_tokens": REPLY_TOKENS,
        "threads": arguments.threads,
        "ms_per_screen": ms,
    }
    report("candidates", figures, arguments.save)


if __name__ == "__main__":
    main()
