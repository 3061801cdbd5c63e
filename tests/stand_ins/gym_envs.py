"""Gymnasium environments as users write them."""

import json

import gymnasium
import numpy as np

from rollout import Tap


class Lamp(gymnasium.Env):
    """A tap on the upper half succeeds, and any other tap fails."""

    observation_space = gymnasium.spaces.Box(0, 255, (224, 96, 3), np.uint8)
    action_space = gymnasium.spaces.Text(4000)

    def __init__(self, key="is_success", observe=None):
        self.key, self.observe, self.got = key, observe, []

    def reset(self, seed=None, options=None):
        self.seed = seed
        return self.seen(), {"frame": np.zeros((9, 9)), "seed": np.int64(seed), "odd": float("nan")}

    def step(self, action):
        self.got.append(action)
        upper = self.where(action)
        if upper is None:
            return self.seen(), -0.5, False, False, {}
        return self.seen(), 4.0 * upper, True, False, {self.key: np.bool_(upper), "more": {"points": 7 * upper}}

    def where(self, action):
        action = json.loads(action)
        return action["y"] < 112 if action["kind"] == "Tap" else None

    def seen(self):
        pixels = np.full((224, 96, 3), self.seed % 200, np.uint8)
        lamp = {"role": "button", "box": [0, 0, 95, 111], "text": "Lamp"}
        return self.observe(pixels) if self.observe else {"screenshot": pixels, "instruction": "Go", "elements": [lamp]}


class Halves(Lamp):
    action_space = gymnasium.spaces.Discrete(2)

    def where(self, action):
        return action == 0

    def seen(self):
        return super().seen()["screenshot"]


def half(action):
    return action.y // 112 if isinstance(action, Tap) else None


gymnasium.register("Lamp-v0", Lamp, max_episode_steps=3)
gymnasium.register("Halves-v0", Halves)
