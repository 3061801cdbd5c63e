"""What must be said beside success figures: tasks that were trained on, and inputs that changed."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from coach.comparison.arms import Arm
from coach.comparison.contest import some
from coach.comparison.reports import Test, TrainedOn
from coach.comparison.settings import algorithm_of
from coach.evaluation.diagnosis import Diagnosis


def trained_on(tests: Sequence[Test | None]) -> TrainedOn | None:
    """Over all of the tests. None if none of them says."""
    if not (known := [test.overlap for test in tests if test and test.overlap]):
        return None
    templates = sorted({name for each in known for name in (*each.templates, *each.tasks)})
    tasks, guarded = {name for each in known for name in each.tasks}, any(each.goals is not None for each in known)
    goals = {name for each in known for name in (each.templates if each.goals is None else each.goals)} - tasks
    return TrainedOn(templates=templates, tasks=sorted(tasks), goals=sorted(goals) if guarded else None)


def arm_trained_on(arm: Arm) -> TrainedOn | None:
    return trained_on([test for run in arm.runs for test in (run.start_test, run.summary.end)])


def describe_trained_on(figures: str, overlap: TrainedOn | None) -> str:
    if not overlap or not overlap.templates:
        return ""
    text = f"{figures} include templates that were trained on ({some(overlap.templates, 3)})"
    if not overlap.tasks and not overlap.goals:
        return f"{text}, with other {'seeds' if overlap.goals is None else 'goals and parameters'}."
    if overlap.tasks:
        text += f". For {some(overlap.tasks)}, they are the very same tasks"
    return f"{text}. For {some(overlap.goals)}, a goal may repeat word for word." if overlap.goals else f"{text}."


def overlap_note(arm: Arm) -> str:
    settings, overlap = arm.settings, arm_trained_on(arm)
    if settings["split.regimes"] or settings["split.adapt"]:
        validation = "Validation is on templates that were trained on, with other seeds."
        return f"{validation} {describe_trained_on('Tests', overlap)}".strip()
    if overlap:
        return describe_trained_on("Validation and tests" if overlap.goals is None else "Tests", overlap)
    if set(settings["tasks.eval"] or settings["tasks.train"]) & set(settings["tasks.train"]):
        return "Validation and tests include templates that were trained on."
    return "No test records whether the evaluated templates were trained on."


def splits_note(arm: Arm) -> str:
    """Gives the templates that have one instance apart from the rest, as a mean over the seeds."""
    rates: dict[str, list[float]] = {}
    for test in filter(None, (run.summary.end for run in arm.runs)):
        for name, own in test.splits.items():
            if own.success is not None:
                rates.setdefault(name, []).append(own.success)
    listed = ", ".join(f"{name} {fmean(own):.1%}" for name, own in rates.items())
    return listed and f"Test success by split: {listed}."


def by_arms(notes: Mapping[str, str]) -> list[str]:
    """Each arm's note once, with the arms that it is about unless that is all of them."""
    arms: dict[str, list[str]] = {}
    for arm, note in notes.items():
        arms.setdefault(note, []).append(arm)
    return [note if len(own) == len(notes) else f"{', '.join(own)}: {note}" for note, own in arms.items() if note]


def cause_notes(arms: Sequence[Arm]) -> list[str]:
    """Why runs were not learning at their end. The figures are those of the first such seed."""
    notes = []
    for arm in arms:
        seeds, advice = dict[str, list[str]](), dict[str, str]()
        for run in arm.runs:
            rows = (row for row in run.rows if "iteration" in row)
            for cause, text in Diagnosis(run.settings, algorithm_of(run.settings).needs, rows).causes.items():
                seeds.setdefault(cause, []).append(str(run.seed))
                advice.setdefault(cause, text)
        notes += [f"{arm.name}, seed{'s' * (len(own) > 1)} {some(own)}: {advice[key]}" for key, own in seeds.items()]
    return notes


def imitation_note(arm: Arm) -> str:
    imitates = (arm.settings["data.train"] or arm.settings["data.keep"]) and algorithm_of(arm.settings).needs.online_rl
    return "Training also imitates stored episodes, whose device steps are not counted." if imitates else ""


def change_notes(arms: Sequence[Arm]) -> list[str]:
    return [
        f"{arm.name}, seed {run.seed}: {some(change.changed)} changed after iteration {change.iteration}"
        f"{f' of {change.stage}' if change.stage else ''}, so figures from before and after are not alike."
        for arm in arms
        for run in arm.runs
        for change in run.changes
    ]
