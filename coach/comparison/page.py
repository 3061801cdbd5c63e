"""The comparison as one HTML page that needs no network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from coach.comparison import wording
from coach.comparison.analysis import Json
from coach.comparison.charts import HELD_NOTE, Chart, colour, ticks
from coach.timing import PHASES

MAX_BANDS = 4  # more than these hide one another, so each then shows only on demand


@dataclass(frozen=True)
class Frame:
    """Places a chart's values in its SVG."""

    width: int
    height: int
    x_size: int
    x_ticks: list[float]
    y_ticks: list[float]
    left: int = 48
    right: int = 24
    top: int = 12
    bottom: int = 42

    def x(self, value: float) -> float:
        return round(self.left + value / self.x_size / self.x_ticks[-1] * (self.width - self.left - self.right), 1)

    def y(self, value: float) -> float:
        share = (self.y_ticks[-1] - value) / (self.y_ticks[-1] - self.y_ticks[0])
        return round(self.top + share * (self.height - self.top - self.bottom), 1)

    def points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True))


def templates() -> Environment:
    loader = FileSystemLoader(Path(__file__).parent)
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def render_page(figures: Json, charts: Sequence[Chart]) -> str:
    arms = figures["arms"]
    longest = max(run["steps_to_target"] for arm in arms for run in arm["runs"])
    return (
        templates()
        .get_template("page.html")
        .render(
            figures=figures,
            arms=arms,
            words=wording,
            colour=colour,
            frame=_frame,
            curves=[chart for chart in charts if chart.target is not None],
            audits=[chart for chart in charts if chart.target is None],
            tasks=list(dict.fromkeys(name for arm in arms for name in arm["tasks"])),
            steps_end=ticks(0, longest)[-1],
            phases=PHASES,
            held_note=HELD_NOTE,
            bands=len(arms) <= MAX_BANDS,
        )
    )


def _frame(chart: Chart, width: int, height: int) -> Frame:
    values = [float(y) for series in chart.series for curve in series.runs.values() for y in curve.y]
    values.append(chart.target or 0)
    size, _ = chart.x_unit
    x_ticks = ticks(0, chart.x_end / size, most=width // 80)
    return Frame(width, height, size, x_ticks, ticks(min(values), max(values), most=height // 50))
