"""Searches for the mildest overrides under which a recipe fits."""

import json
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from pydantic import BaseModel

from coach.config.schema import Recipe
from coach.sizing.levers import Lever, Overrides

Excess = Callable[[Recipe], float]  # bytes too many


def find_fixes(recipe: Recipe, plans: Sequence[Sequence[Lever]], excess: Excess) -> list[Overrides]:
    """One for each plan that has one, unless it only adds to an earlier one. The last plan is the last resort."""
    fixes: list[Overrides] = []
    for plan in plans:
        fix = None if fixes and plan is plans[-1] else _find_fix(recipe, plan, excess)
        if fix and not any(earlier.keys() <= fix.keys() for earlier in fixes):
            fixes.append(fix)
    return fixes


def _find_fix(recipe: Recipe, levers: Sequence[Lever], excess: Excess) -> Overrides | None:
    """Pulls every lever as far as helps, and then lets each go as far as it can, the last and costliest first."""
    chosen: list[Overrides] = [{} for _ in levers]

    def excess_with(index: int, position: Overrides) -> float:
        return excess(overridden(recipe, _joined([*chosen[:index], position, *chosen[index + 1 :]])))

    for index in [*range(len(levers))] * 2:  # twice, since one may help only after another: GPUs, then ZeRO
        chosen[index] = min([*reversed(levers[index]), {}], key=lambda position: excess_with(index, position))
    if excess(overridden(recipe, _joined(chosen))):
        return None
    for index in reversed(range(len(levers))):
        chosen[index] = next(position for position in [{}, *levers[index]] if not excess_with(index, position))
    return {key: value for key, value in _joined(chosen).items() if overridden(recipe, {key: value}) != recipe}


def overridden(recipe: Recipe, overrides: Overrides) -> Recipe:
    return reduce(lambda changed, key: _replaced(changed, key.split("."), overrides[key]), overrides, recipe)


def as_arguments(overrides: Overrides) -> str:
    """As they are typed after the recipe's name."""
    return " ".join(f"{key}={_typed(value)}" for key, value in overrides.items())


def _typed(value: Any) -> str:
    if isinstance(value, list):
        return f"'{json.dumps(value, separators=(',', ':'))}'"  # a shell would take the brackets for a pattern
    return value if isinstance(value, str) else json.dumps(value)


def _joined(positions: Sequence[Overrides]) -> Overrides:
    return {key: value for position in positions for key, value in position.items()}


def _replaced(node: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    if isinstance(node, BaseModel):
        return node.model_copy(update={path[0]: _replaced(getattr(node, path[0]), path[1:], value)})
    return node | {path[0]: value}
