"""A whole device: a red square to tap."""

from random import Random

from PIL import Image

from rollout import Action, Observation, Outcome, Tap, Task, Template

SIDE = 32


class RedSquare:
    def templates(self) -> list[Template]:
        return [Template("square", max_steps=3)]

    def reset(self, task: Task) -> Observation:
        rng = Random(task.seed)
        self.cell, self.hit = (rng.randrange(3), rng.randrange(7)), False
        return self._observe()

    def step(self, action: Action) -> Observation:
        self.hit = isinstance(action, Tap) and (action.x // SIDE, action.y // SIDE) == self.cell
        return self._observe()

    def judge(self) -> Outcome:
        return Outcome(float(self.hit))

    def close(self) -> None:
        pass

    def _observe(self) -> Observation:
        screenshot = Image.new("RGB", (3 * SIDE, 7 * SIDE), "white")
        screenshot.paste(Image.new("RGB", (SIDE, SIDE), "red"), (self.cell[0] * SIDE, self.cell[1] * SIDE))
        return Observation("Tap the red square", screenshot, done=self.hit)
