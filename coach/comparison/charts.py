"""What each chart shows. `drawing` and `exports` turn them into SVG, PDF and CSV."""

from dataclasses import dataclass

from coach.comparison.analysis import AUDIT, Comparison
from coach.comparison.arms import Arm
from coach.comparison.curves import Band, Curve, band
from coach.comparison.estimates import resample
from coach.comparison.records import BEST_CASE, CHANGED, FAULTS, SUCCESS, Record

COLOURS = (
    *("#1f6fde", "#e8710a", "#129a6b", "#d1348b", "#8456d8"),
    *("#12a5c0", "#a68a00", "#d63a32", "#6b7a8c", "#8d5a3b"),
)
_HELD = "Dashed: some of the arm's runs have ended, and count with their last value."
_MARKS = {
    BEST_CASE: "Dotted: a run's best case, had its faulted episodes succeeded.",
    CHANGED: "Upright line: a run's inputs or method changed.",
}


@dataclass(frozen=True)
class Series:
    arm: str
    index: int
    runs: dict[int, Curve]  # by seed
    band: Band
    beside: dict[str, dict[int, Curve]]  # by metric and seed: faults and changes, of the runs that had any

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
    notes: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """What its lines mean."""
        marks = [text for metric, text in _MARKS.items() if any(each.beside.get(metric) for each in self.series)]
        return " ".join([_HELD, *marks])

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
    notes = tuple(comparison.figures["notes"])
    charts = [
        Chart(f"Success against {title}", SUCCESS, axis, _series(arms, SUCCESS, axis), target, notes)
        for title, axis in (("device steps", "device_steps"), ("wall time", "seconds"))
    ]
    charts += [Chart(title, key, "device_steps", _series(arms, key, "device_steps")) for key, title in AUDIT.items()]
    return [chart for chart in charts if chart.series]


def _series(arms: list[Arm], metric: str, axis: str) -> list[Series]:
    series = []
    for index, arm in enumerate(arms):
        if runs := {run.seed: curve for run in arm.runs if len((curve := run.curve(metric, axis)).x)}:
            mean = band(list(runs.values()), resample(len(runs), arm.name))
            series.append(Series(arm.name, index, runs, mean, _beside(arm.runs, metric, axis)))
    return series


def _beside(runs: list[Record], metric: str, axis: str) -> dict[str, dict[int, Curve]]:
    def having(count: str, shown: str) -> dict[int, Curve]:
        return {run.seed: run.curve(shown, axis) for run in runs if run.curve(count).y.any()}

    faults = {shown: having(FAULTS, shown) for shown in (FAULTS, BEST_CASE)} if metric == SUCCESS else {}
    return faults | {CHANGED: having(CHANGED, CHANGED)}
