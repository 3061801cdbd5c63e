"""Puts actions from elsewhere into the words of the model that will read them."""

from dataclasses import replace

from prm.labels import LabelledEpisode, LabelledStep
from rollout.actions import Action, Intent
from rollout.devices.base import Move
from rollout.formats.base import read_action
from rollout.marks import describe_action
from rollout.model.backbone import Backbone
from rollout.types import Candidate, State, next_state


def write_candidate(action: Action, thought: str, state: State, backbone: Backbone) -> Candidate:
    """Its action is None if the model's format has no way to say it."""
    try:
        return backbone.write_reply(Move(thought, action), state)
    except ValueError:
        return Candidate(describe_action(action, state.screen.size), None)


def reformat(episode: LabelledEpisode, backbone: Backbone) -> LabelledEpisode:
    """A reply that already reads as its action keeps its text. Labels of actions that cannot be said are dropped."""
    steps: list[LabelledStep] = []
    for step in episode.steps:
        state = next_state(steps, step.state.instruction, step.state.screen, step.state.elements)
        labels = [replace(label, candidate=_reformat(label.candidate, state, backbone)) for label in step.labels]
        sayable = tuple(label for label in labels if label.candidate.action)
        steps.append(LabelledStep(state, _reformat(step.chosen, state, backbone), sayable))
    return replace(episode, steps=tuple(steps))


def _reformat(candidate: Candidate, state: State, backbone: Backbone) -> Candidate:
    try:
        read = read_action(backbone.format, candidate.text, state, backbone.max_pixels)
    except ValueError:
        read = None
    if candidate.action is None or candidate.action == read:
        return candidate
    if isinstance(candidate.action, Intent):  # a planner's step has no place on the screen
        return Candidate(str(candidate.action), None)
    return write_candidate(candidate.action, "", state, backbone)
