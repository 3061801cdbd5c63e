"""Times a whole SSMA iteration of recipes/androidworld.yaml on random weights, and measures its memory."""

import gc
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from coach.agent.agent import Agent
from coach.agent.rewards import build_rewards
from coach.algorithms.base import build_algorithm
from coach.config.schema import Recipe
from coach.distributed.sharing import SharedRewards
from coach.gpu_check.flops import screen_flops
from coach.gpu_check.random_models import ModelSize, random_agent, write_model, write_prm
from coach.recipe.loading import load_recipe
from coach.sizing.memory import estimate_memory
from coach.sizing.shape import Shape, read_shape
from coach.sizing.weights import count_ranks
from coach.sizing.workload import INSTRUCTION_TOKENS, largest_workload, training_steps
from coach.timing import Stopwatch
from prm.learned import LearnedPRM
from rollout import Candidate, Episode, InputError, Outcome, Screen, State, Step, Tap, Task
from rollout.formats.frames import Size
from rollout.types import steps_of

MIB = 2**20

SETTINGS = (
    "model.dtype=bfloat16",
    "model.gradient_checkpointing=true",
    "collection={mode: lockstep, episodes: 2, max_tokens: 128}",
    "tasks.max_steps=6",  # the last two steps show five screenshots
    "algorithm.rounds=1",
    "prm.name=learned",
    "budget.iterations=2",  # the first warms up, on one step of each episode
    "eval.episodes=0",
)
ON_CPU = (
    *("model.device=cpu", "model.threads=1", "model.max_pixels=50176"),
    *("collection.max_tokens=6", "tasks.max_steps=2", "budget.iterations=1"),
)


class DeviceStopwatch(Stopwatch):
    """Waits for the GPU, or a phase's kernels would be charged to the next."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.wait: Callable[[], None] = torch.cuda.synchronize if device == "cuda" else lambda: None

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self.wait()
        with super().phase(name):
            yield
            self.wait()


def timed_recipe(overrides: Sequence[str]) -> Recipe:
    recipe = load_recipe("androidworld", [*SETTINGS, *overrides])
    if recipe.model.device == "auto" or recipe.sglang.used or recipe.cluster.zero or count_ranks(recipe) > 1:
        raise InputError("this runs one process on one named device. Remove model.device=auto, sglang.* and cluster.*.")
    if not (recipe.needs.probes and recipe.uses_learned_prm and recipe.budget.iterations):
        raise InputError("the overrides leave no iteration of default SSMA with a learned PRM. Remove them.")
    return recipe


def measure_iteration(size: ModelSize, recipe: Recipe, screen: Size) -> dict[str, Any]:
    """The last iteration's figures. If memory runs out, only the estimate, with `fits` false."""
    on_gpu = recipe.model.device == "cuda"
    with tempfile.TemporaryDirectory() as name:
        write_model(folder := Path(name), size, recipe)
        write_prm(folder, recipe)
        shape = read_shape(name)
        estimate = estimate_memory(recipe, shape, largest_workload(recipe, shape, screen), on_gpu)
        estimated = {"tensors": round(estimate.tensors / MIB), "all": round(estimate.peak / MIB)}
        figures: dict[str, Any] = {"layers": size.layers, "weights": shape.weights, "estimated_mib": estimated}
        try:
            result, peak = _with_peak(lambda: _iterate(recipe, folder, shape, screen), on_gpu)
        except torch.OutOfMemoryError:
            return figures | {"fits": False}
    seconds = result["seconds"]
    updating = sum(each for name, each in seconds.items() if name not in ("vision", "sampling"))
    return (figures | result) | {
        "fits": True,
        "seconds": {name: round(each, 2) for name, each in (seconds | {"all": sum(seconds.values())}).items()},
        "peak_mib": {kind: round(count / MIB) for kind, count in peak.items()},
        "estimate_error": round(estimate.tensors / peak["tensors"] - 1, 3),
        "update_tflops": {kind: round(count / updating / 1e12, 4) for kind, count in result["update_flops"].items()},
    }


def _iterate(recipe: Recipe, folder: Path, shape: Shape, screen: Size) -> dict[str, Any]:
    agent, watch = random_agent(recipe, folder), DeviceStopwatch(recipe.model.device)
    backbone, last = agent.backbone, recipe.budget.iterations
    agent.stopwatch, backbone.stop_tokens = watch, {-1}
    local = build_rewards(recipe, [], LearnedPRM(agent.scorers["prm"]))
    assert local and agent.probes
    rewards = SharedRewards(local, agent.sharing, watch)
    algorithm = build_algorithm(recipe, agent, agent.probes.reader.reference, rewards)
    for iteration in range(1, last + 1):
        episodes = _play(agent, recipe, screen, iteration, training_steps(recipe) if iteration == last else 1)
        with watch.phase("update"):
            metrics = algorithm.update(episodes, iteration).metrics
        scored, seconds = rewards.end_iteration().sent, watch.take()
    prompts, flops = [], Counter[str]()
    for step in steps_of(episodes):
        prompts.append(backbone.prompt_length(step.state))
        replies = list(map(len, dict.fromkeys(each.tokens for each in step.candidates)))
        flops += screen_flops(recipe, shape, prompts[-1], replies, backbone.gradient_checkpointing)
    return {
        "screens": len(prompts),
        "prompt_tokens": {"mean": round(sum(prompts) / len(prompts)), "longest": max(prompts)},
        "candidates_scored_by_prm": scored,
        "grad_norm": {role: metrics.get(f"{role}/grad_norm") for role in agent.learners},  # None if not finite
        "seconds": seconds,
        "update_flops": dict(flops),
    }


def _play(agent: Agent, recipe: Recipe, screen: Size, iteration: int, length: int) -> list[Episode]:
    """Every screenshot is new, so the vision cache is cold. Every reply is distinct, valid and of full length."""
    count = recipe.collection.episodes
    played: list[list[Step]] = [[] for _ in range(count)]
    for number in range(length):
        states = []
        for row, steps in enumerate(played):
            seen = "a " * INSTRUCTION_TOKENS, Screen.of(Image.new("RGB", screen, (iteration, row, number)))
            states.append(steps[-1].state.after(steps[-1].chosen, *seen) if steps else State(*seen))
        seeds = [(iteration * length + number) * count + row for row in range(count)]
        with agent.stopwatch.phase("vision"):
            agent.backbone.features([state.screen for state in states])
        with agent.stopwatch.phase("sampling"):
            drawn = agent.policy.sample(states, recipe.needs.candidates, seeds)
        for steps, state, candidates in zip(played, states, drawn, strict=True):
            steps.append(Step(state, tuple(map(made_valid, candidates, range(len(candidates))))))
    return [
        Episode(Task("random", row), tuple(steps), "finished", Outcome(row % 2)) for row, steps in enumerate(played)
    ]


def made_valid(candidate: Candidate, index: int) -> Candidate:
    """Random tokens do not parse, and the PRM is not asked about what does not parse."""
    return replace(candidate, text=str(index) + " a" * (len(candidate.tokens) - 1), action=Tap(index, index))


def _with_peak(work: Callable[[], dict[str, Any]], on_gpu: bool) -> tuple[dict[str, Any], dict[str, int]]:
    """The work's result, and the most bytes in use at once."""
    gc.collect()
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        return work(), {"tensors": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        result = work()
    assert profile.profiler and profile.profiler.kineto_results
    changes = [(e.start_ns(), e.nbytes()) for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return result, {"tensors": max(accumulate(size for _, size in sorted(changes)))}
