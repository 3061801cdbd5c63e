"""The sections that say what a run trains and tests on."""

from typing import Annotated, Literal

from pydantic import Field

from coach.config.fields import AnyCase, Count, Listed, Names, Numbers, Paths, Phrases, Section

Regime = Annotated[Literal["instance", "template", "app"], AnyCase]
Instances = Annotated[int, Field(ge=1, le=10_000)]


class TasksConfig(Section):
    train: Names = Field(["train"], min_length=1, description="Templates, patterns such as `shop.*`, or splits.")
    eval: Names | None = Field(None, min_length=1, description="The same for evaluation. Default: `tasks.train`.")
    max_steps: Count | None = Field(None, description="Steps per episode. Default: each template's own.")
    train_steps: Count | None = Field(None, description="Cuts training episodes, but leaves room to solve them.")
    partial_credit: bool = Field(False, description="A device's score between 0 and 1 is a reward too.")
    credit_solved: bool = Field(False, description="Train on episodes whose check already passed at the reset.")


class SplitConfig(Section):
    regimes: Annotated[list[Regime], Listed] = Field([], description="Test on an unseen `instance`, `template`, `app`.")
    seed: int = Field(0, ge=0, description="Of the split. It is not the run's, so that all seeds share one test.")
    share: float = Field(0.25, gt=0, lt=1, description="Of the apps, templates and instructions to hold out.")
    apps: Phrases = Field([], description="The apps to hold out. Default: drawn.")
    templates: Names = Field([], description="The templates, patterns or splits to hold out. Default: drawn.")
    leave_out: Names = Field([], description="Templates that are neither trained nor tested on.")
    train: Instances = Field(16, description="Instances of each template to train on.")
    validation: Instances = Field(2, description="To validate on, of each template that is trained on.")
    test: Instances = Field(3, description="To test on, of each template.")
    test_seeds: Numbers = Field([], max_length=100, description="AndroidWorld suite seeds, in place of `test`.")
    adapt: str | None = Field(None, description="Instead of regimes: a new app, to train on a few instances of.")
    shots: Instances = Field(8, description="How many, over all of that app's templates.")

    @property
    def used(self) -> bool:
        return bool(self.regimes or self.adapt)


class CurriculumConfig(Section):
    by: Annotated[Literal["none", "budget", "success", "either"], AnyCase] = Field(
        "none", description="What leads from easy to medium to all: `budget`, `success`, `either`, or `none`."
    )
    share: float = Field(0.25, gt=0, le=1, description="Of the budget, for each level but the last.")
    success: float = Field(0.7, gt=0, le=1, description="The recent training success that ends a level.")
    sampler: Annotated[Literal["turns", "frontier"], AnyCase] = Field(
        "turns", description="Templates take `turns`, or `frontier` favours those that are sometimes solved."
    )

    @property
    def used(self) -> bool:
        return self.by != "none" or self.sampler != "turns"


class DataConfig(Section):
    train: Paths = Field(
        [],
        max_length=1000,
        description="Files of demonstrations, or runs whose successes to imitate. Online RL takes them too.",
    )
    keep: Paths = Field(
        [], max_length=1000, description="Runs whose successes to rehearse, so that what they taught is not lost."
    )
    test: Paths = Field([], max_length=1000, description="Files to test on. Default: a share of `data.train`.")
    test_share: float = Field(0.1, ge=0, lt=1, description="That share. 0 trains on every episode, with no test.")
    images: str | None = Field(None, description="The folder of the screenshots. Default: each file's own.")
    apps: Phrases = Field([], description="Only the files' episodes of these apps or categories. Default: all.")
    episodes: Count = Field(200, description="How many the device demonstrates for training.")

    @property
    def has_test(self) -> bool:
        return bool(self.test or self.test_share)


class ContinualConfig(Section):
    order: Names = Field([], description="The stages to learn, in this order. Default: all, as they are listed.")
    shuffle: bool = Field(False, description="Draw their order from the run's seed, so that each seed has its own.")
    rehearse: bool = Field(True, description="Online RL imitates its successes of the earlier stages.")
