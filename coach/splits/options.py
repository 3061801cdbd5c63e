"""The recipe's `split` section."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from coach.fields import AnyCase, Listed, Names, Numbers, Phrases, Section

if TYPE_CHECKING:
    from coach.schema import Recipe

Regime = Annotated[Literal["instance", "template", "app"], AnyCase]
Instances = Annotated[int, Field(ge=1, le=10_000)]


class Splitting(Section):
    regimes: Annotated[list[Regime], Listed] = Field([], description="Test on an unseen `instance`, `template`, `app`.")
    seed: int = Field(0, ge=0, description="Of the split. It is not the run's, so that all seeds share one test.")
    share: float = Field(0.25, gt=0, lt=1, description="Of the apps, templates and instructions to hold out.")
    apps: Phrases = Field([], description="The apps to hold out. Default: drawn.")
    templates: Names = Field([], description="The templates, patterns or splits to hold out. Default: drawn.")
    leave_out: Names = Field([], description="Templates that are neither trained nor tested on.")
    train: Instances = Field(16, description="Instances of each template to train on.")
    validation: Instances = Field(2, description="To validate on, of each template that is trained on.")
    test: Instances = Field(3, description="To test on, of each template.")
    test_seeds: Numbers = Field([], max_length=100, description="Or one for each of these AndroidWorld suite seeds.")
    adapt: str | None = Field(None, description="Instead of regimes: a new app, to train on a few instances of.")
    shots: Instances = Field(8, description="How many, over all of that app's templates.")

    @property
    def used(self) -> bool:
        return bool(self.regimes or self.adapt)


def conflicts(recipe: "Recipe") -> Iterator[tuple[tuple[str, ...], str]]:
    options = recipe.split
    if options.regimes and options.adapt:
        yield ("split", "adapt"), "it brings its own tests. Remove split.regimes, or split.adapt."
    for key, regime in (("apps", "app"), ("templates", "template")):
        if getattr(options, key) and regime not in options.regimes:
            yield ("split", key), f'split.{key} would hold nothing out. Add "{regime}" to split.regimes.'
    if options.used and (recipe.data.train or recipe.algorithm.name == "offline-prm"):
        yield ("split",), "a split is of a device's tasks, and this recipe trains on files. Remove it."
