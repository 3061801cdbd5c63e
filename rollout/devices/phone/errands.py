"""Makes up a task in an app, by walking through it at random."""

from dataclasses import asdict
from functools import reduce
from random import Random

from rollout.actions import Finish
from rollout.devices.phone.apps import APPS
from rollout.devices.phone.judge import side_effects
from rollout.devices.phone.layout import Layout, lay_out
from rollout.devices.phone.solver import next_move
from rollout.devices.phone.system import apply, copy
from rollout.devices.phone.toolkit import Chore, Data, Goal, Question
from rollout.devices.phone.words import WORDS

MAX_ROUTE, MAX_MOVES = 6, 4  # steps of a route, and moves to take one
_SIZE = (300, 700)


def invent_job(state: Data, rng: Random) -> Data:
    """Its instruction is just the words that it gives away: every row and text of its route, and some of the rest."""
    while not (job := _walk(copy(state), rng)):
        pass
    return copy(asdict(job))


def _walk(state: Data, rng: Random) -> Chore | None:
    """None if the walk leads nowhere."""
    app = state["template"].partition(".")[0]
    route = [APPS[app].tabs[0] if rng.random() < 0.4 else rng.choice(APPS[app].tabs)]
    told = route * (rng.random() < 0.4)
    while len(route) <= MAX_ROUTE:
        state["job"] = copy(asdict(Chore("", question=Question({}, (*route,)))))
        for _ in range(MAX_MOVES):
            if isinstance(action := next_move(state, _SIZE).action, Finish):
                break
            apply(state, action, _SIZE)
            if changes := [path.split(".")[1:] for path in side_effects(state)]:
                goals = [Goal((*path,), reduce(dict.get, path, state["apps"][app]), (*route,), app) for path in changes]
                return Chore(" ".join(told), goals)
        else:
            return None
        layout = lay_out(state)
        shown = {row.control.word: row.control.value for row in layout.of_kind("row")}
        if (values := {word: value for word, value in shown.items() if isinstance(value, str)}) and rng.random() < 0.25:
            word = rng.choice(list(values))
            return Chore(" ".join([*told, word]), question=Question({word: values[word]}, (*route,)))
        if not (options := _options(layout, rng)):
            return None
        step, chance = rng.choice(options)
        route, told = [*route, step], told + step.split()[-1:] * (rng.random() < chance)
    return None


def _options(layout: Layout, rng: Random) -> list[tuple[str, float]]:
    """Next steps, each with the chance that the instruction names it. Rows are four times as likely as a button."""
    rows = layout.of_kind("row")
    words = [*(row.control.word for row in rows), *layout.below]
    if any(not field.control.word for field in layout.of_kind("field")):
        return [(f"type {rng.choice(words or WORDS)}", 1)]
    verbs = [verb for verb, does in (("", "tap"), ("hold ", "hold")) if any(getattr(row.control, does) for row in rows)]
    buttons = [each.control.word for each in (*layout.of_kind("button"), *layout.of_kind("corner"))]
    on_rows = [(rng.choice(verbs) + rng.choice(words), 1.0) for _ in range(4 if verbs else 0)]
    return [*on_rows, *((word, 0 if word == "confirm" else 0.6) for word in buttons if word != "cancel")]
