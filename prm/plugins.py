"""Builds the PRM that a recipe names, and checks that it keeps the contract."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import entry_points
from types import SimpleNamespace
from typing import Any

from prm.calling import Caller, Failure
from rollout import Action, Back, Candidate, Finish, InputError, Screen, State, Tap, Task, Type
from rollout.credentials.references import resolve_references
from rollout.devices.base import ask_for_elements
from rollout.devices.phone import Phone
from rollout.elements import needs_elements
from rollout.llm.cache import probing
from rollout.plugins import build_plugin, find_plugin
from rollout.types import Group, Transition

ENTRY_POINTS = "coach.prms"
# The trainer puts all but `llm` together itself. They are listed so that a misspelling is caught.
BUILT_IN = {"llm": "prm.judges:StepJudge"} | dict.fromkeys(("online", "learned", "mix"), "prm.scoring:Rewards")
_INPUTS = {"score_batch": 1, "score": 2, "review": 3}  # how many arguments each method takes


def known_prms() -> dict[str, str]:
    return {point.name.lower(): point.value for point in entry_points(group=ENTRY_POINTS)} | BUILT_IN


def load_prm(name: str, args: Mapping[str, Any], section: str = "prm") -> Any:
    """A class or a factory is called with `args`. A function that scores gets them with each call."""
    known = known_prms()
    found = find_plugin(f"{section}.name", name, known)
    if not (method := _scoring_method(found, args)):
        prm = build_plugin(section, name, args, known)
        if inspect.isfunction(found) and needs_elements(found) and not needs_elements(prm):
            raise InputError(f"{section}.name: {name} only builds a PRM. Set needs_elements on what it returns.")
        return prm
    inputs = _INPUTS[method]
    try:
        inspect.signature(found).bind(*range(inputs), **args)
    except TypeError as error:
        accepted = ", ".join(list(inspect.signature(found).parameters)[inputs:]) or "no arguments"
        raise InputError(f"{section}.args: {error}. {name} takes: {accepted}.") from error
    return _wrap(found, method, resolve_references(section, args))


def check_prm(prm: Any, state: State | None = None, candidates: Sequence[Candidate] | None = None) -> None:
    """Tries it on one screen, by default the built-in phone's. Raises InputError that says what to fix."""
    if method := _scoring_method(prm, {}):
        prm = _wrap(prm, method, {})
    try_prm(open_caller(prm), state, candidates)


def open_caller(prm: Any, **limits: Any) -> Caller:
    if not any(callable(getattr(prm, method, None)) for method in _INPUTS):
        fix = "Add score(self, state, candidates), which returns a list of rewards"
        raise InputError(f"prm: {type(prm).__name__}.score is missing. {fix}.")
    return Caller(prm, **limits)


def try_prm(caller: Caller, state: State | None = None, candidates: Sequence[Candidate] | None = None) -> None:
    state = state or trial_state(caller.needs_elements)
    if candidates is None:
        centre = Tap(state.screen.size[0] // 2, state.screen.size[1] // 2)
        trials: dict[str, Action] = {"tap x50 y50": centre, "type milk": Type("milk"), "back": Back()}
        candidates = [Candidate(text, action) for text, action in (trials | {"finish": Finish()}).items()]
    with probing():
        replies = caller.submit([Group(state, tuple(candidates))]) if caller.scores else []
        if caller.reviews:  # no action runs, so the screen that follows is the same
            seen = (state.instruction, state.screen, state.elements)
            replies += caller.submit_reviews([Transition(state, c, state.after(c, *seen)) for c in candidates])
        failures = [reply for future in replies if isinstance(reply := future.result(), Failure)]
    if failures:
        raise InputError(f"prm: {failures[0].cause}. That was on a trial screen, with a tap, typing, back and finish.")


def trial_state(elements: bool = False) -> State:
    ask_for_elements(phone := Phone(), elements)
    first = phone.reset(Task("shop.add_to_cart", 0))
    return State(first.instruction, Screen.of(first.screenshot), elements=tuple(first.elements or ()))


def _scoring_method(found: Any, args: Mapping[str, Any]) -> str | None:
    """Tells a function that scores from one that builds a PRM, by the arguments that the recipe leaves open."""
    if not inspect.isfunction(found):
        return None
    parameters = inspect.signature(found).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    unfilled = [p.name for p in positional if p.default is p.empty and p.name not in args]
    if unfilled[:1] == ["groups"]:
        return "score_batch"
    if unfilled[2:3] == ["after"]:
        return "review"
    return "score" if len(unfilled) >= 2 else None


def _wrap(function: Callable[..., Any], method: str, args: Mapping[str, Any]) -> SimpleNamespace:
    methods = {method: partial(function, **args)}
    return SimpleNamespace(__name__=function.__name__, needs_elements=needs_elements(function), **methods)
