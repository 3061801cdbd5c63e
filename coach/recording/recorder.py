"""Plays one episode at a time, and waits at each screen for a person or the policy."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from coach.config.schema import Recipe
from coach.pages.serving import BadRequest
from coach.storage.played import add_episode
from coach.storage.runs import Run
from coach.tasks.taskset import TaskSet
from rollout.actions import Action, Finish, LongPress, Swipe, Tap
from rollout.devices.base import FREE_PLAY
from rollout.errors import DeviceFault, InputError, JudgeError
from rollout.formats import load_format
from rollout.formats.base import write_action
from rollout.marks import describe_action
from rollout.pool import Actor, Job, Turn
from rollout.pool.handle import DeviceHandle
from rollout.pool.play import Choice, play
from rollout.seeds import derive_seed
from rollout.types import BY_A_PERSON, Candidate, Episode, Outcome, State, Task

MAX_STEPS = 1000
PERSON = "person"  # as a verdict


class Recorder:
    def __init__(self, recipe: Recipe, handle: DeviceHandle, out: Run, load_actor: Callable[[], Actor]) -> None:
        """The policy is loaded only when it is first asked for a step."""
        self.recipe, self.handle, self.out, self._load_actor = recipe, handle, out, cache(load_actor)
        self.tasks = TaskSet(recipe.tasks, handle.templates)
        self.templates = [*self.tasks.train, *(each.name for each in handle.templates if each.name == FREE_PLAY)]
        self._format = load_format(recipe.format.name, recipe.format.args)
        self.stored, self.solved = Counter[str](), Counter[str]()  # by template
        for batch in out.episodes.batches():
            for episode in out.episodes.read(batch):
                self._count(episode)
        self.state: State | None = None  # on show
        self.ended: Episode | None = None
        self.number = 0  # of the screen on show, so that a late click cannot land on the next
        self._template, self._lock, self._ready = "", asyncio.Lock(), asyncio.Event()
        self._turn: Turn | None = None
        self._move: asyncio.Future[Candidate] | None = None
        self._playing: asyncio.Task[None] | None = None

    @property
    def is_waiting(self) -> bool:
        return self._turn is not None

    async def start(self, template: str, instruction: str) -> None:
        """An unfinished episode is dropped. Each task's seeds come in a row from its own first, so cases take turns."""
        if template not in self.templates:
            raise BadRequest(f"{template!r:.80} is no task to train on. Choose one from the list.")
        if template == FREE_PLAY and not instruction:
            raise BadRequest("Free play has no instruction of its own. Type one.")
        async with self._lock:
            await self._drop()
            if not self.handle.is_open:
                try:
                    await self.handle.open()
                except DeviceFault as error:
                    raise InputError(f"The device did not start again: {error}.") from error
            first = self.tasks.any_instance(template, derive_seed(self.recipe.seed, template))
            task = Task(template, first.seed + self.stored[template])
            self._ready.clear()
            job = Job(task, MAX_STEPS, lambda turns: [], self.recipe.seed, instruction=instruction)
            self._template, self._playing = template, asyncio.create_task(self._play(job))
            await self._next_screen()

    async def act(self, number: int, action: Action | None) -> None:
        """Without an action, the policy chooses."""
        async with self._lock:
            if number != self.number or not (self._turn and self._move):
                raise BadRequest("The screen has changed since then, so nothing was done.")
            chosen = self._by_hand(action, self._turn.state) if action else await self._by_policy(self._turn)
            self._ready.clear()
            self._turn = None
            self._move.set_result(chosen)
            await self._next_screen()

    async def discard(self) -> None:
        async with self._lock:
            await self._drop()

    def describe(self) -> dict[str, Any]:
        state, ended = self.state, self.ended
        screens = [*state.earlier_screens, state.screen] if state else []
        steps = [
            {"action": describe_action(each.device_action, screen.size), "person": each.policy_version == BY_A_PERSON}
            for each, screen in zip(state.history if state else (), screens, strict=False)
        ]
        return {
            "number": self.number,
            "waiting": self.is_waiting,
            "template": self._template,
            "templates": [{"name": n, "stored": self.stored[n], "solved": self.solved[n]} for n in self.templates],
            "screen": state and {"digest": state.screen.digest, "size": state.screen.size},
            "instruction": state.instruction if state else "",
            "steps": steps,
            "end": ended and {"success": ended.success, "text": _describe_end(ended) + self._overrun(ended)},
        }

    def _overrun(self, episode: Episode) -> str:
        steps, limit = len(episode.steps), self.tasks.max_steps[episode.task.template]
        return f" It took {steps} steps, and the policy gets only {limit}: raise max_steps." * (steps > limit)

    def _by_hand(self, action: Action, state: State) -> Candidate:
        """In the policy's own words, since it may go on from here."""
        width, height = state.screen.size
        if isinstance(action, Tap | LongPress | Swipe) and not (0 <= action.x < width and 0 <= action.y < height):
            raise BadRequest("That point is off the screen.")
        text = describe_action(action, state.screen.size)
        with suppress(ValueError):
            text = write_action(self._format, "", action, state)
        return Candidate(text, action, policy_version=BY_A_PERSON)

    async def _by_policy(self, turn: Turn) -> Candidate:
        try:
            (drawn,) = await asyncio.to_thread(lambda: self._load_actor()([turn]))
            if isinstance(drawn, DeviceFault):
                raise drawn
        except (DeviceFault, JudgeError) as error:
            raise InputError(f"The policy gave no step: {error}.") from error
        return drawn[0]

    async def _play(self, job: Job) -> None:
        try:
            episode = await play(self.handle, job, self._choose)
            if episode.end == "faulted":
                await self.handle.shut()
            elif episode.outcome is None or not self.tasks.template(job.task).checked:
                last = episode.steps[-1].chosen  # nothing can judge it, so the person's word counts
                done = isinstance(last.action, Finish) and last.policy_version == BY_A_PERSON
                episode = replace(episode, outcome=Outcome(1.0, verdict=PERSON) if done else None)
            if episode.steps:
                await asyncio.to_thread(add_episode, self.out, episode)
                self._count(episode)
            self.state, self.ended, self.number = episode.last_state, episode, self.number + 1
        finally:
            self._ready.set()

    async def _choose(self, turn: Turn) -> Choice:
        self._turn, self._move = turn, asyncio.get_running_loop().create_future()
        self.state, self.number = turn.state, self.number + 1
        self._ready.set()
        return (await self._move,), 0.0

    async def _next_screen(self) -> None:
        await self._ready.wait()
        if not self.is_waiting and (playing := self._playing):
            self._playing = None
            await playing  # it raises what kept the episode from being stored

    async def _drop(self) -> None:
        if self._playing:
            self._playing.cancel()
            await asyncio.wait([self._playing])
        self._playing = self._turn = self.state = self.ended = None
        self.number += 1

    def _count(self, episode: Episode) -> None:
        self.stored[episode.task.template] += 1
        self.solved[episode.task.template] += episode.success


def _describe_end(episode: Episode) -> str:
    refused = "".join(f" Refused: {reason}." for reason in dict.fromkeys(episode.refusals))
    if episode.outcome is None:
        return f"The device failed: {episode.fault}." if episode.fault else "Saved, but nothing could judge it."
    if episode.outcome.solved_at_reset:
        return "Saved, but the task's check passed before you began, so nothing learns from it. Mend its set-up."
    if episode.success:
        return f"Saved as a success{', on your word' * bool(episode.outcome.verdict)}.{refused}"
    return f"Saved as a failure, with a score of {episode.outcome.score:.2g}. It will not be imitated.{refused}"
