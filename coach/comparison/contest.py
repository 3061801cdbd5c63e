"""Sets the arms against the best baseline on one cost, and decides whether the data name a winner."""

from collections.abc import Mapping, Sequence
from typing import Any

from coach.comparison.arms import Arm, Lineup
from coach.comparison.estimates import Cost, Figure, figure, least, median, no_figure, rank, ratio, side_of_one
from coach.comparison.inputs import measures
from coach.comparison.records import evaluation_differences
from coach.comparison.settings import evaluation_set
from coach.comparison.showing import show
from coach.config.rewards import self_grading_warning

MIN_SEEDS = 3


class Contest:
    def __init__(self, lineup: Lineup, costs: Mapping[Arm, Sequence[Cost]], target: float) -> None:
        self.lineup, self.target = lineup, target
        self.medians = {arm: median(costs[arm], arm.draws) for arm in lineup.arms}
        references = lineup.baselines or [lineup.subject]
        self.reference = min(references, key=lambda arm: rank(self.medians[arm]))
        self.best = least([self.medians[arm] for arm in references])

    def cost(self, arm: Arm) -> Figure:
        return figure(self.medians[arm])

    def ratio(self, arm: Arm) -> Figure:
        """The reference's cost over this arm's, so that more is better."""
        if any(2 * self._met_at_start(each) > len(each.runs) for each in (arm, self.reference)):
            return no_figure()
        if arm is self.reference:
            return Figure(value=1.0, censored=False, bound=None, interval=None, range=None)
        return ratio(self.best, self.medians[arm])

    def outcome(self, name: str) -> dict[str, Any]:
        """The subject's ratio under keys that start with `name`, and the verdict."""
        own = self.ratio(self.lineup.subject) if self.lineup.baselines else no_figure()
        winner, reason = self._verdict(own)
        return {
            "baseline": self.reference.name if self.lineup.baselines else None,
            name: own["value"],
            f"{name}_range": own["range"],
            f"{name}_interval": own["interval"],
            f"{name}_censored": own["censored"],
            f"{name}_bound": own["bound"],
            "winner": winner and winner.name,
            "no_winner_because": reason,
        }

    def _verdict(self, own: Figure) -> tuple[Arm | None, str | None]:
        subject, baselines = self.lineup.subject, self.lineup.baselines
        if not baselines:
            return None, "there is no ppo or grpo arm to serve as the baseline"
        # Every baseline has a say in which is the best, so all must be measured alike.
        differences = [evaluation_differences(subject.typical, arm.typical) for arm in baselines]
        if keys := dict.fromkeys(key for settings, inputs in differences for key in (*settings, *inputs)):
            return None, f"the evaluation sets differ in {some(list(keys))}"
        changes = [change for arm in (subject, *baselines) for run in arm.runs for change in run.changes]
        if names := sorted({name for change in changes for name in change.changed if measures(name)}):
            return None, f"the evaluation set changed during training, in {some(names)}"
        side = side_of_one(own["interval"])
        rival = min(baselines, key=lambda arm: self.medians[arm].high[0]) if side < 0 else self.reference
        if self._met_at_start(subject) or self._met_at_start(rival):
            return None, "the target was met before training"
        if few := [f"{arm.name} has {len(arm.runs)}" for arm in (subject, rival) if len(arm.runs) < MIN_SEEDS]:
            return None, f"both arms need at least {MIN_SEEDS} seeds, and {' and '.join(few)}"
        if side > 0:
            return subject, None
        # The best of several baselines is ahead by luck more often than any one of them.
        if side < 0 and side_of_one(ratio(self.medians[rival], self.medians[subject])["interval"]) < 0:
            return rival, None
        return None, "no one baseline is clearly ahead" if side else self._doubt(own)

    def _doubt(self, own: Figure) -> str:
        runs = [run for arm in (self.lineup.subject, *self.lineup.baselines) for run in arm.runs]
        if any(run.hides(self.target) for run in runs):
            return "the interval includes 1, and faulted episodes leave it open when the target was reached"
        if own["value"] is None:
            return "too few runs reached the target" if own["censored"] else "there is no ratio"
        if own["range"] and not own["censored"] and not side_of_one(own["range"]):
            return "the interval includes 1, as the validations are too far apart to say which arm got there first"
        return "the interval includes 1"

    def _met_at_start(self, arm: Arm) -> int:
        return sum(bool((row := run.reaching(self.target)) and not row["device_steps"]) for run in arm.runs)


def some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def fairness_warnings(lineup: Lineup, target: float) -> list[str]:
    """What a reader should know before trusting a ratio."""
    warnings, subject = [], lineup.subject
    for arm in lineup.arms[1:]:
        pair = [evaluation_set(each.settings) for each in (arm, subject)]
        keys, inputs = evaluation_differences(arm.typical, subject.typical)
        changes = ["{} is {:.120} against {:.120}".format(key, *show(key, pair)) for key in keys]
        if changes := changes + [f"the content of {some(inputs)} differs"] * bool(inputs):
            warnings.append(f"{arm.name} and {subject.name} have different evaluation sets: {'; '.join(changes)}.")
    warnings += [f"{arm.name}: {text}" for arm in lineup.arms if (text := self_grading_warning(arm.settings))]
    if few := [f"{arm.name} has {len(arm.runs)}" for arm in lineup.arms if len(arm.runs) < MIN_SEEDS]:
        which = "no arm has enough" if len(few) == len(lineup.arms) > 2 else ", ".join(few)
        warnings.append(f"Too few seeds: {which}. An arm needs {MIN_SEEDS} to win or lose, or for honest intervals.")
    reaching = {arm.name: [run.reaching(target) for run in arm.runs] for arm in lineup.arms}
    if early := [name for name, rows in reaching.items() if any(row and not row["device_steps"] for row in rows)]:
        warnings.append(f"Runs of {', '.join(early)} met the target before training. Choose a higher --target.")
    if live := [arm.name for arm in lineup.arms if not all(run.summary.finished for run in arm.runs)]:
        warnings.append(f"Runs of {', '.join(live)} are unfinished, and count as far as they got.")
    return warnings
