import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import torch

from coach.recipe.loading import load_recipe
from coach.training.launch import train_run
from rollout import Candidate, Screen, State, Task
from rollout.devices.phone import Phone
from rollout.pool import Job, Limits, Pool

TESTS = Path(__file__).parent
ROOT = TESTS.parent
LIGHT = str(TESTS / "light-phone.yaml")
QUICK = (
    "budget.iterations=2",
    "collection.episodes=4",
    "device.count=4",
    "eval.episodes=0",
    "model.threads=1",
    "tasks.train=[shop.add_to_cart, chat.mute_chat]",
)
NETWORK_CRITIC = "algorithm.returns=paper"  # the default critic has no weights of its own

assert_close = partial(torch.testing.assert_close, check_device=False)  # for tests that may run on CUDA


def phone_state(template="shop.buy", seed=0, **options):
    first = Phone(**options).reset(Task(template, seed))
    return State(first.instruction, Screen.of(first.screenshot))


def train(out, *overrides, recipe=LIGHT):
    return train_run(load_recipe(recipe, [*QUICK, *overrides]), out)


def read_metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def gradients(learner):
    return {name: weight.grad.clone() for name, weight in learner.weights.items() if weight.grad is not None}


def collect(devices, tasks, actor, max_steps=14, lockstep=True, **limits):
    """Each task's last try."""
    with Pool({f"d{n}": lambda d=device: d for n, device in enumerate(devices)}, Limits(**limits), lockstep) as pool:
        assert not pool.start()
        return [tries[-1] for tries in pool.collect([Job(task, max_steps, actor, 0) for task in tasks])]


def outcome(device, task, *actions):
    device.reset(task)
    for action in actions:
        device.step(action)
    return device.judge()


def solving(turns):
    moves = [turn.ask(lambda phone: phone.lesson().moves[0]) for turn in turns]
    return [(Candidate("right", move.action, (1, 2), (-0.5, -1.5)), Candidate("?", None)) for move in moves]


def benchmark(name, *arguments):
    script = ROOT / "benchmarks" / f"{name}.py"
    printed = subprocess.check_output([sys.executable, script, *map(str, arguments)], text=True, timeout=600)
    return json.loads(printed.splitlines()[-1])


def start_training(run, *overrides):
    command = [sys.executable, "-m", "coach.train", LIGHT, *QUICK, *overrides, "--out", str(run)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def wait_for(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert process is None or process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)
