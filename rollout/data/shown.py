"""A demonstration and its steps, whatever they were read from."""

from dataclasses import dataclass

from rollout.actions import Action
from rollout.elements import Box, Element
from rollout.types import Screen


@dataclass(frozen=True)
class Shown:
    name: str  # such as "episode_140_screenshot_2". Empty if the file does not say
    instruction: str
    screen: Screen
    thought: str  # the step's own instruction, where the file also has the goal
    action: Action
    box: Box | None = None  # in which a touch is right
    elements: tuple[Element, ...] = ()  # files lack them
    reply: str = ""  # the words of a model that chose the action
    taught: bool = True  # if not, it is only the history of later steps


@dataclass(frozen=True)
class Demonstration:
    name: str  # such as "episode_140", or the goal if the file has no ids
    steps: tuple[Shown, ...]
    app: str = ""
    category: str = ""
