"""Scores a PRM against a label set."""

import heapq
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any

import numpy as np

from coach.labelling.models import Models
from prm.labels import GOOD, Label, LabelledEpisode
from prm.quality import agreement, calibration, ranking
from rollout.errors import InputError, JudgeError
from rollout.types import Group, State, Transition

AT_ONCE = 16  # episodes


@dataclass(frozen=True)
class Mistake:
    episode: str
    state: State
    label: Label
    reward: float


def measure_prm(
    models: Models, episodes: Iterable[LabelledEpisode], worst: int
) -> tuple[dict[str, Any], list[Mistake]]:
    """The report, and the `worst` mistakes. What the PRM fails on lowers its accuracy, and no other figure."""
    rewards, episodes = models.rewards, iter(episodes)
    rows: list[tuple[float, float, int, str, str]] = []
    mistakes: list[Mistake] = []
    screens = total = sent = 0
    seconds, cause = 0.0, ""
    while some := list(islice(episodes, AT_ONCE)):
        for episode in some:
            models.check_elements(episode.name, [step.state for step in episode.steps])
        some = some if rewards.scores else list(map(_reviewable, some))
        total += sum(len(step.labels) for episode in some for step in episode.steps)
        if models.recipe.prm.has_learned:
            from coach.datasets.reformatting import reformat

            some = [reformat(episode, models.agent.backbone) for episode in some]
        steps = [(episode, step) for episode in some for step in episode.steps if step.labels]
        started = time.perf_counter()
        if rewards.scores:
            scores = rewards.score([Group(step.state, tuple(x.candidate for x in step.labels)) for _, step in steps])
        else:
            pairs = [(step, after) for episode in some for step, after in pairwise(episode.steps) if step.labels]
            verdicts = rewards.review([Transition(step.state, step.chosen, after.state) for step, after in pairs])
            scores = [[verdict] * len(step.labels) for (step, _), verdict in zip(pairs, verdicts, strict=True)]
        seconds += time.perf_counter() - started
        tally = rewards.end_iteration()
        sent, cause = sent + tally.sent, cause or tally.cause
        for (episode, step), own in zip(steps, scores, strict=True):
            screens += 1
            for label, reward in zip(step.labels, own, strict=True):
                if not math.isnan(reward):
                    rows.append((reward, label.value, screens, episode.template, label.source))
                    if (reward >= GOOD) != (label.value >= GOOD):
                        mistakes.append(Mistake(episode.name, step.state, label, reward))
        mistakes = heapq.nlargest(worst, mistakes, key=lambda mistake: abs(mistake.reward - mistake.label.value))
    if not total and not rewards.scores:
        raise InputError(
            f"prm.name: {models.prm_name} only reviews, and no labelled action here has the screen that followed it. "
            "Use labels of episodes with several steps."
        )
    if not rows:
        raise JudgeError(f"the PRM scored none of {total} labels: {cause or 'its format cannot say them'}")
    report = {"prm": models.prm_name, **_summarise(rows), "unscored": total - len(rows), "unscored_cause": cause}
    right = report["accuracy"] * (len(rows) / total)
    report |= {"accuracy": right, "best_case": right + report["unscored"] / total}
    return report | {"seconds": seconds, "actions_per_second": sent / seconds}, mistakes


def _reviewable(episode: LabelledEpisode) -> LabelledEpisode:
    """With only the labels of actions that ran, and whose next screen is known."""
    steps = [
        replace(step, labels=tuple(x for x in step.labels if x.candidate == step.chosen and step.chosen.device_action))
        for step in episode.steps[:-1]
    ]
    return replace(episode, steps=(*steps, *(replace(last, labels=()) for last in episode.steps[-1:])))


def _summarise(rows: list[tuple[float, float, int, str, str]]) -> dict[str, Any]:
    rewards, values, screens, templates, sources = map(np.array, zip(*rows, strict=True))
    good = values >= GOOD

    def by(names: Any) -> dict[str, Any]:
        return {str(name): agreement(rewards[names == name], good[names == name]) for name in np.unique(names) if name}

    return agreement(rewards, good) | {
        "calibration": calibration(rewards, good),
        "within_screen": ranking(rewards, good, screens),
        "templates": by(templates),
        "sources": by(sources),
    }


def describe_report(report: dict[str, Any]) -> str:
    within, always = report["within_screen"], max(report["good"], 1 - report["good"])
    lines = [
        f"{report['prm']} on {report['labels']:,} {report['split']} labels from {', '.join(report['sources'])}",
        f"  accuracy      {report['accuracy']:.1%}, or {report['balanced_accuracy']:.1%} with good and bad weighed "
        f"equally. Always giving one answer scores {always:.1%}",
        f"  AUROC         {_area(report['auroc'])}",
        f"  calibration   rewards are off by {report['calibration_error']:.3f}. Brier score {report['brier']:.3f}",
        "  in a screen   no screen has both a good and a bad label"
        if not within["screens"]
        else f"  in a screen   AUROC {_area(within['auroc'])} over {within['screens']:,} screens. "
        f"The top reward is good on {within['top_is_good']:.1%}, and a random pick on {within['random_is_good']:.1%}",
        f"  speed         {report['actions_per_second']:,.1f} actions a second",
    ]
    if report["unscored"]:
        cause = report["unscored_cause"] or "the model's format cannot say them"
        lines.append(f"  unscored      {report['unscored']:,} more labels: {cause}")
        lines.append(f"                They count as wrong in the accuracy, which is {report['best_case']:.1%} at best")
    if len(report["templates"]) > 1:
        weakest = sorted(report["templates"].items(), key=lambda pair: pair[1]["accuracy"])[:3]
        lines.append("  weakest       " + ", ".join(f"{name} {own['accuracy']:.0%}" for name, own in weakest))
    return "\n".join(lines)


def _area(auroc: float | None) -> str:
    return "needs both good and bad labels" if auroc is None else f"{auroc:.3f}"
