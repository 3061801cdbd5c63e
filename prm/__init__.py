"""Process reward models: a verdict on each candidate before any of them runs."""

from prm.protocol import JudgeError, ProcessRewardModel, check_prm

__all__ = ["JudgeError", "ProcessRewardModel", "check_prm"]
