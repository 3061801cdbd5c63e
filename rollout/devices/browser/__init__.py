"""Your own web app in Chromium."""

from rollout.devices.browser.device import Browser
from rollout.devices.dom import read_elements
from rollout.devices.performing import perform

__all__ = ["Browser", "perform", "read_elements"]
