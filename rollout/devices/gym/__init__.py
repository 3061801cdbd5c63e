from rollout.devices.gym.device import Gymnasium

__all__ = ["Gymnasium"]
