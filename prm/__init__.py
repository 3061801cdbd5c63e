"""Process reward models: a verdict on each candidate before any of them runs, or on a step after it has run."""

from prm.judges import StepJudge, TerminalJudge
from prm.labels import read_labels
from prm.plugins import check_prm
from prm.protocol import ProcessRewardModel
from rollout.errors import JudgeError

__all__ = ["JudgeError", "ProcessRewardModel", "StepJudge", "TerminalJudge", "check_prm", "read_labels"]
