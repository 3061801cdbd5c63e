"""The recipe's `grounder` section."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pydantic import Field

from coach.fields import Section
from rollout.errors import suggest
from rollout.formats import BUILT_IN, PLANNERS
from rollout.formats.steps import TOUCHES, VERBS

if TYPE_CHECKING:
    from coach.schema import Recipe


class Route(Section):
    name: str
    args: dict[str, Any] = Field({})


class Grounder(Section):
    name: str = Field("none", description="What points for a planner: `local`, `endpoint`, a plug-in, or `none`.")
    args: dict[str, Any] = Field({}, description="Passed to it as keywords.")
    routes: dict[str, Route] = Field({}, description="By verb, such as `scroll`: another grounder's `name` and `args`.")

    @property
    def used(self) -> bool:
        return self.name != "none"

    def served(self) -> Iterator[tuple[str, Route, list[str]]]:
        """Each grounder's key in the recipe, its settings and its verbs."""
        if self.used and (verbs := [verb for verb in TOUCHES if verb not in self.routes]):
            yield "grounder", Route(name=self.name, args=self.args), verbs
        yield from ((f"grounder.routes.{verb}", route, [verb]) for verb, route in self.routes.items())


def conflicts(recipe: "Recipe") -> Iterator[tuple[tuple[str, ...], str]]:
    section, format = recipe.grounder, recipe.format.name
    if format in PLANNERS and not section.used:
        yield ("format",), f"{format} gives no coordinates. Set grounder.name to local, endpoint or a plug-in."
    if not section.used and (section.args or section.routes):
        yield ("grounder",), 'grounder.name is "none", so its other keys do nothing. Name one, or remove them.'
    if section.used and format in BUILT_IN and format not in PLANNERS:
        yield ("grounder",), f"{format} points for itself. Set format.name=planner, or remove the grounder."
    for verb in section.routes:
        if verb not in VERBS:
            yield ("grounder", "routes", verb), f'no step starts with "{verb}". {suggest(verb, VERBS)}'
