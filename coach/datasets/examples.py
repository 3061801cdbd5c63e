"""Demonstrated steps as a model meets them. Large screenshots wait on disk."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from coach.datasets.reformatting import write_candidate
from rollout.actions import Action, Intent
from rollout.data import Demonstration, Shown
from rollout.elements import Box
from rollout.formats.elements import Elements
from rollout.formats.pretrained import PretrainedFormat
from rollout.model.backbone import Backbone
from rollout.types import Candidate, Screen, State, next_state


@dataclass(frozen=True)
class Example:
    state: State
    action: Action
    box: Box | None
    chosen: Candidate  # the action in the model's words. Its own action is None if the format cannot say it

    @property
    def reply_length(self) -> int:
        return len(self.chosen.tokens)


def examples(demonstration: Demonstration, backbone: Backbone) -> list[Example]:
    """Each step's history is the demonstration's. Steps with no instruction are left out."""
    steps: list[Example] = []
    for shown in demonstration.steps:
        state = next_state(steps, shown.instruction, shown.screen, shown.elements)
        steps.append(Example(state, shown.action, shown.box, _in_own_words(shown, state, backbone)))
        backbone.check_spelling(steps[-1].chosen, state)
    return [step for step, shown in zip(steps, demonstration.steps, strict=True) if shown.instruction and shown.taught]


def _in_own_words(shown: Shown, state: State, backbone: Backbone) -> Candidate:
    """A reply in the model's own format keeps its thought. Over elements, a small model learns only the action."""
    if shown.reply and not isinstance(format := backbone.format, Elements):
        closing = format.closing if isinstance(format, PretrainedFormat) else ""
        text = shown.reply if closing.strip() in shown.reply else closing + shown.reply
        read = backbone.read_reply(backbone.reply_tokens(Candidate(text, None)), state)
        if read.action == shown.action or isinstance(read.action, Intent):  # a grounder made the action of that
            return read
    return write_candidate(shown.action, shown.thought, state, backbone)


def spill(demonstrations: Iterable[Demonstration], folder: Path) -> list[Demonstration]:
    def stored(screen: Screen) -> Screen:
        if not isinstance(screen.source, bytes):  # it is small
            return screen
        (path := folder / f"{screen.digest}.png").write_bytes(screen.source)
        return replace(screen, source=path)

    return [
        replace(each, steps=tuple(replace(shown, screen=stored(shown.screen)) for shown in each.steps))
        for each in demonstrations
    ]
