"""What passes between a policy and a device."""

from rollout.actions import Action, AskUser, Back, Finish, Home, Intent, Key, LongPress, OpenApp, Swipe, Tap, Type, Wait
from rollout.elements import Element
from rollout.errors import DeviceFault, InputError
from rollout.types import Candidate, Episode, Observation, Outcome, Screen, State, Step, Task, Template

__all__ = [
    "Action",
    "AskUser",
    "Back",
    "Candidate",
    "DeviceFault",
    "Element",
    "Episode",
    "Finish",
    "Home",
    "InputError",
    "Intent",
    "Key",
    "LongPress",
    "Observation",
    "OpenApp",
    "Outcome",
    "Screen",
    "State",
    "Step",
    "Swipe",
    "Tap",
    "Task",
    "Template",
    "Type",
    "Wait",
]
