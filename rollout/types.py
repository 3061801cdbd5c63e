"""The one vocabulary that devices, models, rewards and the trainer share."""

import hashlib
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from rollout.actions import Action, AskUser, Intent, device_calls
from rollout.elements import Box as Box
from rollout.elements import Element
from rollout.io.png import encode_png

Metrics = dict[str, float]

GUARDED = 2**32  # added to a training seed where a template has `held_tests`. A benchmark's own seeds are below it
BY_A_PERSON = -1  # the `policy_version` of a recorded step that no model chose
ONE_INSTANCE = "one_instance"  # the split of a benchmark's templates that have no goal but their test's

_MAX_PLAIN_PIXELS = 2**16
_STRIP = 32  # rows
_DECODING = threading.Semaphore(4)  # hundreds of devices must not all hold their pixels at once


@dataclass(frozen=True)
class Template:
    """A kind of task. Recipes train on the "train" split unless they name others."""

    name: str
    max_steps: int
    app: str = ""  # or several, with ";" between them
    difficulty: str = ""
    split: str = "train"
    seeded: bool = True  # False if a new seed brings no new task, so that testing repeats training
    test_seeds: tuple[int, ...] = ()  # a benchmark's own instances
    checked: bool = True  # False if the device cannot tell success, so that the recipe must name a judge
    revision: str = ""  # changes when what the task asks or checks is edited, so that a resumed run can notice
    code: str = field(default="", compare=False)  # set by a worker: a digest of its plug-in's file
    min_steps: int = 0  # room for its shortest solution, which training keeps however short it cuts episodes
    held_tests: int = 0  # no seed from GUARDED up gives the goal or parameters of this many first `test_seeds`
    cases: int = 1  # if seeds that are this far apart give the same case

    @property
    def apps(self) -> list[str]:
        return [name.strip() for name in self.app.split(";") if name.strip()]


@dataclass(frozen=True)
class Task:
    template: str
    seed: int


@dataclass(frozen=True)
class Observation:
    instruction: str
    screenshot: Image.Image
    done: bool = False  # the device itself ended the episode
    refused: str = ""  # why the device could not do the action, and so did nothing
    unsaid: str = ""  # what the user wants and the instruction leaves open. The policy learns it only by asking
    elements: Sequence[Element] | None = None  # None if they were not fetched
    reward: float = 0.0  # for the step that led here, beside the episode's outcome
    info: Mapping[str, Any] = field(default_factory=dict)  # any JSON. It is stored, and no model sees it


@dataclass(frozen=True)
class Outcome:
    score: float  # from 0 to 1. Only an episode stored by an earlier release can have another
    side_effects: tuple[str, ...] = ()
    solved_at_reset: bool = False  # the check passed before the policy had done anything
    verdict: str = ""  # of the judge that gave the score, if that was not the device
    usage: dict[str, float] = field(default_factory=dict, compare=False)  # of an LLM that the device itself asked

    @property
    def success(self) -> bool:
        return self.score == 1


@dataclass(frozen=True)
class Screen:
    """A screenshot, as pixels, as PNG or on disk, identified by its pixels."""

    digest: str
    size: tuple[int, int]
    source: Image.Image | bytes | Path = field(compare=False, repr=False)

    @classmethod
    def of(cls, image: Image.Image) -> "Screen":
        """A large screenshot is kept as PNG, which is about a tenth of its pixels."""
        digest, (width, height) = hashlib.sha256(repr(image.size).encode()), image.size
        with _DECODING:
            for top in range(0, height, _STRIP):  # whole copies would be ten megabytes each
                digest.update(image.crop((0, top, width, min(top + _STRIP, height))).convert("RGB").tobytes())
            source = image.convert("RGB") if width * height <= _MAX_PLAIN_PIXELS else encode_png(image)
        return cls(digest.hexdigest()[:32], image.size, source)

    def image(self) -> Image.Image:
        if isinstance(self.source, Image.Image):
            return self.source.copy()
        with Image.open(BytesIO(self.png())) as stored:
            return stored.convert("RGB")

    def png(self) -> bytes:
        if isinstance(self.source, Image.Image):
            return encode_png(self.source)
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()


