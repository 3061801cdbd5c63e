"""Random screens and instructions, with a demonstrator that acts at random. It teaches syntax and nothing else."""

import string
from collections.abc import Sequence
from random import Random

from PIL import Image

from rollout.actions import Action, Back, Finish, Swipe, Tap
from rollout.devices.base import Lesson, Move
from rollout.types import Observation, Outcome, Task, Template

SIZE = (140, 308)  # what a tiny Qwen2.5-VL makes of 1080x2400
_LETTERS = string.ascii_lowercase * 3 + string.ascii_uppercase + string.digits + string.punctuation + " " * 20


class Scribbles:
    def templates(self) -> Sequence[Template]:
        return [Template("scribble", 5)]

    def reset(self, task: Task) -> Observation:
        self._rng = Random(task.seed)
        self._instruction = "".join(self._rng.choices(_LETTERS, k=int(300 ** self._rng.uniform(0.4, 1))))
        return self._observe()

    def step(self, action: Action) -> Observation:
        return self._observe()

    def judge(self) -> Outcome:
        return Outcome(0)

    def close(self) -> None:
        pass

    def lesson(self, guess: bool) -> Lesson:
        # Numbers of one length each are far quicker to learn.
        points = [(self._rng.randrange(10, 100), self._rng.randrange(100, 300)) for _ in range(7)]
        actions: list[Action] = [
            *(Tap(*point) for point in points[:5]),
            Swipe(*points[5], *points[6]),
            Back(),
            *[Finish()] * 3,
        ]
        return Lesson(tuple(Move("try", action) for action in actions), (), ())

    def vocabulary(self) -> Sequence[str]:
        return ["try"]

    def _observe(self) -> Observation:
        blocks = Image.frombytes("RGB", (1, 3), self._rng.randbytes(9))
        return Observation(self._instruction, blocks.resize(SIZE, Image.Resampling.NEAREST))
