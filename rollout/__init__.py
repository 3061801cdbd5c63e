"""What passes between a policy and a device."""

from rollout.actions import Action, Back, Finish, Home, Key, LongPress, OpenApp, Swipe, Tap, Type, Wait
from rollout.errors import DeviceFault, InputError
from rollout.types import Candidate, Episode, Observation, Outcome, Screen, State, Step, Task, Template

__all__ = [
    "Action",
    "Back",
    "Candidate",
    "DeviceFault",
    "Episode",
    "Finish",
    "Home",
    "InputError",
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
