"""How much of a run's gain carries over to another device."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from coach.checks.precheck import precheck
from coach.config.schema import Recipe
from coach.evaluation.reporting import describe_trained_on
from coach.evaluation.tallies import Report
from coach.recipe.loading import load_recipe
from coach.recipe.settings import layer_of, read_override
from coach.recipe.unused import refuse_unused
from coach.storage.inputs import check_weights
from coach.storage.origins import ELSEWHERE, device_of
from coach.storage.runs import Run, require_checkpoint
from coach.tables import table
from rollout.errors import DeviceFault, InputError

PLACES = {"own": "the run's own device", "other": "the other device"}
DRAWS = 200_000

log = logging.getLogger(__name__)


def measure_transfer(path: Path, to: str | None, overrides: Sequence[str]) -> Report:
    """Tests the run's start and its last checkpoint, on its own device and on the other."""
    run, checkpoint = require_checkpoint(path)
    recipes = _recipes(run, to, overrides)
    precheck(recipes["other"])
    from coach.agent.building import build_agent  # torch, now that the recipes are right
    from coach.commands.evaluate import Target, evaluate_on_devices
    from coach.storage.checkpoints import load_weights

    agent, tests = build_agent(recipes["own"], run.model(recipes["own"])), dict[tuple[str, str], Report]()
    check_weights(run, recipes["own"])
    with tempfile.TemporaryDirectory() as folder:
        scratch = Run(Path(folder))
        for when in ("before", "after"):
            if when == "after":
                load_weights(checkpoint, agent.learners, agent.probes)
            for place, recipe in reversed(recipes.items()):  # the other device is the likelier to fail
                log.info("Testing %s training, on %s.", when, PLACES[place])
                split_file = (run if recipe.split.used and run.split_file.exists() else scratch).split_file
                target = Target(recipe, scratch, split_file, agent, checkpoint, trained_yet=when == "after")
                tests[place, when] = evaluate_on_devices(target, "test")[1]
                if not tests[place, when]["episodes"]:
                    raise DeviceFault(f"every episode on {PLACES[place]} faulted. Repair it")
    own, other = ([tests[place, when] for when in ("before", "after")] for place in recipes)
    return {
        "checkpoint": str(checkpoint),
        **transferred_gain(own, other),
        "same_templates": own[0]["templates"].keys() == other[0]["templates"].keys(),
        "tests": {place: {when: tests[place, when] for when in ("before", "after")} for place in recipes},
    }


def transferred_gain(own: Sequence[Report], other: Sequence[Report]) -> Report:
    """Each is the test before and after. A share of a gain that may be none would mean nothing, and is None."""
    random = np.random.default_rng(0)

    def draw(test: Report) -> np.ndarray:
        """Any share of the faulted episodes might have been solved."""
        rate, count = test["success"], test["episodes"] + test.get("faults", 0)
        if test.get("faults"):
            rate = random.uniform(rate, test["best_case"], DRAWS)
        return random.beta(rate * count + 0.5, (1 - rate) * count + 0.5, DRAWS)

    def gain(before: Report, after: Report) -> tuple[float, np.ndarray]:
        return after["success"] - before["success"], -draw(before) + draw(after)

    def figure(value: float, draws: np.ndarray) -> Report:
        return {"value": value, "interval": np.quantile(draws, [0.025, 0.975]).tolist()}

    (here, here_draws), (there, there_draws) = gain(*own), gain(*other)
    gains = {"own": figure(here, here_draws), "other": figure(there, there_draws)}
    clear = gains["own"]["interval"][0] > 0
    return {"gains": gains, "carried_over": figure(there / here, there_draws / here_draws) if clear else None}


def describe_transfer(report: Report) -> Iterator[str]:
    rows = [["Device", "Episodes", "Faults", "Before", "After", "Gain", "95%"]]
    for place, tests in report["tests"].items():
        gain, (before, after) = report["gains"][place], tests.values()
        counts = [str(after["episodes"] + after["faults"]), str(before["faults"] + after["faults"])]
        points = [f"{100 * gain['value']:+.1f}", " to ".join(f"{100 * end:+.0f}" for end in gain["interval"])]
        successes = [f"{test['success']:.1%}" for test in (before, after)]
        rows.append([f"{after['device']['name']} ({place})", *counts, *successes, *points])
    yield from table(rows)
    if share := report["carried_over"]:
        yield "{:.0%} of the gain carried over (95% interval {:.0%} to {:.0%}).".format(
            share["value"], *share["interval"]
        )
    else:
        yield "The run shows no clear gain on its own device, so there is none to carry over."
    yield from describe_trained_on(report["tests"]["own"]["after"])
    if not report["same_templates"]:
        yield "The two devices were tested on different templates, so that difference is in the figures too."


def _recipes(run: Run, to: str | None, overrides: Sequence[str]) -> dict[str, Recipe]:
    typed = [setting for text in overrides for setting in read_override(text)]
    if fixed := [setting for setting in typed if setting.key in (("model",), ("model", "name"))]:
        raise InputError(f"{fixed[0].place}: a run's weights fit only its own model. Remove it.")
    own = load_recipe(run.recipe_file, [[setting for setting in typed if setting.key[0] not in ELSEWHERE]])
    refuse_unused(load_recipe(run.recipe_file), own, "transfer")
    if own.on_steps or "actor" not in own.needs.trains:
        raise InputError(f"{run.folder}: {own.algorithm.name} trains no policy on a device. Name a run that does.")
    if not own.eval.episodes:
        raise InputError("eval.episodes: is 0, so there is nothing to measure. Add eval.episodes=200.")
    layers = list(device_of(to)) if to else []
    if any(setting.key[0] == "tasks" for setting in typed):
        layers.append(layer_of({"split": None}, "--to"))  # it lists the run's own device's instances
    other = load_recipe(run.recipe_file, [*layers, typed])
    if other.device == own.device:
        raise InputError(
            "The other device is the run's own. Name it with --to RECIPE, or with keys such as device.args."
        )
    return {"own": own, "other": other}
