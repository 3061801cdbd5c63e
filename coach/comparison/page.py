"""The comparison as one HTML page that needs no network."""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.ticker import MaxNLocator

from coach.comparison import wording
from coach.comparison.analysis import Json
from coach.comparison.charts import Chart, colour
from coach.comparison.drawing import render_svg
from coach.timing import PHASES

MAX_BANDS = 4  # more than these hide one another, so each then shows only on demand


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
            svg=render_svg,
            curves=[chart for chart in charts if chart.target is not None],
            audits=[chart for chart in charts if chart.target is None],
            tasks=list(dict.fromkeys(name for arm in arms for name in arm["tasks"])),
            steps_end=MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, longest or 1)[-1],
            phases=PHASES,
            curve_key=charts[0].key,
            bands=len(arms) <= MAX_BANDS,
        )
    )
