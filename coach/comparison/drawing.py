"""Draws charts with matplotlib: as SVG for the page, and as PDF. The same runs give the same bytes."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from markupsafe import Markup, escape
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from coach.comparison.charts import Chart, colour
from coach.comparison.records import BEST_CASE, CHANGED
from coach.storage.comparisons import PDF_CREATOR

_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.edgecolor": "grey",
    "pdf.fonttype": 42,
}
_STYLE |= {"xtick.color": "grey", "ytick.color": "grey", "svg.fonttype": "none", "svg.hashsalt": "coach"}


def render_svg(chart: Chart, width: int, height: int) -> Markup:
    """In pixels. Each arm's marks get its number and their kind, by which the page highlights them."""
    with rc_context(_STYLE):
        figure, text = Figure(figsize=(width / 96, height / 96), layout="constrained"), io.StringIO()
        _plot(figure.subplots(), chart, seeds=True)
        figure.savefig(
            text, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    names = {str(series.index): series.arm for series in chart.series}

    def mark(found: re.Match[str]) -> str:
        title = f"<title>{escape(names[found[1]])}</title>" * (found[2] == "mean")
        return f'<g data-arm="{found[1]}" class="{found[2]}">{title}'

    svg = re.sub(r'<g id="arm-(\d+)-(\w+)">', mark, text.getvalue().partition("<svg")[2])
    return Markup(f'<svg role="img" aria-label="{escape(chart.title)}"{svg}')


def render_pdf(charts: Sequence[Chart]) -> bytes:
    return pdf_of(map(_sheet, charts))


def pdf_of(figures: Iterable[Figure]) -> bytes:
    """One figure a page, each drawn only in here."""
    file = io.BytesIO()
    metadata = {"CreationDate": None, "Creator": PDF_CREATOR}
    with warnings.catch_warnings(), rc_context(_STYLE), PdfPages(file, metadata=metadata) as pages:
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for figure in figures:
            pages.savefig(figure, bbox_inches="tight")
    return file.getvalue()


def _sheet(chart: Chart) -> Figure:
    figure = Figure(figsize=(7.5, 4.2))
    figure.subplots_adjust(left=0.12, right=0.75, top=0.92, bottom=0.12)
    lines = _plot(axes := figure.subplots(), chart, seeds=False)
    axes.set(title=chart.title, ylabel=chart.metric)
    names = [f"{textwrap.fill(series.arm, 24)} ({len(series.runs)})" for series in chart.series]
    axes.legend(lines, names, title="Arm (seeds)", loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    return footnoted(figure, f"Means over seeds, with 95% bootstrap intervals. {chart.key}", *chart.notes)


def footnoted(figure: Figure, *notes: str) -> Figure:
    text = "\n".join(textwrap.fill(note, 130) for note in notes)
    figure.text(0.02, 0, text, fontsize=7, color="#555", va="top")
    return figure


def _plot(axes: Axes, chart: Chart, seeds: bool) -> list[Line2D]:
    """Returns the line of each arm's mean. The subject comes first, and is drawn on top."""
    (size, label), lines = chart.x_unit, []
    for series in reversed(chart.series):
        band, tint, measured, arm = series.band, colour(series.index), series.measured, f"arm-{series.index}"
        x, held = band.x / size, slice(max(0, measured - 1), None)
        axes.fill_between(x, band.low, band.high, color=tint, alpha=0.16, linewidth=0, gid=f"{arm}-band")
        for curve in series.runs.values() if seeds else ():
            axes.plot(curve.x / size, curve.y, color=tint, linewidth=0.6, gid=f"{arm}-seed")
        for curve in series.beside.get(BEST_CASE, {}).values():
            axes.plot(curve.x / size, curve.y, ":", color=tint, linewidth=0.8, gid=f"{arm}-best")
        for changed in (at for curve in series.beside[CHANGED].values() for at in curve.x[curve.y > 0]):
            axes.axvline(changed / size, color=tint, linestyle="-.", linewidth=1, gid=f"{arm}-changed")
        lines += axes.plot(x[:measured], band.mean[:measured], color=tint, gid=f"{arm}-mean")
        axes.plot(x[held], band.mean[held], "--.", markevery=[-1], color=tint, linewidth=1, gid=f"{arm}-held")
    if chart.target is not None:
        axes.axhline(chart.target, color="grey", linestyle=":", linewidth=1)
        axes.annotate("target", (0.01, chart.target), xycoords=axes.get_yaxis_transform(), va="bottom")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel=label, xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    return lines[::-1]