@dataclass(frozen=True)
class Candidate:
    """One reply of the policy. `action` is None when the text does not parse, and an Intent from a planner."""

    text: str
    action: Action | Intent | None
    tokens: tuple[int, ...] = ()  # the sampler's own ids: tokenising the text again could change them
    log_probs: tuple[float, ...] = field(default=(), compare=False)
    policy_version: int = field(default=0, compare=False)
    grounded: Action | None = field(default=None, compare=False)  # what a grounder made of the Intent, if one has

    @property
    def device_action(self) -> Action | None:
        return self.grounded if isinstance(self.action, Intent) else self.action


@dataclass(frozen=True)
class State:
    """All that a policy, critic or PRM may see."""

    instruction: str
    screen: Screen
    history: tuple[Candidate, ...] = ()  # the candidates executed so far
    earlier_screens: tuple[Screen, ...] = field(default=(), compare=False)  # the one that each of them answered
    elements: tuple[Element, ...] = ()  # of this screen, if the device gave them
    earlier_elements: tuple[tuple[Element, ...], ...] = field(default=(), compare=False)

    @property
    def screenshot(self) -> Image.Image:
        return self.screen.image()

    def after(self, chosen: Candidate, instruction: str, screen: Screen, elements: Iterable[Element] = ()) -> "State":
        history, earlier = (*self.history, chosen), (*self.earlier_screens, self.screen)
        return State(instruction, screen, history, earlier, tuple(elements), (*self.earlier_elements, self.elements))


@dataclass(frozen=True)
class Group:
    """A state and any number of candidates for it."""

    state: State
    candidates: tuple[Candidate, ...]

    @property
    def reply_length(self) -> int:
        """The tokens of its distinct candidates."""
        return sum(map(len, {candidate.tokens for candidate in self.candidates}))


@dataclass(frozen=True)
class LabelledGroup(Group):
    labels: tuple[float, ...]  # one per candidate, from 0, a bad action, to 1


@dataclass(frozen=True)
class Step(Group):
    executed: int = 0  # index of the candidate that the device ran
    reward: float = 0.0  # what the device gave for it. 0 if the reply never reached the device
    info: Mapping[str, Any] = field(default_factory=dict, compare=False)  # what the device said with that

    @property
    def chosen(self) -> Candidate:
        return self.candidates[self.executed]


@dataclass(frozen=True)
class Episode:
    task: Task
    steps: tuple[Step, ...]
    end: Literal["finished", "out_of_steps", "faulted"]
    outcome: Outcome | None  # None if faulted, or if nothing could judge a typed instruction
    fault: str = ""
    refusals: tuple[str, ...] = ()  # why the device turned down an action, each time that it did
    device: str = field(default="", compare=False)
    seconds: dict[str, float] = field(default_factory=dict, compare=False)  # by phase, such as "reset"
    last_state: State | None = field(default=None, compare=False)  # after the last action
    info: Mapping[str, Any] = field(default_factory=dict, compare=False)  # what the device said at the reset
    model_fault: bool = field(default=False, compare=False)  # a judge, a model or a setting failed, not the device

    @property
    def success(self) -> bool:
        return self.outcome is not None and self.outcome.success

    @property
    def asked(self) -> bool:
        return any(isinstance(step.chosen.device_action, AskUser) for step in self.steps)

    @property
    def device_steps(self) -> int:
        """An invalid reply never reaches the device."""
        return sum(len(device_calls(action)) for step in self.steps if (action := step.chosen.device_action))


@dataclass(frozen=True)
class Transition:
    """An executed candidate, between the state that it answered and the one that followed."""

    state: State
    candidate: Candidate
    after: State | None  # None for the last step of an episode that was stored without it


def next_state(steps: Sequence[Any], instruction: str, screen: Screen, elements: Iterable[Element] = ()) -> State:
    """What follows these steps, which each have a `state` and a `chosen`. After none, it is an episode's first."""
    if not steps:
        return State(instruction, screen, elements=tuple(elements))
    return steps[-1].state.after(steps[-1].chosen, instruction, screen, elements)


def transitions_of(episodes: Iterable[Episode]) -> list[Transition]:
    """One for each step."""
    return [
        Transition(step.state, step.chosen, after)
        for episode in episodes
        for step, after in zip(episode.steps, [*(s.state for s in episode.steps[1:]), episode.last_state], strict=False)
    ]


def steps_of(episodes: Iterable[Episode]) -> list[Step]:
    return [step for episode in episodes for step in episode.steps]
