"""Sends each of a planner's steps to the grounder for its verb."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from coach.config.models import GrounderConfig
from coach.grounding.grounders import LocalGrounder, Question
from rollout.actions import Action, Intent, LongPress, Tap
from rollout.errors import DeviceFault, InputError, JudgeError, ModelFault, SettingError
from rollout.formats.steps import TOUCHES, VERBS, literal_action
from rollout.model.backbone import Backbone
from rollout.plugins import build_plugin, locate
from rollout.pool import Actor, Turn
from rollout.types import Candidate, Group, State

BUILT_IN = {
    "local": "coach.grounding.grounders:LocalGrounder",
    "endpoint": "coach.grounding.grounders:EndpointGrounder",
}

Answer = Action | None | DeviceFault


def open_grounders(section: GrounderConfig) -> dict[str, Any]:
    """By verb. A local one is checked here, and not yet loaded."""
    grounders: dict[str, Any] = {}
    for key, route, verbs in section.served():
        try:
            grounder = build_plugin(key, route.name, route.args, BUILT_IN)
        except SettingError as error:
            (blamed, problem), own = (
                error.args,
                {"model.name": f"{key}.args.model", "format.name": f"{key}.args.format"},
            )
            raise SettingError(own.get(blamed, blamed), problem) from error
        if not (isinstance(grounder, LocalGrounder) or callable(getattr(grounder, "ground", None))):
            raise InputError(f"{key}.name: {route.name} is not a grounder. Give it ground(screen, intent).")
        grounders |= dict.fromkeys(verbs, grounder)
    return grounders


def try_grounders(section: GrounderConfig, state: State) -> None:
    for verb, grounder in open_grounders(section).items():
        if not isinstance(grounder, LocalGrounder):
            trial = Intent(verb, "down" if verb == "scroll" else "the first icon")
            if isinstance(fault := _ask(grounder, (state.screen, trial)), DeviceFault):
                raise InputError(f"grounder: on a trial step, {fault}.")


class Grounding:
    def __init__(self, section: GrounderConfig, beside: Backbone, micro_batch: int) -> None:
        self.section, self.beside, self.micro_batch = section, beside, micro_batch
        self.count = 0  # of steps that a grounder was asked about
        self._grounders: dict[str, Any] | None = None
        self._lock = threading.Lock()

    @property
    def grounders(self) -> dict[str, Any]:
        """Loaded on first use, since exporting needs none."""
        with self._lock:
            if self._grounders is None:
                grounders = open_grounders(self.section)
                for local in {each for each in grounders.values() if isinstance(each, LocalGrounder)}:
                    local.load(self.beside, self.micro_batch)
                self._grounders = grounders
            return self._grounders

    def executing(self, actor: Actor) -> Actor:
        """Grounds only the first candidate, which is the one that the device runs."""

        def act(turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...] | DeviceFault]:
            drawn = list(actor(turns))
            rows = {row: own for row, own in enumerate(drawn) if not isinstance(own, DeviceFault)}
            firsts = self._ground([Group(turns[row].state, own[:1]) for row, own in rows.items()])
            for (row, own), first in zip(rows.items(), firsts, strict=True):
                drawn[row] = first if isinstance(first, DeviceFault) else (*first, *own[1:])
            return drawn

        return act

    def every(self, groups: Sequence[Group]) -> list[tuple[Candidate, ...]]:
        """For those who judge by where an action lands. Raises DeviceFault if a grounder fails."""
        grounded = []
        for own in self._ground(groups):
            if isinstance(own, DeviceFault):
                raise own
            grounded.append(own)
        return grounded

    def _ground(self, groups: Sequence[Group]) -> list[tuple[Candidate, ...] | DeviceFault]:
        wanted = [
            {
                c: (group.state.screen, c.action)
                for c in group.candidates
                if isinstance(c.action, Intent) and not c.grounded
            }
            for group in groups
        ]
        answers = self._answer(list(dict.fromkeys(question for own in wanted for question in own.values())))
        results: list[tuple[Candidate, ...] | DeviceFault] = []
        for group, own in zip(groups, wanted, strict=True):
            found: dict[Candidate, Any] = {candidate: answers[question] for candidate, question in own.items()}
            faults = [answer for answer in found.values() if isinstance(answer, DeviceFault)]
            grounded = (replace(c, grounded=found[c]) if c in found else c for c in group.candidates)
            results.append(faults[0] if faults else tuple(grounded))
        return results

    def _answer(self, questions: Sequence[Question]) -> dict[Question, Answer]:
        answers: dict[Question, Answer] = {}
        for verb in dict.fromkeys(intent.verb for _, intent in questions):
            own, grounder = [each for each in questions if each[1].verb == verb], self.grounders.get(verb)
            found: Sequence[Answer]
            if grounder is None:
                found = list(map(_literal, own))
            elif isinstance(grounder, LocalGrounder):
                found = grounder.ground_batch(own)
            else:
                with ThreadPoolExecutor(getattr(grounder, "concurrency", 1)) as threads:
                    found = list(threads.map(partial(_ask, grounder), own))
            self.count += len(own) if grounder else 0
            answers |= zip(own, map(_fitting, own, found), strict=True)
        return answers


def _literal(question: Question) -> Action | None:
    try:
        return literal_action(question[1], question[0].size)
    except ValueError:  # a plug-in format's own verb
        return None


def _ask(grounder: Any, question: Question) -> Answer:
    try:
        action = grounder.ground(*question)
    except Exception as error:
        return ModelFault(f"the grounder failed: {error if isinstance(error, JudgeError) else locate(error)}")
    if action is None or isinstance(action, Action):
        return action
    return ModelFault(f"the grounder failed: it gave {action!r:.80}; return an action such as Tap(x, y), or None")


def _fitting(question: Question, answer: Answer) -> Answer:
    """The planner chooses what to do, and the grounder only where. So it cannot, say, end the episode."""
    (width, height), verb = question[0].size, question[1].verb
    if isinstance(answer, Tap | LongPress):
        if not (0 <= answer.x < width and 0 <= answer.y < height):
            return None
        if verb in TOUCHES:
            return (Tap if verb == "tap" else LongPress)(answer.x, answer.y)
    return answer if isinstance(answer, (DeviceFault, *VERBS.get(verb, ()))) else None
