"""The algorithms that a recipe can name. To add one, write its file and give it a line in ALGORITHMS."""

import operator
from functools import reduce
from typing import Annotated, Any, NamedTuple

from pydantic import Discriminator, Tag

from coach.algorithms import config
from coach.config.schema import AlgorithmConfig, Recipe


class Entry(NamedTuple):
    config: type[AlgorithmConfig]
    target: str  # "file:Class" in this folder. It is imported only when it is used, since it needs torch
    summary: str


DEFAULT, CUSTOM = "ssma", "FILE.py:FUNCTION"
BASELINES = ("ppo", "grpo")  # what a comparison sets the default against
ALGORITHMS = {
    "ssma": Entry(config.SSMAConfig, "ssma:SSMA", "Online RL with N candidates per screen."),
    "ppo": Entry(config.PPOConfig, "ppo:PPO", "One action per screen, against a learnt value of the screen."),
    "grpo": Entry(config.GRPOConfig, "grpo:GRPO", "One action per screen, against other episodes of the same task."),
    "dense-ppo": Entry(config.DensePPOConfig, "ppo:DensePPO", "PPO with a dense and a terminal channel of reward."),
    "gigppo": Entry(config.GiGPPOConfig, "ppo:DensePPO", "Dense PPO, whose critic also reads a similar step."),
    "gigpo": Entry(config.GiGPOConfig, "grpo:GiGPO", "GRPO that also compares the steps taken from the same screen."),
    "sft": Entry(config.SFTConfig, "sft:SFT", "Supervised training on the device's demonstrations."),
    "prm": Entry(config.OnlinePRMConfig, "labels:OnlinePRM", "Trains a PRM and a critic on the device's step labels."),
    "filtered": Entry(config.FilteredSFTConfig, "labels:FilteredSFT", "Imitates the actions that the device approves."),
    "collect": Entry(config.CollectConfig, "base:Algorithm", "Stores episodes for labelling, and trains nothing."),
    "offline-prm": Entry(config.OfflinePRMConfig, "offline_prm:OfflinePRM", "Trains a PRM and a critic on label sets."),
    "cgl": Entry(config.CGLConfig, "cgl:CGL", "Offline GRPO, guided by the demonstration where it fails."),
    "offline-grpo": Entry(config.OfflineGRPOConfig, "offline:OfflineGRPO", "GRPO on single demonstrated steps."),
    "offline-sft": Entry(config.OfflineSFTConfig, "offline:OfflineSFT", "Supervised training on demonstrated steps."),
    CUSTOM: Entry(config.CustomConfig, "custom:CustomAlgorithm", "Your own function, from a file or a module."),
}


def algorithm_kind(section: Any) -> str | None:
    """Its key in ALGORITHMS, if it has one. The section may be a dict or a model."""
    name = section.get("name") if isinstance(section, dict) else getattr(section, "name", None)
    return None if name is None else CUSTOM if ":" in str(name) else str(name)


def locate_algorithm(name: str, form: str | None = None) -> str:
    """The module and the name in it: of a built-in's class, or of the user's function."""
    return f"{__package__}.{form or ALGORITHMS[name].target}" if name in ALGORITHMS else name


AnyAlgorithm: Any = reduce(operator.or_, (Annotated[entry.config, Tag(name)] for name, entry in ALGORITHMS.items()))


class RecipeSchema(Recipe):
    """A recipe whose algorithm is one of those above."""

    algorithm: Annotated[AnyAlgorithm, Discriminator(algorithm_kind)] = ALGORITHMS[DEFAULT].config(name=DEFAULT)
