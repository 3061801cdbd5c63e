"""Draws a run's split, unless it has saved one. Only a device can tell what a task says, so each costs a reset."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, count, islice, zip_longest
from pathlib import Path

from coach.config.schema import Recipe
from coach.config.tasks import SplitConfig
from coach.distributed.ranks import Ranks
from coach.tasks.holding import NEW_APP, Holding, hold_out
from coach.tasks.selecting import FIRST_SEED, SEEDS
from coach.tasks.split import Instance, Split, read_split, write_split
from coach.tasks.taskset import TaskSet
from rollout.devices.android.androidworld import suite_seed
from rollout.errors import InputError
from rollout.seeds import derive_seed
from rollout.types import Task, Template

log = logging.getLogger(__name__)

Ask = Callable[[Sequence[Task]], list[str]]  # each task's instruction
Drawn = dict[str, list[Instance]]  # by template
Seeds = dict[str, Iterator[int]]

ROUNDS = 8  # of drawing again for instances that were turned down
SAMPLE = 12  # instances from which to learn what a template can say


def draw_split(options: SplitConfig, holding: Holding, ask: Ask) -> Split:
    ask = _remembering(ask)
    train, tests = (_shots_first if options.adapt else _tests_first)(options, holding, ask)
    barred = {instance.says for own in tests.values() for instance in own}
    trained = [template for template in holding.train if train.get(template.name)]
    checks = _draw(_seeds(options, trained, "validation"), options.validation, ask, lambda i: i.says not in barred)
    by_regime = {r: _in_turns({t.name: tests.get(t.name, []) for t in own}) for r, own in holding.tests.items()}
    if options.adapt and not by_regime[NEW_APP] and options.shots > 1:
        raise InputError(
            f"split.shots: {options.shots} instances take every instruction of {options.adapt}, so none is left to "
            "test on. Lower it, which is -k in coach.adapt."
        )
    if not trained or not all(by_regime.values()):
        key = "split.adapt" if options.adapt else "split.regimes"
        raise InputError(f"{key}: every instance of a template says the same, so none is unseen. Use other templates.")
    untested = [template.name for template in holding.tested if not tests.get(template.name)]
    split = Split(train=_in_turns(train), validation=_in_turns(checks), tests=by_regime, untested=untested)
    split.check("split")
    return split


def _tests_first(options: SplitConfig, holding: Holding, ask: Ask) -> tuple[Drawn, Drawn]:
    """Instructions are held out. Training then takes only instances that say something else."""
    shared, wanted = [t for t in holding.tested if t in holding.train], len(options.test_seeds) or options.test
    sample = _draw(_seeds(options, shared, "train"), max(options.train, SAMPLE), ask)
    first = _draw(_seeds(options, shared, "test"), wanted, ask)
    held = {name: _texts_to_hold(options, first[name], sample[name]) for name in sample}
    seeds = _seeds(options, [template for template in holding.tested if held.get(template.name, True)], "test")
    tests = _draw(seeds, wanted, ask, lambda i: i.says in held.get(i.template, [i.says]))
    # Where two templates say the same, holding one of them out is a mistake, which the split's check refuses.
    barred = {instance.says for name in held for instance in tests.get(name, ())}
    return _draw(_seeds(options, holding.train, "train"), options.train, ask, lambda i: i.says not in barred), tests


def _shots_first(options: SplitConfig, holding: Holding, ask: Ask) -> tuple[Drawn, Drawn]:
    """The few instances to train on come first. The test then takes only instances that say something else."""
    drawn = _draw(_seeds(options, holding.train, "train"), math.ceil(options.shots / len(holding.train)), ask)
    shots = _in_turns(drawn)[: options.shots]
    seen, wanted = {instance.says for instance in shots}, len(options.test_seeds) or options.test
    tests = _draw(_seeds(options, holding.tested, "test"), wanted, ask, lambda i: i.says not in seen)
    return {name: [instance for instance in own if instance in shots] for name, own in drawn.items()}, tests


def _texts_to_hold(options: SplitConfig, tests: Sequence[Instance], others: Sequence[Instance]) -> list[str]:
    """Some templates have few things to say, and training must keep most of them."""
    wanted = list(dict.fromkeys(instance.says for instance in tests))
    known = len({instance.says for instance in (*tests, *others)})
    room = known if options.test_seeds or known == len(tests) + len(others) else max(1, int(options.share * known))
    return wanted[: min(room, known - 1)]


def _seeds(options: SplitConfig, templates: Sequence[Template], part: str) -> Seeds:
    def stream(template: Template) -> Iterator[int]:
        suites = [suite_seed(suite, template.name, 0) for suite in options.test_seeds]
        if part == "test" and suites:
            return iter(suites)
        start = FIRST_SEED[part]
        room = SEEDS - start if part == "train" else FIRST_SEED["test"]
        drawn = (start + derive_seed(options.seed, template.name, part, index) % room for index in count())
        ours = (seed for seed in drawn if seed not in (*suites, *template.test_seeds))
        return chain(template.test_seeds if part == "test" else (), ours)

    return {template.name: stream(template) for template in templates}


def _draw(seeds: Seeds, wanted: int, ask: Ask, fits: Callable[[Instance], bool] = lambda _: True) -> Drawn:
    """Up to `wanted` instances of each template."""
    drawn: Drawn = {name: [] for name in seeds}
    for attempt in range(ROUNDS):
        tasks = [
            Task(name, seed)
            for name, own in drawn.items()
            for seed in islice(seeds[name], (wanted - len(own)) * (1 + attempt))
        ]
        for task, instruction in zip(tasks, ask(tasks), strict=True):
            instance, own = Instance(**vars(task), instruction=instruction), drawn[task.template]
            if len(own) < wanted and instance not in own and fits(instance):
                own.append(instance)
    return drawn


def _in_turns(drawn: Mapping[str, Sequence[Instance]]) -> list[Instance]:
    """So that any first part has its share of every template."""
    return [instance for turn in zip_longest(*drawn.values()) for instance in turn if instance]


def _remembering(ask: Ask) -> Ask:
    known: dict[Task, str] = {}

    def remembered(tasks: Sequence[Task]) -> list[str]:
        if new := [task for task in dict.fromkeys(tasks) if task not in known]:
            known.update(zip(new, ask(new), strict=True))
        return [known[task] for task in tasks]

    return remembered


def open_tasks(recipe: Recipe, templates: Sequence[Template], ask: Ask, file: Path, ranks: Ranks) -> TaskSet:
    if not recipe.split.used:
        return TaskSet(recipe.tasks, templates)
    if not ranks.once(file.exists):
        log.info("Drawing the split, at one reset for each instance.")
        drawn = draw_split(recipe.split, hold_out(recipe.split, recipe.tasks.train, templates), ask)
        ranks.once(partial(write_split, drawn, file))
        log.info(describe_split(drawn))
    return TaskSet(recipe.tasks, templates, ranks.once(partial(read_split, file)))


def describe_split(split: Split) -> str:
    parts = {"training": split.train} | {f"the {regime} test": own for regime, own in split.tests.items()}
    sizes = [
        f"{name} has {len(own)} of {len({i.template for i in own})} templates ({len({i.says for i in own})} wordings)"
        for name, own in parts.items()
    ]
    untested = f" These have nothing unseen to say, so they are not tested: {', '.join(split.untested)}."
    return f"Instances: {', '.join(sizes)}.{untested * bool(split.untested)}"
