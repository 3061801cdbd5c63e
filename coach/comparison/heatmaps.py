"""The accuracy matrices of runs with stages, as a page, as CSV and as PDF."""

from collections.abc import Iterator
from dataclasses import dataclass

from matplotlib.figure import Figure

from coach.comparison.analysis import Json
from coach.comparison.drawing import footnoted, pdf_of
from coach.comparison.exports import as_text, csv_of
from coach.comparison.page import templates
from coach.comparison.stages import tables
from coach.comparison.wording import faulted
from coach.storage.continual import MEASURES


@dataclass(frozen=True)
class HeatMap:
    arm: str
    seed: int
    measure: str
    stages: list[str]
    matrix: list[list[float]]
    beside: dict[str, list[list[float]]]  # `faults` and `best_case`, if any episode faulted

    def faulted(self, row: int, column: int) -> str:
        return faulted({name: matrix[row][column] for name, matrix in self.beside.items()})

    @property
    def title(self) -> str:
        return f"{self.arm}, seed {self.seed}"

    @property
    def rows(self) -> list[str]:
        return ["at the start", *(f"after {stage}" for stage in self.stages)][: len(self.matrix)]


def heat_maps(figures: Json) -> Iterator[HeatMap]:
    for measure in MEASURES:
        for arm in figures["arms"]:
            for run in (run for run in arm["runs"] if measure in run["measures"]):
                own = run["measures"][measure]
                beside = {name: own[name] for name in ("faults", "best_case") if name in own}
                yield HeatMap(arm["name"], run["seed"], measure, run["stages"], own["matrix"], beside)


def render_page(figures: Json) -> str:
    page = templates().get_template("stages.html")
    return page.render(figures=figures, tables=tables(figures), maps=list(heat_maps(figures)), titles=MEASURES)


def render_csv(figures: Json) -> str:
    """Stage 0 is the start."""
    rows = [
        (as_text(each.arm), each.seed, measure, after, as_text(stage), f"{value:.6g}")
        for each in heat_maps(figures)
        for measure, matrix in ({each.measure: each.matrix} | each.beside).items()
        for after, row in enumerate(matrix)
        for stage, value in zip(each.stages, row, strict=True)
    ]
    return csv_of([("arm", "seed", "measure", "after_stage", "tested", "value"), *rows])


def render_pdf(figures: Json) -> bytes:
    return pdf_of(footnoted(_draw(heat), *figures["notes"]) for heat in heat_maps(figures))


def _draw(heat: HeatMap) -> Figure:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.imshow(heat.matrix, cmap="Blues", vmin=0, vmax=1.6, aspect="auto")  # light enough for black figures
    axes.set_xticks(range(len(heat.stages)), heat.stages)
    axes.set_yticks(range(len(heat.rows)), heat.rows)
    axes.set(title=f"{MEASURES[heat.measure]}: {heat.title}", xlabel="Tested on")
    for y, row in enumerate(heat.matrix):
        for x, value in enumerate(row):
            text = f"{value:.0%}\n{heat.faulted(y, x)}".strip().replace(", ", "\n")
            axes.text(x, y, text, ha="center", va="center", weight="bold" if x == y - 1 else "normal")
    return figure
