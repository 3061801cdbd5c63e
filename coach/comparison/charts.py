"""What each chart shows. `drawing` and `exports` turn them into SVG, PDF and CSV."""

from dataclasses import dataclass

from coach.comparison.analysis import AUDIT, Comparison
from coach.comparison.arms import Arm
from coach.comparison.curves import Band, Curve, band
from coach.comparison.estimates import resample
from coach.comparison.records import SUCCESS

COLOURS = (
    *("#1f6fde", "#e8710a", "#129a6b", "#d1348b", "#8456d8"),
    *("#12a5c0", "#a68a00", "#d63a32", "#6b7a8c", "#8d5a3b"),
)
HELD_NOTE = "Dashed: some of the arm's runs have ended, and count with their last value."


@dataclass(frozen=True)
class Series:
    arm: str
    index: int
    runs: dict[int, Curve]  # by seed
    band: Band

    @property
    def measured(self) -> int:
        """How many of the band's points every run covers."""
        return int((self.band.held == 0).sum())


@dataclass(frozen=True)
class Chart:
    title: str
    metric: str
    axis: str
    series: list[Series]
    target: float | None = None

    @property
    def x_end(self) -> float:
        return max(float(series.band.x[-1]) for series in self.series)

    @property
    def x_unit(self) -> tuple[int, str]:
        """What to divide x by, and the axis label."""
        if self.axis == "device_steps":
            return 1, "Device steps"
        size, unit = (3600, "Hours") if self.x_end >= 7200 else (60, "Minutes") if self.x_end >= 120 else (1, "Seconds")
        return size, f"{unit} of training, without evaluation"


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def build_charts(comparison: Comparison) -> list[Chart]:
    """Success against steps and against time, then each audit metric that some run holds."""
    arms, target = comparison.arms, comparison.figures["target"]
    charts = [
        Chart(f"Success against {title}", SUCCESS, axis, _series(arms, SUCCESS, axis), target)
        for title, axis in (("device steps", "device_steps"), ("wall time", "seconds"))
    ]
    charts += [Chart(title, key, "device_steps", _series(arms, key, "device_steps")) for key, title in AUDIT.items()]
    return [chart for chart in charts if chart.series]


def _series(arms: list[Arm], metric: str, axis: str) -> list[Series]:
    series = []
    for index, arm in enumerate(arms):
        if runs := {run.seed: curve for run in arm.runs if len((curve := run.curve(metric, axis)).x)}:
            series.append(Series(arm.name, index, runs, band(list(runs.values()), resample(len(runs), arm.name))))
    return series
