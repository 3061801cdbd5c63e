"""metrics.jsonl and TensorBoard, and the metrics that come from episodes alone."""

import json
import logging
import math
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from torch.utils.tensorboard import SummaryWriter

from coach.storage.runs import METRICS_FILE, METRICS_VERSION, read_metrics
from prm.monitor import LONGEST
from rollout.io.files import write_text
from rollout.types import Episode, steps_of

log = logging.getLogger(__name__)


class MetricsLog:
    def __init__(self, folder: Path, saved: Mapping[str, float]) -> None:
        """`saved` is the latest checkpoint's row, if there is one. Later rows go, and will be written again."""
        self.path, last = folder / METRICS_FILE, int(saved.get("iteration", 0))
        rows = [row for row in read_metrics(folder) if row["iteration"] < last] + [dict(saved)] * bool(saved)
        write_text(self.path, "".join(map(_line, rows)))
        self.recent = deque(rows, LONGEST)
        self.board = SummaryWriter(str(folder / "tensorboard"), purge_step=last)
        self._plot(saved)

    def write(self, row: dict[str, float]) -> None:
        self.recent.append(row)
        with self.path.open("a") as file:
            file.write(_line(row))
        self._plot(row)

    def amend(self, row: dict[str, float]) -> None:
        """Replaces the row of its iteration."""
        folder, iteration = self.path.parent, int(row["iteration"])
        rows = [row if old["iteration"] == iteration else old for old in read_metrics(folder)]
        write_text(self.path, "".join(map(_line, rows)))
        self.recent = deque(rows, LONGEST)
        self.board.close()  # TensorBoard drops the points that follow a late one, so they are all plotted again
        self.board = SummaryWriter(str(folder / "tensorboard"), purge_step=iteration)
        for each in rows:
            if each["iteration"] >= iteration:
                self._plot(each)

    def close(self) -> None:
        self.board.close()

    def _plot(self, row: Mapping[str, float]) -> None:
        for name, value in row.items():
            self.board.add_scalar(name, value, row["iteration"])
        self.board.flush()


def _line(row: Mapping[str, float]) -> str:
    return json.dumps({"version": METRICS_VERSION, **row}) + "\n"


def invalid_replies(episodes: Sequence[Episode]) -> list[str]:
    """A few, to show."""
    texts = (candidate.text for step in steps_of(episodes) for candidate in step.candidates if not candidate.action)
    return list(dict.fromkeys(texts))[:3]


def episode_metrics(
    episodes: Sequence[Episode], policy_version: int = 0, planned: int = 0, max_tokens: float = math.inf
) -> dict[str, float]:
    """`episodes` has every try at `planned` tasks, which by default have one try each."""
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
    invalid = [candidate for candidate in candidates if candidate.action is None]
    if cut_off := sum(len(candidate.tokens) >= max_tokens for candidate in invalid):
        metrics["train/cut_off_rate"] = cut_off / len(candidates)
    scores = [episode.outcome.score for episode in judged if episode.outcome and not episode.outcome.verdict]
    if any(0 < score < 1 for score in scores):
        metrics["train/score"] = fmean(scores)
    if any(step.reward for step in steps):
        metrics["train/step_rewards"] = math.fsum(step.reward for step in steps) / len(judged)
    wins, planned = sum(episode.success for episode in judged), planned or len(episodes)
    return metrics | {
        "train/success": wins / planned,
        "train/best_case": (wins + planned - len(judged)) / planned,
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
