"""The built-in phone: seven small apps whose whole state is one JSON value."""

from rollout.devices.phone.device import Phone

__all__ = ["Phone"]
