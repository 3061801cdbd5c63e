"""Puts actions from elsewhere into the words of the model that will read them."""

from dataclasses import replace

from prm.labels import LabelledEpisode, LabelledStep
from rollout.actions import Action, Intent
from rollout.devices.base import Move
from rollout.formats.base import read_action
from rollout.marks import describe_action
from rollout.model.backbone import Backbone
from rollout.types import Candidate, State


def say(action: Action, thought: str, state: State, backbone: Backbone) -> Candidate:
    """Its action is None if the model's format has no way to say it."""
    try:
        return backbone.write_reply(Move(thought, action), state)
    except ValueError:
        return Candidate(describe_action(action, state.screen.size), None)


def restate(episode: LabelledEpisode, backbone: Backbone) -> LabelledEpisode:
    """A reply that already reads as its action keeps its text. Labels of actions that cannot be said are dropped."""
    steps: list[LabelledStep] = []
    for step in episode.steps:
        seen = (step.state.instruction, step.state.screen, step.state.elements)
        state = steps[-1].state.after(steps[-1].chosen, *seen) if steps else step.state
        labels = [replace(label, candidate=_restate(label.candidate, state, backbone)) for label in step.labels]
        sayable = tuple(label for label in labels if label.candidate.action)
        steps.append(LabelledStep(state, _restate(step.chosen, state, backbone), sayable))
    return replace(episode, steps=tuple(steps))


def _restate(candidate: Candidate, state: State, backbone: Backbone) -> Candidate:
    try:
        read = read_action(backbone.format, candidate.text, state, backbone.max_pixels)
    except ValueError:
        read = None
    if candidate.action is None or candidate.action == read:
        return candidate
    if isinstance(candidate.action, Intent):  # a planner's step has no place on the screen
        return Candidate(str(candidate.action), None)
    return say(candidate.action, "", state, backbone)
