"""metrics.jsonl and TensorBoard, and the metrics that come from episodes alone."""

import json
import logging
import math
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from statistics import fmean

from torch.utils.tensorboard import SummaryWriter

from coach.hacking import LONGEST
from rollout.store import write_text
from rollout.types import Episode

METRICS_VERSION = 1
INVALID_WARNING = 0.2

log = logging.getLogger(__name__)


class MetricsLog:
    def __init__(self, folder: Path, first_iteration: int) -> None:
        """Drops rows from `first_iteration` on: they came after the checkpoint, and will be written again."""
        self.path = folder / "metrics.jsonl"
        lines = self.path.read_text().splitlines(keepends=True) if self.path.exists() else []
        write_text(self.path, "".join(lines[:first_iteration]))
        self.recent = deque(map(json.loads, lines[:first_iteration][-LONGEST:]), LONGEST)
        self.board = SummaryWriter(str(folder / "tensorboard"), purge_step=first_iteration)

    def write(self, metrics: Mapping[str, float | None]) -> None:
        row = {name: value for name, value in metrics.items() if value is not None and math.isfinite(value)}
        self.recent.append(row)
        with self.path.open("a") as file:
            file.write(json.dumps({"version": METRICS_VERSION, **row}) + "\n")
        for name, value in row.items():
            self.board.add_scalar(name, value, row["iteration"])
        self.board.flush()

    def close(self) -> None:
        self.board.close()


class Unlogged:
    """The log of a rank that is not the first."""

    def __init__(self) -> None:
        self.recent: deque[dict[str, float]] = deque([{}])

    def write(self, metrics: Mapping[str, float | None]) -> None:
        pass

    def close(self) -> None:
        pass


def open_log(folder: Path, first_iteration: int, leads: bool) -> AbstractContextManager[MetricsLog | Unlogged]:
    return closing(MetricsLog(folder, first_iteration) if leads else Unlogged())


def episode_metrics(episodes: Sequence[Episode], policy_version: int = 0) -> dict[str, float]:
    judged = [episode for episode in episodes if episode.outcome]
    metrics: dict[str, float] = {"train/episodes": len(judged), "train/faults": len(episodes) - len(judged)}
    if refusals := [reason for episode in judged for reason in episode.refusals]:
        log.warning("The devices refused %d actions, such as: %s", len(refusals), refusals[0])
    if solved := [e.task.template for e in judged if e.outcome and e.outcome.solved_at_reset]:
        log.warning("%d episodes were solved as they started: %s", len(solved), ", ".join(sorted(set(solved))))
    if not judged:
        return metrics
    steps = [step for episode in judged for step in episode.steps]
    candidates = [candidate for step in steps for candidate in step.candidates]
    invalid = [candidate.text for candidate in candidates if candidate.action is None]
    if len(invalid) >= INVALID_WARNING * len(candidates):
        examples = ", ".join(f"{text!r:.60}" for text in list(dict.fromkeys(invalid))[:3])
        advice = "Check format.name and collection.max_tokens, or lower actor.lr"
        log.warning(
            "%.0f%% of replies do not parse, such as %s. %s.", 100 * len(invalid) / len(candidates), examples, advice
        )
    return metrics | {
        "train/success": fmean(episode.success for episode in judged),
        "train/finish_rate": fmean(episode.end == "finished" for episode in judged),
        "train/side_effect_rate": fmean(bool(e.outcome and e.outcome.side_effects) for e in judged),
        "train/ask_rate": fmean(episode.asked for episode in judged),
        "train/solved_at_reset": len(solved),
        "train/refused_actions": len(refusals),
        "train/staleness": max(
            0, policy_version - min((c.policy_version for c in candidates if c.log_probs), default=math.inf)
        ),
        "train/episode_length": len(steps) / len(judged),
        "train/invalid_rate": len(invalid) / len(candidates),
        "train/distinct_actions": fmean(len({candidate.action for candidate in step.candidates}) for step in steps),
        "train/distinct_screens": len({step.state.screen.digest for step in steps}),
    }
