"""A device that gives elements, step rewards and info, and PRMs that read them."""

import numpy as np
from PIL import Image

from rollout import Element, Observation, Outcome, Tap, Template, Type

SECRET = "for no model"
FLAWS = {
    "nan": {"reward": float("nan")},
    "huge": {"reward": 10**400},
    "word": {"reward": "1"},
    "function": {"info": {"f": lambda: 0}},
    "infinite": {"info": {"x": np.array([np.inf])}},
    "list": {"info": [1]},
    "long": {"info": {"x": "a" * 1_000_000}},
    "dicts": {"elements": [{"role": "text"}]},
    "box": {"elements": [Element("text", (0, 0, 1.5, 1))]},
    "state": {"elements": [Element("text", (0, 0, 1, 1), state="checked")]},
    "many": {"elements": [Element("text", (0, 0, 1, 1))] * 10_001},
    "wordy": {"elements": [Element("text", (0, 0, 1, 1), state=("a" * 2_000_001,))]},
    "none": {"elements": None},
}


def display(count):
    return (Element("field", (0, 0, 95, 31), f"{count} Zoë", "Count", ("focused",)),)


class Meter:
    """Counts taps in its top half, and only its elements show that. A tap pays 1, and typing costs 0.25."""

    def __init__(self, pays=True):
        self.wanted, self.pays = False, float(pays)

    def templates(self):
        return [Template("count", max_steps=3), *(Template(name, 3, split="flawed") for name in FLAWS)]

    def show_elements(self, wanted):
        self.wanted = wanted

    def reset(self, task):
        self.task, self.count, self.calls = task, 0, []
        return self._observe(0)

    def step(self, action):
        self.calls.append(repr(action))
        self.count += isinstance(action, Tap) and action.y < 112
        return self._observe({Tap: 1, Type: -0.25}.get(type(action), 0), **FLAWS.get(self.task.template, {}))

    def judge(self):
        return Outcome(0.0)

    def close(self):
        pass

    def _observe(self, paid, **flaw):
        info = {"secret": SECRET, "calls": self.calls, "count": np.int64(self.count), "array": np.ones(2, np.float32)}
        given = {"elements": display(self.count) if self.wanted else None, "reward": np.float32(paid * self.pays)}
        screenshot = Image.new("RGB", (96, 224), 0xFFFFFF - self.task.seed % 0xFFFF)
        return Observation("Put milk in the cart", screenshot, **given | {"info": info} | flaw)


def counted(state, candidate, after):
    assert state.elements and after.history[-1] == candidate and SECRET not in repr((state, candidate, after))
    return float(after.elements != state.elements)


def reads(state, candidates):
    return [float(state.elements[0].role == "field")] * len(candidates)


counted.needs_elements = reads.needs_elements = True


def blind(state, candidates):
    return [float(not state.elements)] * len(candidates)
