from PIL import Image

from rollout import Observation, Outcome, Tap, Template


class Lamp:
    """A tap lights it, unless its bulb is broken."""

    def __init__(self, broken_every):
        self.broken_every = broken_every

    def templates(self):
        return [Template("light", max_steps=2)]

    def reset(self, task):
        self.works, self.lit = task.seed % self.broken_every != 0, False
        return self._observe()

    def step(self, action):
        self.lit = self.works and isinstance(action, Tap)
        return self._observe()

    def judge(self):
        return Outcome(float(self.lit))

    def close(self):
        pass

    def _observe(self):
        screenshot = Image.new("RGB", (96, 224), "yellow" if self.lit else "grey")
        return Observation("Light the lamp", screenshot, done=self.lit)
