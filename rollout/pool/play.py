"""One episode on one device."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeVar

from rollout.actions import Action, AskUser, Finish, device_calls
from rollout.devices.base import FREE_PLAY, Device, check_observation, check_outcome
from rollout.elements import Element
from rollout.errors import DeviceFault, InputError, ModelFault
from rollout.pool.handle import DeviceHandle
from rollout.seeds import derive_seed
from rollout.types import Candidate, Episode, Observation, Outcome, Screen, State, Step, Task
from rollout.users import User, exchange, scripted_user

T = TypeVar("T")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Turn:
    """A screen that waits for candidates. Only demonstrators and labellers may ask the device anything."""

    state: State
    seed: int
    ask: Callable[[Callable[[Any], Any]], Any]  # runs a function of the device on the device's own thread


# The first candidate is executed. A fault in their place ends that one episode.
Actor = Callable[[Sequence[Turn]], Sequence[tuple[Candidate, ...] | DeviceFault]]
Choice = tuple[tuple[Candidate, ...], float]  # and the seconds that sampling their batch took


@dataclass(frozen=True)
class Fork:
    """The middle of an episode, and the candidate to try there."""

    snapshot: object
    state: State
    candidate: Candidate


@dataclass(frozen=True)
class Job:
    task: Task
    max_steps: int
    actor: Actor
    seed: int
    keep: Callable[[list[Episode]], list[Episode]] | None = None  # gets the job's episodes as soon as it ends
    fork: Fork | None = None  # where to start. The steps before it count towards max_steps
    instruction: str = ""  # in place of the task's. Unless they say the same, the device's check gives no outcome

    def turn_seed(self, step: int) -> int:
        return derive_seed(self.seed, self.task, step)


@dataclass(frozen=True)
class _Seen:
    instruction: str
    screen: Screen
    done: bool
    refused: str
    unsaid: str
    elements: tuple[Element, ...]
    reward: float
    info: Mapping[str, Any]


async def play(
    handle: DeviceHandle, job: Job, choose: Callable[[Turn], Awaitable[Choice]], user: User = scripted_user
) -> Episode:
    """A device that fails ends the episode as faulted, with no outcome."""
    steps: list[Step] = []
    refusals: list[str] = []
    seconds: dict[str, float] = defaultdict(float)

    async def timed(phase: str, call: Awaitable[T]) -> T:
        started = time.perf_counter()
        try:
            return await call
        finally:
            seconds[phase] += time.perf_counter() - started

    end: Literal["finished", "out_of_steps", "faulted"] = "out_of_steps"
    outcome, fault, state, model_fault = None, "", None, False
    info: Mapping[str, Any] = {}
    try:
        seen = await timed("reset", handle.call("reset", lambda device: _see(device.reset(job.task), handle)))
        info = seen.info
        typed = "" if _words(job.instruction) == _words(seen.instruction) else job.instruction
        if typed and job.task.template != FREE_PLAY:
            log.warning("The device can judge only its own task here, which is: %.300r", seen.instruction)
        state = State(typed or seen.instruction, seen.screen, elements=seen.elements)
        unsaid, dialogue = "" if typed else seen.unsaid, ""
        if fork := job.fork:
            await timed("reset", handle.call("reset", lambda device: device.restore(fork.snapshot)))
            state, dialogue = fork.state, fork.state.instruction[len(seen.instruction) :]
            seen = replace(seen, screen=state.screen, elements=state.elements)
        while len(state.history) < job.max_steps and end != "finished":
            if fork and not steps:
                candidates: tuple[Candidate, ...] = (fork.candidate,)
            else:
                turn = Turn(state, job.turn_seed(len(state.history)), handle.ask)
                candidates, sampling = await timed("waiting", choose(turn))
                seconds["waiting"] -= sampling
                seconds["sampling"] += sampling
            steps.append(Step(state, candidates))
            chosen, action = steps[-1].chosen, steps[-1].chosen.device_action
            if isinstance(action, AskUser):
                answer = await timed(
                    "step", asyncio.to_thread(user, typed or seen.instruction, unsaid, action.question)
                )
                dialogue += exchange(action.question, answer)
            if chosen.action and not action:
                refusals.append(f'the grounder made nothing of "{chosen.action}"')
            # An invalid reply uses up a step and leaves the device alone, as does a question that is nothing to it.
            elif action and (unsaid or not isinstance(action, AskUser)):
                for call in device_calls(action):
                    seen = await timed("step", handle.call("step", partial(_step, call, handle)))
                    steps[-1] = replace(steps[-1], reward=steps[-1].reward + seen.reward, info=seen.info)
                    refusals += filter(None, [seen.refused])
                    if seen.done or seen.refused:
                        break
                if seen.done or isinstance(action, Finish):
                    end = "finished"
            state = state.after(chosen, (typed or seen.instruction) + dialogue, seen.screen, seen.elements)
        outcome = None if typed else await timed("judge", handle.call("judge", partial(_judge, handle)))
    except (DeviceFault, InputError) as error:
        end, fault, model_fault = "faulted", str(error), isinstance(error, ModelFault | InputError)
    return Episode(
        job.task,
        tuple(steps),
        end,
        outcome,
        fault,
        tuple(refusals),
        handle.name,
        dict(seconds),
        state,
        info,
        model_fault,
    )


async def replay(handle: DeviceHandle, task: Task, actions: Sequence[Action]) -> Episode:
    """An episode of fixed actions, to see whether the device works."""

    async def choose(turn: Turn) -> Choice:
        return (Candidate("", actions[len(turn.state.history)]),), 0.0

    return await play(handle, Job(task, len(actions), lambda turns: [], 0), choose)


def _words(text: str) -> list[str]:
    return text.casefold().rstrip(" .!?").split()


def _see(observation: Observation, handle: DeviceHandle) -> _Seen:
    """Runs on the device's thread, so that decoding is part of its deadline and holds up no other device."""
    seen = check_observation(observation, "the device", handle.elements)
    screen, elements = Screen.of(seen.screenshot), tuple(seen.elements or ())
    return _Seen(seen.instruction, screen, seen.done, seen.refused, seen.unsaid, elements, seen.reward, seen.info)


def _step(action: Action, handle: DeviceHandle, device: Device) -> _Seen:
    return _see(device.step(action), handle)


def _judge(handle: DeviceHandle, device: Device) -> Outcome:
    return check_outcome(device.judge(), f"the judge of {handle.name}")
