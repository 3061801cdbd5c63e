"""One episode on a typed instruction."""

import asyncio
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from coach.agent.acting import LoadedPolicy
from coach.collection.asking import pool_vocabulary
from coach.collection.devices import format_needs_elements, open_pool
from coach.collection.judging import open_judge, open_user, try_judge
from coach.commands.evaluate import open_target
from coach.config.schema import Recipe
from coach.distributed.stopping import stop_requests
from coach.evaluation.policy import evaluation_actor
from coach.storage.origins import Origin
from coach.storage.played import add_episode, open_for_episodes
from coach.storage.runs import Run
from coach.tasks.selecting import select_templates
from rollout.devices.base import FREE_PLAY
from rollout.errors import DeviceFault, InputError, suggest
from rollout.marks import describe_action
from rollout.pool import Actor, Job, Turn
from rollout.pool.play import Choice, play
from rollout.types import Episode, Outcome, Task, Template

log = logging.getLogger(__name__)


def play_once(origin: Origin, instruction: str, task: str | None, seed: int, out: Run) -> Episode:
    """A fault is not tried again: on someone's own phone, half of the task may be done."""
    recipe, (grader, key) = origin.recipe, origin.recipe.grading
    open_for_episodes(out)
    try_judge(grader, key, ())
    review, user = (
        open_judge(grader, key),
        _ask_the_terminal if sys.stdin and sys.stdin.isatty() else open_user(recipe.user),
    )
    one = recipe.device.model_copy(update={"count": 1})
    with open_pool(one, elements=format_needs_elements(recipe)) as pool, open_target(origin) as target:
        template = _starting_template(recipe, pool.templates, task)
        actor = evaluation_actor(target.agent(partial(pool_vocabulary, pool)), recipe.eval)
        steps = recipe.tasks.max_steps or template.max_steps
        job = Job(Task(template.name, seed), steps, actor, recipe.seed, instruction=instruction)
        with stop_requests() as stops:
            (episode,) = pool.on_each(lambda handle: play(handle, job, partial(_choose, actor, stops), user)).values()
    if grader.name == "llm" and episode.end != "faulted":
        (episode,) = review([replace(episode, outcome=episode.outcome or Outcome(0))])
    elif not template.checked:
        episode = replace(episode, outcome=None)
    add_episode(out, episode)
    return episode


def load_for_acting(origin: Origin) -> LoadedPolicy:
    recipe = origin.recipe
    return LoadedPolicy(load_actor(origin), format_needs_elements(recipe), recipe.seed)


def load_actor(origin: Origin) -> Actor:
    """With no device at hand. The weights are in memory once it returns."""
    with open_target(origin) as target:
        return evaluation_actor(target.agent(tuple), origin.recipe.eval)


def _starting_template(recipe: Recipe, templates: Sequence[Template], wanted: str | None) -> Template:
    """The one that is named, or else the device as it is, or else the recipe's first that the device has."""
    by_name = {template.name.lower(): template for template in templates}
    if wanted and wanted.lower() not in by_name:
        raise InputError(f'--task: the device has no template "{wanted}". {suggest(wanted, by_name)}')
    if named := by_name.get((wanted or FREE_PLAY).lower()):
        return named
    with suppress(InputError):
        return by_name[select_templates("", (recipe.tasks.eval or recipe.tasks.train)[:1], templates)[0].lower()]
    return templates[0]


async def _choose(actor: Actor, stops: Sequence[int], turn: Turn) -> Choice:
    (candidates,) = await asyncio.to_thread(actor, [turn])
    if stops or isinstance(candidates, DeviceFault):
        raise candidates if isinstance(candidates, DeviceFault) else DeviceFault("it was interrupted")
    action, size = candidates[0].device_action, turn.state.screen.size
    said = describe_action(action, size) if action else f"no action in {candidates[0].text!r:.200}"
    log.info("%3d  %s", len(turn.state.history) + 1, said)
    return candidates, 0.0


def _ask_the_terminal(instruction: str, unsaid: str, question: str) -> str:
    print("Your answer: ", end="", file=sys.stderr, flush=True)  # the step's own line has shown the question
    return sys.stdin.readline()
