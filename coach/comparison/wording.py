"""Figures as words and tables, for both the terminal and the page."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from coach import tables
from coach.comparison.analysis import Json
from coach.comparison.estimates import Figure

WIDTH = 116
NOTHING = "-"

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


def cell(figure: Figure, style: Style, spread: bool = True) -> Cell:
    if (value := figure["value"]) is None:
        return Cell("unknown" if figure["censored"] else NOTHING)
    text = f"{figure['bound'].replace('_', ' ')} {style(value)}" if figure["bound"] else style(value)
    if not spread or not figure["interval"]:
        return Cell(text)
    low, high = figure["interval"][0] or 0, figure["interval"][1]
    if high is None:
        return Cell(text, f"{style(low)} or more" if low else "unbounded")
    return Cell(text, f"{style(low)} to {style(high)}")


def ratio_cell(outcome: Json, key: str) -> Cell:
    bound, interval = outcome[f"{key}_bound"], outcome[f"{key}_interval"]
    return cell(Figure(value=outcome[key], censored=bool(bound), bound=bound, interval=interval), number)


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


def headlines(figures: Json) -> list[tuple[str, Cell, Json]]:
    """Each ratio of the subject: its title, its value, and the outcome that holds its verdict."""
    lines = [("Efficiency ratio", ratio_cell(figures, "efficiency_ratio"), figures)]
    if labels := figures["with_labels"]:
        title = f"With {labels['label_steps']:,} steps charged for labels"
        lines.append((title, ratio_cell(labels, "efficiency_ratio"), labels))
    projection = figures["projection"]
    return [*lines, (f"Wall-time ratio at {describe_devices(figures)}", ratio_cell(projection, "ratio"), projection)]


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
        test = cell(arm["test_success"], percent)
        if 0 < arm["tested"] < arm["seeds"]:
            test = Cell(test.text, f"{test.detail}, {arm['tested']} of {arm['seeds']} seeds".lstrip(", "))
        start, final = (cell(arm[key], percent, spread=False) for key in ("start_success", "final_success"))
        rows.append([start, final, cell(arm["mean_success"], percent), test])
    return Table(["Validation at start", "At end", mean, "Test at end"], rows)


def regime_table(figures: Json) -> Table:
    regimes = list(dict.fromkeys(regime for arm in figures["arms"] for regime in arm["regimes"]))

    def cells(own: Json | None) -> list[Cell]:
        return [cell(own["start"], percent, spread=False), cell(own["gain"], points)] if own else [Cell(NOTHING)] * 2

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
    blocks = [wrap(describe_target(figures), f"Brackets hold 95% intervals. {describe_ratios(figures)}")]
    filled = [table(figures) for table in (steps_table, success_table, regime_table, cost_table)]
    blocks += [columns(names, table) for table in filled if table.header]
    lines = [verdict(figures)]
    if figures["baseline"]:
        lines = [
            f"{title}: {_inline(value)}, {outcome['baseline']} divided by {figures['subject']}. {verdict(outcome)}"
            for title, value, outcome in headlines(figures)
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
