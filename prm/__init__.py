"""Process reward models: a verdict on each candidate before any of them runs, or on a step after it has run."""

from prm.labels import read_labels
from prm.llm.judges import StepJudge, TerminalJudge
from prm.plugins import check_prm
from prm.protocol import JudgeError, ProcessRewardModel

__all__ = ["JudgeError", "ProcessRewardModel", "StepJudge", "TerminalJudge", "check_prm", "read_labels"]
