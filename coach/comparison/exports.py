"""The curves as CSV and as PDF."""

import csv
import io
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from coach.comparison.charts import HELD_NOTE, Chart, colour

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS = ("arm", "seed", "metric", "axis", "x", "value", "low", "high", "runs_ended")


def render_csv(charts: Sequence[Chart]) -> str:
    """Each run's own points under its seed, and the arm's mean with the seed left empty."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    for chart in charts:
        for series in chart.series:
            name, band = as_text(series.arm), series.band
            for seed, curve in series.runs.items():
                for point in zip(curve.x, curve.y, strict=True):
                    writer.writerow([name, seed, chart.metric, chart.axis, *map(_short, point), "", "", ""])
            for x, mean, low, high, held in zip(band.x, band.mean, band.low, band.high, band.held, strict=True):
                spread = [_short(low), _short(high)] if len(series.runs) > 1 else ["", ""]
                writer.writerow([name, "", chart.metric, chart.axis, _short(x), _short(mean), *spread, held])
    return text.getvalue()


def render_pdf(charts: Sequence[Chart]) -> bytes:
    return pdf_of(map(_draw, charts))


def pdf_of(figures: Iterable["Figure"]) -> bytes:
    """One figure a page, each drawn only in here. The same runs give the same bytes."""
    from matplotlib import rc_context  # slow to import, and only this export needs it
    from matplotlib.backends.backend_pdf import PdfPages

    file = io.BytesIO()
    style: Any = {"pdf.fonttype": 42, "text.parse_math": False, "text.usetex": False, "font.size": 9}
    with warnings.catch_warnings(), rc_context(style), PdfPages(file, metadata={"CreationDate": None}) as pages:
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for figure in figures:
            pages.savefig(figure)
    return file.getvalue()


def _draw(chart: Chart) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(7.5, 4.2))
    figure.subplots_adjust(left=0.12, right=0.75, top=0.92, bottom=0.19)
    axes, (size, label), lines = figure.subplots(), chart.x_unit, []
    for series in chart.series:
        band, tint, whole = series.band, colour(series.index), series.measured
        x, held = band.x / size, slice(max(0, whole - 1), None)
        axes.fill_between(x, band.low, band.high, color=tint, alpha=0.12, linewidth=0)
        lines += axes.plot(x[:whole], band.mean[:whole], color=tint, marker="o" if whole == 1 else "")
        axes.plot(x[held], band.mean[held], color=tint, linestyle="--", linewidth=1)
    if chart.target is not None:
        axes.axhline(chart.target, color="black", linestyle=":", linewidth=0.8)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(title=chart.title, xlabel=label, ylabel=chart.metric, xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    names = [f"{textwrap.fill(series.arm, 24)} ({len(series.runs)})" for series in chart.series]
    axes.legend(lines, names, title="Arm (seeds)", loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    figure.text(0.12, 0.03, f"Means over seeds, with 95% bootstrap intervals. {HELD_NOTE}", fontsize=7, color="#555")
    return figure


def as_text(name: str) -> str:
    """A spreadsheet would run "=A1" or "-kl" as a formula, and read "1e-4" as a number."""
    return name if name[:1].isalpha() else f"'{name}"


def _short(value: float) -> str:
    return f"{value:.10g}"
