"""MobileGym, a phone that is simulated in a web page, from the user's own checkout."""

from rollout.devices.mobilegym.device import MobileGym as MobileGym
