"""The iteration that `python -m coach.check_gpu` times, under any overrides, and the memory estimate's error."""

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1]))  # a rented GPU machine may have only the checkout

from report import report

from coach.gpu_check.flops import attention_flops, layer_flops
from coach.gpu_check.iteration import ON_CPU, measure_iteration, timed_recipe
from coach.gpu_check.random_models import NARROW, QWEN35_4B, SCREEN, model_config
from coach.gpu_check.random_models import ModelSize as Size
from rollout import InputError

__all__ = ["QWEN35_4B", "attention_flops", "layer_flops", "model_config"]  # for the tests

_TWICE = ("budget.iterations=2", "tasks.max_steps=1", "collection.max_tokens=16")  # the optimizer's state comes late
_FULL = ("actor.tuning=full", "model.micro_batch=1")  # so that gradients add up over passes
_PLAIN, _FLOAT32 = "model.gradient_checkpointing=false", "model.dtype=float32"
ACCURACY: dict[str, tuple[Size, tuple[str, ...]]] = {
    "adapters": (replace(NARROW, layers=4), ()),
    "adapters, no checkpointing": (replace(NARROW, layers=4), (_PLAIN,)),
    "full": (replace(NARROW, layers=4), _FULL),
    "float32, 28 layers": (replace(NARROW, layers=28), (_FLOAT32, "collection.episodes=1", "model.micro_batch=1")),
    "float32, full, no checkpointing": (replace(NARROW, layers=4), (_FLOAT32, *_FULL, _PLAIN)),
    "float32, 152,064 words": (replace(NARROW, vocabulary=152064), (_FLOAT32,)),
    "Qwen3.5, float32": (
        Size(4, 1, 1, 256, 576, 9504, 2, 2, 32, 256, hidden=160),
        (_FLOAT32, "model.max_pixels=401408"),
    ),
    "float32, 5 screenshots, long replies": (
        NARROW,
        (
            _FLOAT32,
            "budget.iterations=1",
            "tasks.max_steps=5",
            "collection={episodes: 1, max_tokens: 64}",
            "model.micro_batch=1",
        ),
    ),
}


def measure(size: Size, overrides: Sequence[str]) -> dict[str, Any]:
    return measure_iteration(size, timed_recipe(overrides), SCREEN)


def accuracy(overrides: Sequence[str]) -> dict[str, Any]:
    cases = {}
    for name, (size, own) in ACCURACY.items():
        figures = measure(size, [*ON_CPU, *_TWICE, *own, *overrides])
        cases[name] = {kind: figures[f"{kind}_mib"]["tensors"] for kind in ("peak", "estimated")}
        cases[name]["error"] = figures["estimate_error"]
        print(name, cases[name], file=sys.stderr)
    return {"worst_error": max((case["error"] for case in cases.values()), key=abs), "tensor_mib": cases}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="of the recipe, such as model.micro_batch=1")
    parser.add_argument("--small", action="store_true", help="a model a sixteenth as wide, on the CPU")
    parser.add_argument("--accuracy", action="store_true", help="the memory estimate's error on several such models")
    parser.add_argument("--save", action="store_true", help="write results/gpu.json, gpu-small.json or sizing.json")
    arguments, started = parser.parse_args(), time.perf_counter()
    try:
        if arguments.accuracy:
            name, figures = "sizing", accuracy(arguments.overrides)
        elif arguments.small:
            name, figures = "gpu-small", measure(NARROW, [*ON_CPU, *arguments.overrides])
        else:
            name, figures = "gpu", measure(Size(), arguments.overrides)
    except InputError as error:
        parser.error(str(error))
    report(name, figures | {"wall_seconds": round(time.perf_counter() - started)}, arguments.save)


if __name__ == "__main__":
    main()
