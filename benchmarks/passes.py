"""How many times a default iteration does the language model's arithmetic on a prompt, and what that is for a 7B model.

androidworld.yaml's own update runs, with a learned PRM added, on a narrow model of the real depth. Prompts and
replies have their real lengths. Every matrix product and attention is counted as torch dispatches it, and the replies'
tokens are left out. The two kinds are then weighed as in Qwen2.5-VL-7B.
"""

import argparse
import math
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from report import report
from torch.utils._python_dispatch import TorchDispatchMode

from coach.agent.rewards import build_rewards
from coach.algorithms.base import build_algorithm
from coach.distributed.sharing import SharedRewards
from coach.gpu_check.iteration import made_valid
from coach.gpu_check.random_models import SCREEN, random_agent, write_model
from coach.gpu_check.random_models import ModelSize as Size
from coach.recipe.loading import load_recipe
from prm.learned import LearnedPRM
from rollout import Back, Candidate, Episode, Outcome, Screen, State, Step, Task
from rollout.model import products
from rollout.model.packing import prompt_inputs
from rollout.model.scorer import Scorer
from rollout.types import Group

NARROW = Size(heads=7, key_heads=1, head=16, mlp=112, vocabulary=1024, vision_layers=1, vision_heads=1, vision_head=8)
REPLY, HISTORY = 100, 10  # tokens, and the steps before a screen: the middle of a 20-step episode
SETTINGS = (
    "model={device: cpu, threads: 1, gradient_checkpointing: true}",  # which is the default on a GPU
    f"collection.max_tokens={REPLY}",
    "actor={rank: 1, batch: 2}",  # an adapter's share of a layer is about that of rank 16 at 7B
    "prm={name: mix, parts: [online, learned]}",
    "algorithm.rounds=1",  # a screen that is replayed costs as much again
)
BACKWARD_ATTENTION = 2.5  # of a forward pass: the kernel works the scores out again


class Count(TorchDispatchMode):
    """Attention is counted and not done, since at these lengths a CPU would take hours."""

    def __init__(self, prompt: int, flops: Counter[str]) -> None:
        super().__init__()
        self.prompt, self.flops = prompt - 2, flops  # its last tokens may go with the replies

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if name in ("mm", "addmm", "addmm_", "linear"):
            left, right = (args[0], args[1].T) if name == "linear" else args[-2:]
            sizes = (left.numel() // left.shape[-1], *right.shape)
            self.flops["products"] += 2 * math.prod(sizes) * (max(sizes) // self.prompt * self.prompt) // max(sizes)
        elif "scaled_dot_product" in name:
            backward = name.endswith("backward")
            query, key, value = args[backward : backward + 3]
            if query.shape[2] >= self.prompt:
                self.flops["attention"] += query.numel() * self.prompt * 2 * (BACKWARD_ATTENTION if backward else 1)
            if key.shape[2] >= self.prompt:
                if backward:
                    return tuple(map(torch.zeros_like, (query, key, value)))
                output = torch.zeros_like(query)
                return output if name == "scaled_dot_product_attention" else (output, query.new_zeros(query.shape[:3]))
        return func(*args, **kwargs or {})


def late_states(count: int) -> list[State]:
    """Their prompts differ, and have one length."""
    screen, earlier = Screen.of(Image.new("RGB", SCREEN)), Candidate("a " * REPLY, Back())
    return [State(f"a {row}", screen, (earlier,) * HISTORY, (screen,) * HISTORY) for row in range(count)]


def attention_share(prompt: int, size: Size) -> float:
    """Of one pass over a prompt."""
    hidden = size.heads * size.head
    weights = hidden * (2 * hidden + 2 * size.key_heads * size.head + 3 * size.mlp)
    return prompt * hidden / (prompt * hidden + weights)


def count(overrides: list[str]) -> dict[str, Any]:
    recipe, states = load_recipe("androidworld", [*SETTINGS, *overrides]), late_states(4)
    with tempfile.TemporaryDirectory() as name:
        write_model(Path(name), replace(NARROW, vision_mlp=8), recipe)
        agent = random_agent(recipe.model_copy(update={"prm": type(recipe.prm)(name="online")}), Path(name))
    backbone, flops = agent.backbone, {part: Counter[str]() for part in ("one", "sampling", "update")}
    backbone.stop_tokens, backbone.prefixes.cache = {-1}, type(backbone.prefixes.cache)(0)  # none holds a 7B's prompt
    (prompt,) = backbone.prompts(states[:1])  # which also takes the screenshot through the vision tower
    length = len(prompt.ids)

    class CountedPRM(LearnedPRM):
        def score_batch(self, groups: Any) -> list[list[float]]:
            with Count(length, flops["update"]):  # it has a thread of its own
                return super().score_batch(groups)

    prm = CountedPRM(Scorer(backbone, "prm", "lora", 1, reply_only=recipe.scorers_reply_only).requires_grad_(False))
    rewards = SharedRewards(build_rewards(recipe, [], prm, agent.probes), agent.sharing, agent.stopwatch)
    reader = agent.probes.reader
    algorithm = build_algorithm(recipe, agent, reader.reference, rewards)
    with Count(length, flops["one"]), torch.no_grad():
        algorithm.reference.network(prompt_inputs([prompt]))
    with Count(length, flops["sampling"]):
        drawn = agent.policy.sample(states, recipe.algorithm.candidates, range(len(states)))
    groups = map(Group, states, drawn)
    steps = [Step(each.state, tuple(map(made_valid, each.candidates, range(len(each.candidates))))) for each in groups]
    episodes = [Episode(Task("", row), tuple(steps[row::2]), "finished", Outcome(row)) for row in range(2)]
    with Count(length, Counter()):  # once in a run
        reader.use_scale(reader.measure_scale(steps))
    with Count(length, flops["update"]):
        metrics = algorithm.update(episodes, 1).metrics
    tally = rewards.end_iteration()
    assert tally.sent == 2 * sum(len(step.candidates) for step in steps) and not tally.unscored, tally
    assert metrics["actor/grad_norm"] > 0 and {"critic/trust", "actor/kl"} <= set(metrics), metrics

    one, share = flops.pop("one"), attention_share(length, Size())
    weights = {"attention": share, "products": 1 - share}
    parts = {
        part: sum(weight * own[kind] / one[kind] for kind, weight in weights.items()) / len(states)
        for part, own in flops.items()
    }
    return {"prompt_passes_per_screen": round(sum(parts.values()), 2), "prompt_tokens": length} | {
        part: round(passes, 2) for part, passes in parts.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="of the recipe, such as actor.epochs=2")
    parser.add_argument("--save", action="store_true", help="write results/passes.json")
    arguments, products.HAS_ONEDNN = parser.parse_args(), False  # so that every product has one of torch's own names
    reply_only = count([*arguments.overrides, "actor.reply_only=true"])
    report("passes", count(arguments.overrides) | {"reply_only_actor": reply_only}, arguments.save)


if __name__ == "__main__":
    main()
