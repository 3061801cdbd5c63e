"""Why a run is not learning. It reads only the metrics, so a comparison can tell of any run too."""

from collections.abc import Iterable, Mapping
from typing import Any

from coach.config.needs import Needs
from coach.evaluation.trends import ENOUGH, Stretch, Trend

Row = Mapping[str, float]

INVALID = "invalid replies"
MANY_INVALID = 0.2
ALIKE = 1.05  # distinct actions for each screen
WITHOUT_GRADIENT = 2  # iterations in a row. One can be chance

_DEMONSTRATE = "Record a few successes with coach.record, and name their folder in data.train"


def lacks_gradient(row: Row, needs: Needs, warmup: int) -> bool | None:
    """None if the actor was not meant to learn in this iteration. A KL penalty's gradient does not count."""
    if "actor" not in needs.trains or needs.warms_up(int(row["iteration"]), warmup) or not _had_a_batch(row):
        return None
    return not (row.get("imitation/grad_norm") or (row.get("actor/grad_norm") and row.get("actor/advantage", 1)))


class Diagnosis:
    def __init__(self, settings: Mapping[str, Any], needs: Needs, rows: Iterable[Row] = ()) -> None:
        """`settings` are a recipe's, with dotted keys. `rows` are the metrics so far."""
        self.settings, self.needs = settings, needs
        self.causes: dict[str, str] = {}  # those that hold now, each with its advice
        self.since: dict[str, int] = {}  # all that ever have, each with the iteration at which it first did
        self._episodes = self._successes = self._best_score = 0.0
        self._idle, self._parsed, self._skipped = 0, False, 0.0
        self._trends = {name: Trend() for name in ("train/success", "eval/success", "train/finish_rate")}
        for row in rows:
            self.observe(row)

    def observe(self, row: Row) -> list[str]:
        """Gives the causes that show for the first time."""
        self._count(row)
        if not _had_a_batch(row):
            return []
        checks = {INVALID: self._invalid, "no gradient": self._no_gradient}
        if self.needs.online_rl:
            checks |= {"no success": self._no_success, "identical candidates": self._identical}
            checks |= {"stopped finishing": self._stopped_finishing, "success fell": self._fell}
        self.causes = {name: advice for name, check in checks.items() if (advice := check(row))}
        self._skipped = row.get("actor/skipped_updates", self._skipped)
        self._parsed |= row.get("train/invalid_rate", 1) < MANY_INVALID / 2
        new = [name for name in self.causes if name not in self.since]
        self.since |= dict.fromkeys(new, int(row["iteration"]))
        return new

    def _count(self, row: Row) -> None:
        episodes = row.get("train/episodes", 0)
        self._episodes += episodes
        self._successes += row.get("train/success", 0)
        self._best_score = max(self._best_score, row.get("train/score", 0))
        if (lacks := lacks_gradient(row, self.needs, self.settings["critic.warmup"])) is not None:
            self._idle = self._idle + 1 if lacks else 0
        for name, trend in self._trends.items():
            part = name.partition("/")[0]
            if name in row and (judged := row.get(f"{part}/episodes")):
                # Faults count as unsolved, and are no fall of the policy's.
                lost = row.get(f"{part}/best_case", row[name]) - row[name] if name.endswith("success") else 0
                trend.add(Stretch(judged, min(1, row[name] / (1 - lost)) if lost < 1 else 0, int(row["iteration"])))

    def _invalid(self, row: Row) -> str:
        if (share := row.get("train/invalid_rate", 0)) < MANY_INVALID:
            return ""
        if row.get("train/cut_off_rate", 0) >= share / 2:
            limit = self.settings["collection.max_tokens"]
            advice = f"Most are cut off at {limit} tokens, so raise collection.max_tokens in a new run"
        elif self._parsed and self.needs.trains:
            advice = f"They did parse earlier, so the updates are too large. {self._gentler()}"
        elif self.settings["collection.temperature"] > 1:
            advice = "Lower collection.temperature to 1 in a new run"
        else:
            advice = (
                f"Check that the model knows format.name={self.settings['format.name']}, or teach it by a warm start"
            )
        return f"{share:.0%} of replies do not parse. {advice}."

    def _no_success(self, row: Row) -> str:
        if self._successes or self._episodes < ENOUGH:
            return ""
        if row.get("train/invalid_rate", 0) >= 0.5:
            advice = "Mend the replies that do not parse first"
        elif self._best_score and not self.settings["tasks.partial_credit"]:
            advice = "Some earn partial credit, so start a run with tasks.partial_credit=true"
        elif row.get("train/finish_rate", 1) < 0.5:
            advice = f"Most run out of steps, so check tasks.max_steps and tasks.train_steps. {_DEMONSTRATE}"
        else:
            advice = f"Most finish and are judged to have failed, so try the tasks' checks by hand. {_DEMONSTRATE}"
        return f"None of {self._episodes:.0f} episodes has succeeded, so outcomes teach nothing yet. {advice}."

    def _identical(self, row: Row) -> str:
        if self.needs.candidates == 1 or self.settings.get("algorithm.resample"):
            return ""
        distinct, is_stuck = row.get("train/distinct_actions", 2), row.get("train/success", 0) < 0.5
        if distinct > ALIKE or not is_stuck or row.get("train/invalid_rate", 0) >= 0.5:
            return ""
        return f"A screen's candidates are nearly always one action, so there is no ranking. {self._explore(row)}."

    def _no_gradient(self, row: Row) -> str:
        if self._idle < WITHOUT_GRADIENT:
            return ""
        success = row.get("train/success", row.get("train/step_accuracy", 0))
        if row.get("actor/skipped_updates", 0) > self._skipped:
            advice = "Its loss or gradient is not finite, so lower actor.lr"
        elif success == 1:
            advice = "It gets everything right, so give it harder tasks"
        elif self.needs.group > 1 and not success:
            advice = (
                f"Every episode of a group fails alike. {_DEMONSTRATE}, or use ssma, whose PRM learns from failures"
            )
        elif self.needs.group > 1:
            advice = "Each task is always or never solved, so raise algorithm.group or collection.temperature"
        elif row.get("train/distinct_actions", 2) <= ALIKE and self.needs.candidates > 1:
            advice = f"Its candidates are all alike. {self._explore(row)}"
        else:
            advice = f"Nothing scores one action above another. {_DEMONSTRATE}"
        return f"The policy has had no gradient for {self._idle} iterations. {advice}."

    def _stopped_finishing(self, row: Row) -> str:
        if not (fall := self._trends["train/finish_rate"].fall) or fall[1].share > fall[0].share / 2:
            return ""
        if row.get("train/step_rewards", 0) > 0:
            advice = "Step rewards pay it to go on, so make them smaller"
        elif self.settings["prm.name"] not in ("none", "online") and self.settings.get("algorithm.prm_weight"):
            advice = "Check that the PRM approves finishing, or lower algorithm.prm_weight in a new run"
        else:
            advice = self._gentler()
        return f"The policy has stopped finishing: {_from_to(*fall)} of episodes. {advice}."

    def _fell(self, row: Row) -> str:
        harder = self.settings["curriculum.by"] != "none" or self.settings["curriculum.sampler"] != "turns"
        for name, kind in (("eval/success", "Validation"), *[("train/success", "Training")] * (not harder)):
            if fall := self._trends[name].fall:
                return f"{kind} success has fallen {_from_to(*fall)}. {self._gentler()}."
        return ""

    def _gentler(self) -> str:
        kl = "" if self.settings["actor.kl"] else ", or start a run with actor.kl=0.15 actor.kl_form=k2"
        return f"Go back to an earlier checkpoint and resume with actor.lr={self.settings['actor.lr'] / 3:.1g}{kl}"

    def _explore(self, row: Row) -> str:
        hotter = f"Start a run with collection.temperature={max(1, 1.5 * self.settings['collection.temperature']):.2g}"
        if self.since.get("identical candidates", row["iteration"]) > 1:
            return f"{hotter}, or with a lower actor.lr, since training has narrowed them"
        return f"{hotter}, or from a warm start that has trained for less long"


def _had_a_batch(row: Row) -> bool:
    """Of judged episodes, or of demonstrated steps."""
    return bool(row.get("train/episodes", "actor/skipped_updates" in row))


def _from_to(before: Stretch, after: Stretch) -> str:
    return f"from {before.share:.0%} at iteration {before.iteration} to {after.share:.0%}"
