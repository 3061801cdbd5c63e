"""Figures as words and tables, for both the terminal and the page."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from coach import tables
from coach.comparison.analysis import Json
from coach.comparison.estimates import Figure

WIDTH = 116
NOTHING = "-"
RANGES = "Where a run reached the target somewhere between two validations, its figures are ranges."
_SPREADS = {"start_success": False, "final_success": False, "mean_success": True, "test_success": True}

Style = Callable[[float], str]


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Cell]]  # one per arm, without its name


def count(value: float) -> str:
    return f"{value:,.0f}"


def number(value: float) -> str:
    return count(value) if abs(value) >= 100 else f"{value:.3g}"


def percent(value: float) -> str:
    return f"{value:.1%}"


def points(value: float) -> str:
    return f"{100 * value:+.1f}"


def duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{number(seconds / size)} {unit}"


def plural(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def between(*ends: float | None, style: Style) -> str:
    low, high = ends
    if high is None:
        return f"at least {style(low)}" if low else "unknown"
    return f"{style(low)} to {style(high)}" if low else f"at most {style(high)}"


def faulted(figures: Json | None) -> str:
    if not figures or not figures.get("faults"):
        return ""
    return f"{count(figures['faults'])} faulted, at best {percent(figures['best_case'])}"


def noted(cell: Cell, *notes: str) -> Cell:
    return Cell(cell.text, "; ".join(filter(None, (cell.detail, *notes))))


def crossing(run: Json, key: str, style: Style) -> str:
    """What one run spent to reach the target."""
    floor = run["short_at"][key]
    if run["censored"]:
        return f"over {style(floor)}"
    return between(floor, run[key], style=style) if floor != run[key] else style(floor)


def cell(figure: Figure, style: Style, spread: bool = True) -> Cell:
    if (value := figure["value"]) is None:
        return Cell("unknown" if figure["censored"] else NOTHING)
    text = f"{figure['bound'].replace('_', ' ')} {style(value)}" if figure["bound"] else style(value)
    if figure["range"] and not figure["bound"]:
        text = between(*figure["range"], style=style)
    if not spread or not figure["interval"]:
        return Cell(text)
    low, high = figure["interval"][0] or 0, figure["interval"][1]
    if high is None:
        return Cell(text, f"{style(low)} or more" if low else "unbounded")
    return Cell(text, f"{style(low)} to {style(high)}")


def ratio_of(outcome: Json, key: str) -> Figure:
    bound, interval, limits = (outcome[f"{key}_{part}"] for part in ("bound", "interval", "range"))
    return Figure(value=outcome[key], censored=bool(bound), bound=bound, interval=interval, range=limits)


def say_ratio(ratio: Figure, baseline: str, subject: str, cost: str) -> str:
    """`cost` is such as "many device steps"."""
    low, high = ratio["range"] or (ratio["value"], ratio["value"])
    if not low and high is None:
        return f"The runs do not say whether {subject} or {baseline} needs more."
    slower, faster = baseline, subject
    if high and high <= 1:
        slower, faster, low, high = subject, baseline, 1 / high, 1 / low if low else None
    times = number(low) if low and low == high else between(low, high, style=number)
    doubt = ", so either may be ahead" if (low or 0) < 1 else ""
    return f"By the medians, {slower} needs {times} times as {cost} as {faster}{doubt}."


def describe_target(figures: Json) -> str:
    source = "" if figures["target_source"] == "given" else f" ({figures['target_source']})"
    return f"Target: {100 * figures['target']:g}% validation success{source}."


def describe_ratios(figures: Json) -> str:
    role = "the best baseline" if figures["baseline"] else "the subject, as there is no baseline"
    return f"Ratios are against {figures['ratios_against']}, {role}. Above 1 is better."


def verdict(outcome: Json) -> str:
    return f"Winner: {outcome['winner']}." if outcome["winner"] else f"No winner: {outcome['no_winner_because']}."


def describe_break_even(figures: Json) -> str:
    if not (point := figures["projection"]["break_even"]):
        return ""
    subject, latency = figures["subject"], number(point["latency"] or 0)
    if point["latency"] is None:
        return {
            "always": f"By the medians, {subject} is ahead at every latency.",
            "never": f"By the medians, {subject} is not ahead at any latency.",
            "unknown": "The runs do not fix a break-even latency.",
        }[point["ahead"]]
    more = ", and perhaps elsewhere too" if point["censored"] else ", where the two break even"
    return f"By the medians, {subject} is ahead {point['ahead']} {latency} s per step{more}."


def describe_devices(figures: Json) -> str:
    projection = figures["projection"]
    return f"{projection['latency']:g} s per step on {plural(projection['devices'], 'device')}"


def headlines(figures: Json) -> list[tuple[str, Cell, str, Json]]:
    """Each ratio of the subject: its title, its value, that in words, and the outcome that holds its verdict."""

    def line(title: str, outcome: Json, key: str, cost: str) -> tuple[str, Cell, str, Json]:
        ratio, rival = ratio_of(outcome, key), outcome["baseline"]
        if sum(arm["role"] == "baseline" for arm in figures["arms"]) > 1:  # a censored one may not be the best
            rival = "the best baseline" if ratio["censored"] else f"the best baseline ({rival})"
        return title, cell(ratio, number), say_ratio(ratio, rival, figures["subject"], cost), outcome

    lines = [line("Efficiency ratio", figures, "efficiency_ratio", "many device steps")]
    if labels := figures["with_labels"]:
        title = f"With {labels['label_steps']:,} steps charged for labels"
        lines.append(line(title, labels, "efficiency_ratio", "many device steps"))
    title = f"Wall-time ratio at {describe_devices(figures)}"
    return [*lines, line(title, figures["projection"], "ratio", "much time")]


def steps_table(figures: Json) -> Table:
    header = ["Reached", "Steps to target", "Ratio"]
    rows = [
        [Cell(f"{arm['reached']} of {arm['seeds']}"), cell(arm["steps_to_target"], count), cell(arm["ratio"], number)]
        for arm in figures["arms"]
    ]
    if figures["with_labels"]:
        header += ["Steps with labels", "Ratio with labels"]
        for row, arm in zip(rows, figures["arms"], strict=True):
            labels = arm["with_labels"]
            row += [cell(labels["steps_to_target"], count, spread=False), cell(labels["ratio"], number)]
    return Table(header, rows)


def success_table(figures: Json) -> Table:
    span = figures["common_span"]
    mean = f"Mean to {count(span[1])} steps" if span else "Mean"
    rows = []
    for arm in figures["arms"]:
        start, final, area, test = (
            noted(cell(arm[key], percent, spread), faulted(arm["faults"].get(key))) for key, spread in _SPREADS.items()
        )
        if 0 < arm["tested"] < arm["seeds"]:
            test = noted(test, f"{arm['tested']} of {arm['seeds']} seeds")
        rows.append([start, final, area, test])
    return Table(["Validation at start", "At end", mean, "Test at end"], rows)


def regime_table(figures: Json) -> Table:
    regimes = list(dict.fromkeys(regime for arm in figures["arms"] for regime in arm["regimes"]))

    def cells(own: Json | None) -> list[Cell]:
        if not own:
            return [Cell(NOTHING)] * 2
        low, high = map(points, own["gain_range"])
        doubt = f"{own['faults']} faulted, so {low} to {high}" if own["faults"] else ""
        start = noted(cell(own["start"], percent, spread=False), faulted(own["start_faults"]))
        return [start, noted(cell(own["gain"], points), doubt)]

    header = [title for regime in regimes for title in (f"{regime.capitalize()} at start", "Gain")]
    return Table(
        header, [[c for regime in regimes for c in cells(arm["regimes"].get(regime))] for arm in figures["arms"]]
    )


def cost_table(figures: Json) -> Table:
    rows = [
        [
            cell(arm["candidates_to_target"], count, spread=False),
            cell(arm["seconds_to_target"], duration, spread=False),
            cell(arm["projection"]["seconds"], duration, spread=False),
            cell(arm["projection"]["ratio"], number),
        ]
        for arm in figures["arms"]
    ]
    return Table(["Candidates to target", "Time to target", "Projected time", "Projected ratio"], rows)


def render_text(figures: Json) -> str:
    names = [arm["name"] for arm in figures["arms"]]
    blocks = [wrap(describe_target(figures), RANGES, f"Brackets hold 95% intervals. {describe_ratios(figures)}")]
    filled = [table(figures) for table in (steps_table, success_table, regime_table, cost_table)]
    blocks += [columns(names, table) for table in filled if table.header]
    blocks.append(wrap(*figures["notes"]))
    lines = [verdict(figures)]
    if figures["baseline"]:
        lines = [
            f"{title}: {_inline(value)}. {said} {verdict(outcome)}"
            for title, value, said, outcome in headlines(figures)
        ]
    blocks.append(wrap(*lines, describe_break_even(figures)))
    blocks.append(wrap(*(f"Warning: {warning}" for warning in figures["warnings"])))
    return "\n\n".join(filter(None, blocks))


def _inline(cell: Cell) -> str:
    return f"{cell.text} [{cell.detail}]" if cell.detail else cell.text


def columns(names: Sequence[str], table: Table) -> str:
    rows = [["Arm", *table.header], *([name, *map(_inline, row)] for name, row in zip(names, table.rows, strict=True))]
    return "\n".join(tables.table(rows, "left", indent=""))


def wrap(*lines: str) -> str:
    return "\n".join(
        textwrap.fill(line, WIDTH, subsequent_indent="  ", break_on_hyphens=False) for line in lines if line
    )
