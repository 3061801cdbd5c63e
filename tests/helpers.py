import json

from coach.launch import train_run
from coach.recipe import load_recipe
from rollout import Screen, State, Task
from rollout.devices.phone import Phone

QUICK = (
    "budget.iterations=2",
    "collection.episodes=4",
    "device.count=4",
    "eval.episodes=0",
    "critic.warmup=0",
    "model.threads=1",
    "tasks.train=[shop.add_to_cart, chat.mute_chat]",
)


def phone_state(template="shop.buy", seed=0, **options):
    first = Phone(**options).reset(Task(template, seed))
    return State(first.instruction, Screen.of(first.screenshot))


def train(out, *overrides, recipe="phone"):
    return train_run(load_recipe(recipe, [*QUICK, *overrides]), out)


def read_metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def gradients(learner):
    return {name: weight.grad.clone() for name, weight in learner.weights.items() if weight.grad is not None}
