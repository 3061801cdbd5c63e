"""What an accuracy matrix says. Row i is from after stage i, row 0 from before any, and column k tests stage k + 1."""

from collections.abc import Sequence
from statistics import fmean

Matrix = Sequence[Sequence[float]]


def final(matrix: Matrix) -> float:
    """The last row's mean over the stages learnt so far."""
    return fmean(matrix[-1][: len(matrix) - 1])


def forgetting(matrix: Matrix) -> float | None:
    """The mean change of the earlier stages since each was learnt: negative for a loss."""
    changes = [matrix[-1][k] - matrix[k + 1][k] for k in range(len(matrix) - 2)]
    return fmean(changes) if changes else None


def gains(matrix: Matrix) -> list[float]:
    """What each stage added on its own test."""
    return [matrix[k + 1][k] - matrix[k][k] for k in range(len(matrix) - 1)]
