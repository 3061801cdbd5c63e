"""Reads data sets from outside: demonstrations, and tables of steps."""

from rollout.data.androidcontrol import Demonstration, Shown, read_demonstrations
from rollout.data.matching import matches

__all__ = ["Demonstration", "Shown", "matches", "read_demonstrations"]
