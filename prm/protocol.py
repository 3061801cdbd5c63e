"""What a PRM must provide, and a checker that says what to fix."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Protocol, runtime_checkable

from rollout import Action, Back, Candidate, Finish, InputError, Screen, State, Tap, Task, Type
from rollout.devices.phone import Phone
from rollout.plugins import build_plugin, locate


class JudgeError(Exception):
    """The PRM could not give a verdict. Its candidates go unscored: 0 would mean a bad action."""


@runtime_checkable
class ProcessRewardModel(Protocol):
    def score(self, state: State, candidates: Sequence[Candidate]) -> Sequence[float]:
        """One reward in [0, 1] per candidate. Every candidate is valid, and no two have the same text."""


def load_prm(name: str, args: Mapping[str, Any]) -> ProcessRewardModel:
    # The learned PRM is built on the run's backbone, not here. It is listed so that a misspelling is caught.
    return build_plugin("prm", name, args, {"learned": "prm.learned:LearnedPRM"})


def read_rewards(rewards: Any, expected: int) -> list[float]:
    """What a PRM returned, as plain numbers. Raises JudgeError if it is not one reward per candidate."""
    rewards = rewards.tolist() if hasattr(rewards, "tolist") else rewards
    if not isinstance(rewards, Sequence) or isinstance(rewards, str):
        raise JudgeError(f"gave {rewards!r:.60}; return a list with one reward per candidate")
    if len(rewards) != expected:
        raise JudgeError(f"gave {len(rewards)} rewards; return {expected}, one per candidate")
    numbers = [reward.tolist() if hasattr(reward, "tolist") else reward for reward in rewards]
    if bad := [n for n in numbers if not (isinstance(n, Real) and 0 <= float(n) <= 1)]:  # NaN fails too
        raise JudgeError(f"gave {bad[0]!r:.60}; return a number from 0 to 1")
    return [float(number) for number in numbers]


def check_prm(
    prm: ProcessRewardModel, state: State | None = None, candidates: Sequence[Candidate] | None = None
) -> None:
    """Scores one screen, by default the built-in phone's. Raises InputError that says what to fix."""
    where = f"prm: {type(prm).__name__}.score"
    if not isinstance(prm, ProcessRewardModel):
        raise InputError(f"{where} is missing. Add score(self, state, candidates), which returns a list of rewards.")
    if state is None:
        first = Phone().reset(Task("shop.add_to_cart", 0))
        state = State(first.instruction, Screen.of(first.screenshot))
    if candidates is None:
        centre = Tap(state.screen.size[0] // 2, state.screen.size[1] // 2)
        trials: dict[str, Action] = {
            "tap x50 y50": centre,
            "type milk": Type("milk"),
            "back": Back(),
            "finish": Finish(),
        }
        candidates = [Candidate(text, action) for text, action in trials.items()]
    try:
        rewards = prm.score(state, candidates)
    except Exception as error:
        raise InputError(f"{where} raised {locate(error)} on a trial screen. Make it score any action.") from error
    try:
        read_rewards(rewards, len(candidates))
    except JudgeError as error:
        raise InputError(f"{where} {error}.") from error
