"""The curves as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from coach.comparison.charts import Chart, Series

COLUMNS = ("arm", "seed", "metric", "axis", "x", "value", "low", "high", "runs_ended")


def render_csv(charts: Sequence[Chart]) -> str:
    return csv_of([COLUMNS, *(row for chart in charts for series in chart.series for row in _rows(chart, series))])


def csv_of(rows: Iterable[Sequence[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def _rows(chart: Chart, series: Series) -> Iterator[list[object]]:
    """Each run's own points under its seed, and the arm's mean with the seed left empty."""
    name, band = as_text(series.arm), series.band
    for metric, runs in ({chart.metric: series.runs} | (series.beside if chart.target else {})).items():
        for seed, curve in runs.items():
            for point in zip(curve.x, curve.y, strict=True):
                yield [name, seed, metric, chart.axis, *map(_short, point), "", "", ""]
    for x, mean, low, high, held in zip(band.x, band.mean, band.low, band.high, band.held, strict=True):
        spread = [_short(low), _short(high)] if len(series.runs) > 1 else ["", ""]
        yield [name, "", chart.metric, chart.axis, _short(x), _short(mean), *spread, held]


def as_text(name: str) -> str:
    """A spreadsheet would run "=A1" or "-kl" as a formula, and read "1e-4" as a number."""
    return name if name[:1].isalpha() else f"'{name}"


def _short(value: float) -> str:
    return f"{value:.10g}"
