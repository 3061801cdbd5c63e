"""The one vocabulary that devices, models, rewards and the trainer share."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from PIL import Image

from rollout.actions import Action


@dataclass(frozen=True)
class Template:
    """A kind of task. Recipes train on the "train" split unless they name others."""

    name: str
    max_steps: int
    app: str = ""
    difficulty: str = ""
    split: str = "train"


@dataclass(frozen=True)
class Task:
    template: str
    seed: int


@dataclass(frozen=True)
class Observation:
    instruction: str
    screenshot: Image.Image
    done: bool = False  # the device itself ended the episode


@dataclass(frozen=True)
class Outcome:
    score: float
    side_effects: tuple[str, ...] = ()

    @property
    def success(self) -> bool:
        return self.score >= 1


@dataclass(frozen=True)
class Screen:
    """A screenshot, in memory or on disk, identified by its pixels."""

    digest: str
    size: tuple[int, int]
    source: Image.Image | Path = field(compare=False, repr=False)

    @classmethod
    def of(cls, image: Image.Image) -> "Screen":
        image = image.convert("RGB")
        return cls(hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:32], image.size, image)

    def image(self) -> Image.Image:
        if isinstance(self.source, Image.Image):
            return self.source.copy()
        with Image.open(self.source) as stored:
            return stored.convert("RGB")


@dataclass(frozen=True)
class Candidate:
    """One reply of the policy. `action` is None when the text does not parse."""

    text: str
    action: Action | None
    tokens: tuple[int, ...] = ()  # the sampler's own ids: text is never tokenised again
    log_probs: tuple[float, ...] = field(default=(), compare=False)
    policy_version: int = field(default=0, compare=False)


@dataclass(frozen=True)
class State:
    """All that a policy, critic or PRM may see."""

    instruction: str
    screen: Screen
    history: tuple[Candidate, ...] = ()  # the candidates executed so far

    @property
    def screenshot(self) -> Image.Image:
        return self.screen.image()


@dataclass(frozen=True)
class Group:
    """A state and any number of candidates for it."""

    state: State
    candidates: tuple[Candidate, ...]


@dataclass(frozen=True)
class Step(Group):
    executed: int = 0  # index of the candidate that the device ran

    @property
    def chosen(self) -> Candidate:
        return self.candidates[self.executed]


@dataclass(frozen=True)
class Episode:
    task: Task
    steps: tuple[Step, ...]
    end: Literal["finished", "out_of_steps", "faulted"]
    outcome: Outcome | None  # None if faulted
    fault: str = ""

    @property
    def success(self) -> bool:
        return self.outcome is not None and self.outcome.success
