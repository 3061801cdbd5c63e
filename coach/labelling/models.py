"""The policy and the PRM of a run or a recipe, outside training. torch is imported only if a model is needed."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from coach.agent.rewards import build_rewards, open_plugins
from coach.collection.devices import format_needs_elements
from coach.labelling.contents import model_digest, trained_digest
from coach.labelling.settings import typed_keys
from coach.recipe.loading import load_recipe
from coach.storage.origins import Origin, find_origin
from coach.storage.runs import Run, iteration_of
from prm.scoring import Rewards
from rollout.errors import InputError
from rollout.llm.meter import metering
from rollout.types import State

if TYPE_CHECKING:
    from coach.agent.agent import Agent


class Models(ExitStack):
    def __init__(self, target: str | None, overrides: Sequence[str]) -> None:
        """`target` is a run, one of its checkpoints, or a recipe. Without one there is no PRM until it is named."""
        super().__init__()
        self.origin = (
            find_origin(target, overrides) if target else Origin(load_recipe("phone", ["prm.name=none", *overrides]))
        )
        self.recipe = self.origin.recipe
        if (
            self.recipe.prm.name == "none"
            and "prm" in self.recipe.needs.trains
            and "prm.name" not in typed_keys(overrides)
        ):
            learned = self.recipe.prm.model_copy(update={"name": "learned"})
            self.recipe = self.recipe.model_copy(update={"prm": learned})
        self.meter = self.enter_context(metering(*self.recipe.budget.judge_caps))

    @cached_property
    def agent(self) -> "Agent":
        from coach.storage.exporting import load_trained
        from coach.storage.starting import starting_agent

        if self.origin.run:
            return load_trained(self.origin)
        scratch = Run(Path(self.enter_context(tempfile.TemporaryDirectory())))
        return starting_agent(self.recipe, scratch, lambda: ())

    @cached_property
    def rewards(self) -> Rewards:
        learned = None
        if self.recipe.prm.has_learned:
            from coach.agent.building import load_prm_scorer
            from prm.learned import LearnedPRM

            learned = LearnedPRM(self.agent.scorers.get("prm") or load_prm_scorer(self.recipe, self.agent.backbone))
        online = self.agent.probes if self.recipe.prm.has_online and self.origin.run else None
        if self.recipe.prm.has_online and not (online and online.episodes):
            raise InputError("prm.name: the online PRM is learnt in a run. Add --using RUN, or name another PRM.")
        if (rewards := build_rewards(self.recipe, open_plugins(self.recipe), learned, online)) is None:
            raise InputError("prm.name: no PRM is named. Add prm.name=my.py:Mine, or --using a run that has one.")
        return rewards

    def check_elements(self, episode: str, states: Sequence[State]) -> None:
        """One screen may have none, and a whole episode only if they were not fetched."""
        if states and self._needs_elements and not any(state.elements for state in states):
            raise InputError(
                f"prm.name: {self.prm_name} reads elements, and the episode {episode} has none. Use episodes of a run "
                "whose prm.name or format.name needs them. algorithm.name=collect plays some without training."
            )

    @cached_property
    def _needs_elements(self) -> bool:
        return self.rewards.needs_elements or (self.recipe.prm.has_learned and format_needs_elements(self.recipe))

    @property
    def prm_name(self) -> str:
        names = []
        for member in self.recipe.prm.members:
            model = {"llm": member.args.get("model"), "learned": self.model_name}.get(member.name)
            model = Path(model).name if os.path.isabs(str(model)) and model else model  # labels name no folders
            names.append(f"{member.name} ({model})" if model else Path(member.name).name)
        return " + ".join(names)

    def weights_digest(self) -> str:
        _ = self.agent  # so that a model from Hugging Face is in the cache
        if self.origin.run and self.origin.checkpoint:
            return trained_digest(self.origin.run, self.origin.checkpoint)
        return model_digest(self.recipe.model.name)

    @property
    def model_name(self) -> str:
        if (run := self.origin.run) and (checkpoint := self.origin.checkpoint):
            return f"{run.folder.resolve().name} at {iteration_of(checkpoint)}"
        return Path(self.recipe.model.name).name
