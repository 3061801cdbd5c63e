"""MiniWoB++ in Chromium. The policy gets the instruction, the screenshot and what a screen reader would."""

import importlib.util
import re
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import PositiveFloat, PositiveInt, validate_call

from rollout.actions import Action, Back, Tap
from rollout.devices.base import Caption, Lesson, Move, OptionalElements
from rollout.devices.chromium import Chromium, find_chromium
from rollout.devices.dom import read_elements
from rollout.devices.guessing import guess_lesson
from rollout.devices.performing import perform
from rollout.errors import InputError
from rollout.types import Observation, Outcome, Task, Template

WIDTH, HEIGHT = 160, 210
_DRAGGED = re.compile("drag|draw|highlight|resize|slider")  # pages that are named for it

_WORDS = """
    1st 2nd 3rd box button cancel click close dialog focus in input input1 input2 input3 into labeled ok on one
    tab tab1 tab2 tab3 textbox the two
"""

# The page's own 10-second timer would turn a slow model into a failure. An animation would be caught half way.
_START = """seed => {
    document.activeElement.blur();
    if (window.jQuery) jQuery.fx.off = true;
    Math.seedrandom(String(seed));
    core.EPISODE_MAX_TIME = 2 ** 31 - 1;
    core.startEpisodeReal();
    return WOB_TASK_READY;
}"""
_INSTRUCTION = "#query"
_STATUS = "() => [core.getUtterance(), WOB_DONE_GLOBAL]"
_CONTROLS = """() => [...document.querySelectorAll('a, button, input, select, textarea, .alink')].flatMap(element => {
    const box = element.getBoundingClientRect();
    const top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
    const text = element.textContent.trim() || element.tagName;
    return element.contains(top) ? [[text, box.x, box.y, box.right, box.bottom]] : [];
})"""


class MiniWoB(OptionalElements):
    @validate_call
    def __init__(
        self, chromium: str | None = None, max_steps: PositiveInt = 5, timeout: PositiveFloat = 30, reload: bool = True
    ) -> None:
        """`chromium` is the browser's path. Without it, $COACH_CHROMIUM and then PATH are tried."""
        pages = importlib.util.find_spec("miniwob")
        if pages is None or pages.origin is None or importlib.util.find_spec("playwright") is None:
            raise InputError('device.name: miniwob needs an extra. In the checkout, run: pip install ".[miniwob]"')
        self._pages = Path(pages.origin).parent / "html" / "miniwob"
        self._max_steps, self._timeout, self._reload = max_steps, timeout, reload
        self._browser: Chromium | None = Chromium.join(find_chromium(chromium))
        self._page: Any = None
        self._seen = Observation("", Image.new("RGB", (WIDTH, HEIGHT)))

    def templates(self) -> Sequence[Template]:
        return [Template(page.stem, self._max_steps) for page in sorted(self._pages.glob("*.html"))]

    def reset(self, task: Task) -> Observation:
        try:
            page = self._page = self._page or self._new_page()
            page.mouse.move(0, 0)  # or the last episode's hover would show
            address = (self._pages / f"{task.template}.html").as_uri()
            if self._reload or page.url != address:
                page.goto(address)
            if not page.evaluate(_START, task.seed):
                page.wait_for_function("WOB_TASK_READY")
            return self._observe()
        except Exception:
            self._drop_page()  # a crashed page never recovers, so the next reset takes a new one
            raise

    def step(self, action: Action) -> Observation:
        drags = bool(_DRAGGED.search(self._page.url.rpartition("/")[2]))
        refused = "" if isinstance(action, Back) else perform(self._page, action, drags)  # a task is one page
        return replace(self._observe(), refused=refused)

    def judge(self) -> Outcome:
        """The page's reward before its time penalty. A wrong answer's -1 becomes 0, as if the page had not ended."""
        return Outcome(min(max(float(self._page.evaluate("WOB_RAW_REWARD_GLOBAL")), 0.0), 1.0))

    def close(self) -> None:
        if self._browser:
            self._drop_page()
            self._browser.leave()
            self._browser = None

    def lesson(self, guess: bool) -> Lesson:
        """Clicks any visible control and, where elements are read, types too. It knows nothing of the task."""
        if not guess:
            raise InputError("algorithm.guess: MiniWoB++ has no solver, only a guessing demonstrator. Set it to true.")
        if self._seen.elements is not None:
            return guess_lesson(self._seen.instruction, self._seen.elements)
        controls = self._page.evaluate(_CONTROLS)
        words = [re.sub(r"\W", "", control[0].lower())[:16] or "button" for control in controls]
        words = [f"{w}{words[: i + 1].count(w)}" if words.count(w) > 1 else w for i, w in enumerate(words)]
        captions = [
            Caption(word, _round(left, right), _round(top, bottom))
            for word, (_, left, top, right, bottom) in zip(words, controls, strict=True)
        ]
        captions = [caption for caption in captions if 0 <= caption.x < WIDTH and 0 <= caption.y < HEIGHT]
        moves = [Move(caption.word, Tap(caption.x, caption.y)) for caption in captions]
        return Lesson(tuple(moves or [Move("", Tap(WIDTH // 2, HEIGHT // 2))]), (), tuple(captions))

    def vocabulary(self) -> Sequence[str]:
        return _WORDS.split()

    def _new_page(self) -> Any:
        assert self._browser, "the device is closed"
        page = self._browser.chromium.new_page(viewport={"width": WIDTH, "height": HEIGHT}, offline=True)
        page.set_default_timeout(self._timeout * 1000)
        return page

    def _drop_page(self) -> None:
        page, self._page = self._page, None
        if page and self._browser and self._browser.chromium.is_connected():
            page.close()

    def _observe(self) -> Observation:
        instruction, done = self._page.evaluate(_STATUS)
        text = instruction["utterance"] if isinstance(instruction, dict) else instruction
        if not done:  # a finished page shows only its start button
            screenshot = Image.open(BytesIO(self._page.screenshot())).convert("RGB")
            elements = read_elements(self._page, skip=_INSTRUCTION) if self._shows_elements else None
            self._seen = Observation(text, screenshot, elements=elements)
        return replace(self._seen, instruction=text, done=done)


def _round(low: float, high: float) -> int:
    """The roundest coordinate well inside a control, so that demonstrations use few distinct numbers."""
    middle = (low + high) / 2
    for pitch in (32, 16, 8):
        if low + 2 <= (point := middle // pitch * pitch + pitch / 2) <= high - 2:
            return int(point)
    return int(middle)
