"""What each of two ranks does for test_cluster.py. One start serves every case, since starting is the slow part."""

import math
import sys
from functools import partial
from pathlib import Path

import torch
from helpers import LIGHT, NETWORK_CRITIC, QUICK, phone_state

from coach.agent.building import build_agent
from coach.algorithms.actor import update_actor
from coach.algorithms.frozen import FrozenRoles
from coach.distributed.joining import join_ranks
from coach.distributed.ranks import ALONE
from coach.recipe.loading import load_recipe
from coach.storage.checkpoints import Progress, resume, save_checkpoint
from coach.storage.runs import Run
from coach.training.launch import train_on
from critic.update import CriticItem, critic_loss
from rollout import Back, Candidate, InputError
from rollout.types import Group
from stand_ins import meter
from stand_ins.steps import guided_update

SETUPS = {
    "summed": [],
    "zero1": ["cluster.zero=1"],
    "zero2": ["cluster.zero=2"],
    "zero3": ["cluster.zero=3"],
    "zero2-offload": ["cluster.zero=2", "cluster.offload=optimizer"],
    "zero3-offload": ["cluster.zero=3", "cluster.offload=all"],
}
# Clipping bites, and one screen to a pass gives the ranks unequal numbers of passes.
UPDATES = [
    NETWORK_CRITIC,
    "prm.name=none",
    "model.micro_batch=1",
    "critic={tuning: full, grad_clip: 0.5}",
    "actor.grad_clip=0.5",
]
SHORT = [*QUICK, "tasks.max_steps=3", "algorithm.candidates=4", "algorithm.replay=2"]
RUNS = {
    "ssma": [
        *SHORT,
        "eval={episodes: 3, tests: end, best_of: 2}",
        "audit={screens: 1, rollouts: 1}",
        "split={regimes: instance, train: 2, test: 1}",
        "curriculum.sampler=frontier",
        "prm={name: mix, parts: [online, learned]}",
    ],
    "planner": [
        *QUICK,
        *("model.name=tiny-planner", "model.threads=1", "format.name=compact-planner", "collection.max_tokens=16"),
        "grounder={name: local, args: {model: tiny-phone, format: compact, prefill: '{target} tap', max_tokens: 3}}",
        *("algorithm={name: gigppo, group: 2}", "tasks.max_steps=3", "budget.iterations=1"),
    ],
    "one-device": [
        *QUICK,
        "tasks.max_steps=3",
        "algorithm.name=ppo",
        "budget.iterations=1",
        "device.count=1",
        "collection.mode=async",
        "collection.staleness=0",
    ],
    "reviews": [
        *SHORT,
        *(f"device.name={meter.__file__}:Meter", "tasks.train=count", f"prm.name={meter.__file__}:counted"),
        "budget.iterations=1",
    ],
    "sft": [*QUICK, "tasks.max_steps=2", "budget.iterations=1", "prm.name=none", "algorithm.name=sft"],
    "prm": [*QUICK, "tasks.max_steps=2", "budget.iterations=1", "prm.name=none", "algorithm.name=prm"],
}


def groups():
    """One long screen and six short ones, so that an even share of tokens is an uneven share of screens."""
    lengths = [150, 1, 2, 3, 4, 5, 6]
    return [
        Group(phone_state(seed=row), tuple(Candidate("", Back(), (20 + row + n,) * (size + n)) for n in range(2)))
        for row, size in enumerate(lengths)
    ]


def update(agent, recipe, screens):
    advantages = torch.randn(len(screens), 2, generator=torch.Generator().manual_seed(0))
    metrics = update_actor(
        agent, FrozenRoles(agent.snapshot() if recipe.actor.kl else None), screens, advantages, recipe, seed=0
    )
    items = [CriticItem(group, [0.0, 1.0], [0.0, 0.0]) for group in screens]
    return metrics | agent.learners["critic"].fit(items, partial(critic_loss, agent.scorers["critic"], 9), seed=0)


def updates(folder, overrides, ranks=ALONE, start=None):
    """Seven screens and then one, which leaves a rank with nothing. From a checkpoint, only the one."""
    recipe = load_recipe(LIGHT, [*UPDATES, *overrides])
    agent, screens, metrics = build_agent(recipe, "tiny-phone", ranks=ranks), groups(), []
    if start:
        resume(start, agent.learners)
    else:
        metrics.append(update(agent, recipe, screens))
        save_checkpoint(folder, Progress(1), agent.learners, 9, ranks)
    critic, broken = agent.learners["critic"], [CriticItem(screens[1], [math.nan, 1.0], [0.0, 0.0])]
    critic.fit(
        [*broken, CriticItem(screens[2], [0.0, 1.0], [0.0, 0.0])], partial(critic_loss, agent.scorers["critic"], 9), 0
    )
    metrics.append(update(agent, recipe, screens[3:4]))
    save_checkpoint(folder, Progress(2), agent.learners, 9, ranks)
    return {
        "metrics": metrics,
        "q": torch.cat(agent.score("critic", screens)),
        "shards": [len(own) for batch in (screens, screens[3:4]) for own in agent.sharing.passes(batch, 1)],
        "held": sum(weight.numel() for weight in critic.weights.values()),
    }


def offline(folder, *overrides):
    labels = f"algorithm.data={folder / 'labels'}"
    return load_recipe(
        "phone-prm", [labels, "budget.iterations=1", "critic.lr_warmup=0", "algorithm.fresh=false", *overrides]
    )


def stages(*overrides):
    small = [
        "continual.order=shop,chat",
        "budget.iterations=1",
        "data.episodes=2",
        "eval.episodes=2",
        "model.name=tiny-phone",
    ]
    return load_recipe("phone-continual", [*small, "algorithm={steps: 6, group: 2}", "actor.tuning=lora", *overrides])


def failure(ranks):
    def work():
        if ranks.rank == 1:
            raise InputError("only here")

    try:
        ranks.each(work)
    except InputError as error:
        return str(error)


def main(folder):
    torch.set_num_threads(1)
    with join_ranks(load_recipe(LIGHT), folder) as ranks:
        results = {"failure": failure(ranks)}
        for name, overrides in SETUPS.items():
            results[name] = updates(folder / name, overrides, ranks)
            results[f"cgl-{name}"] = guided_update(overrides, ranks, folder / f"cgl-{name}")
        for stage in (1, 3):
            zero, start = f"cluster.zero={stage}", folder / "alone" / "000001"
            results[f"resumed{stage}"] = updates(folder / f"resumed{stage}", [zero], ranks, start)
            results[f"bf16-{stage}"] = updates(folder / f"bf16-{stage}", [zero, "model.dtype=bfloat16"], ranks, start)
        for name, overrides in RUNS.items():
            train_on(ranks, load_recipe(LIGHT, [*overrides, "cluster.zero=3"]), Run(folder / name), lambda: False)
        train_on(ranks, offline(folder, "cluster.zero=3"), Run(folder / "offline"), lambda: False)
        results["stages"] = train_on(ranks, stages("cluster.zero=3"), Run(folder / "stages"), lambda: False)
        if ranks.is_main:
            torch.save(results, folder / "results.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
