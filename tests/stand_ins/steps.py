"""A CGL update whose two gradients conflict, for one process or several."""

from functools import partial

import torch
from helpers import phone_state

from coach.agent import build_agent
from coach.algorithms.stepwise import Lesson, Stepwise
from coach.checkpoints import Progress, save_checkpoint
from coach.ranks import ALONE
from coach.recipe import load_recipe
from coach.restating import say
from coach.steps.examples import Example
from coach.updates import prepare_actor
from rollout import Back, Task
from rollout.devices.phone import Phone
from rollout.types import Group

CGL = ["algorithm.name=cgl", "prm.name=none", "model.micro_batch=1", "actor={tuning: lora, epochs: 1, kl: 0.01}"]


def examples(agent):
    """The first two go back, which the policy never does. The others are right, as it mostly is."""
    steps, phone = [], Phone()
    for seed in range(5):
        state, _ = phone_state(seed=seed), phone.reset(Task("shop.buy", seed))
        (move,) = phone.lesson().moves
        thought, action = ("", Back()) if seed < 2 else (move.thought, move.action)
        steps.append(Example(state, action, move.box, say(action, thought, state, agent.backbone)))
    return steps


def lessons(agent, recipe):
    """The reply that is imitated has the lower advantage. Only one step is guided, so a rank is left with none."""
    steps = examples(agent)
    groups = [Group(step.state, (step.reply, say(Back(), "cart", step.state, agent.backbone))) for step in steps]
    advantages = torch.tensor([[-1.0, 0.2]] * len(steps))
    items = prepare_actor(agent, agent.snapshot(), groups, advantages, recipe)
    return [Lesson(step, item, row == 0) for row, (step, item) in enumerate(zip(steps, items, strict=True))]


def guided_update(overrides, ranks=ALONE, folder=None, sampled=False):
    recipe = load_recipe("phone", [*CGL, *overrides])
    agent = build_agent(recipe, "tiny-phone", ranks=ranks)
    algorithm = Stepwise(recipe, recipe.algorithm, agent)
    if sampled:
        return algorithm.update(examples(agent), 1)
    for _ in range(2):  # the second shows that the first left nothing behind
        metrics = algorithm.learner.fit_with(lessons(agent, recipe), partial(algorithm._guide, recipe.algorithm), 0)
    save_checkpoint(folder, Progress(1), agent.learners, 9, ranks)
    return metrics
