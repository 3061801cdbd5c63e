"""Times the episode viewer in Chromium on a made-up run of 10,000 episodes, served and as one file.

The screenshots are 1080 x 2400. They come from a small pool, so the file's size is not that of a real run.
"""

import argparse
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Any

from PIL import Image, ImageDraw, ImageFont
from playwright.sync_api import Browser, sync_playwright
from report import report

from coach.algorithms.scores import score_step
from coach.commands.view import DEFAULT_LIMIT
from coach.storage.scores import write_scores
from rollout.actions import Action, Back, LongPress, Swipe, Tap, Type
from rollout.devices.chromium import BROWSERS
from rollout.store import EpisodeStore
from rollout.types import Candidate, Episode, Outcome, Screen, State, Step, Task

WIDTH, HEIGHT = 1080, 2400
CANDIDATES, PER_ITERATION, SCREENS, TASKS, TOKENS = 8, 50, 40, 20, 20

# Resolves once the episode's screenshot has been decoded and a frame has been painted with it.
PAINTED = """async (id) => {
  const frame = () => new Promise(requestAnimationFrame);
  const selector = `#episode${id ? `[data-episode="${id}"]` : ""} .stage img[src]`;
  while (!document.querySelector(selector)) await frame();
  await document.querySelector(selector).decode();
  await frame();
  await frame();
  return performance.now() / 1000;
}"""
FILTER = f"""async (task) => {{
  const start = performance.now() / 1000, menu = document.getElementById("task");
  menu.value = task;
  menu.dispatchEvent(new Event("input"));
  return await ({PAINTED})(new URLSearchParams(location.hash.slice(1)).get("episode")) - start;
}}"""
OPEN = f"""async (id) => {{
  const start = performance.now() / 1000;
  location.hash = `episode=${{id}}`;
  return await ({PAINTED})(id) - start;
}}"""


def make_screen(rng: Random) -> Screen:
    image = Image.new("RGB", (WIDTH, HEIGHT), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(48)
    for top in range(120, HEIGHT, 190):
        draw.ellipse((40, top, 160, top + 120), tuple(rng.choices(range(80, 230), k=3)))
        draw.text((200, top + 30), f"Contact {rng.randrange(10**9)}", "black", font)
    return Screen.of(image)


def make_candidate(rng: Random) -> Candidate:
    x, y = rng.randrange(WIDTH), rng.randrange(HEIGHT)
    actions: list[Action | None] = [
        Tap(x, y),
        LongPress(x, y),
        Swipe(x, y, x, HEIGHT - 1 - y),
        Type("Ada"),
        Back(),
        None,
    ]
    action = rng.choices(actions, [10, 1, 2, 1, 1, 1])[0]
    tokens = tuple(rng.randrange(150_000) for _ in range(TOKENS))
    return Candidate(f"The contact may be here. {action}", action, tokens, tuple(-rng.random() for _ in tokens))


def make_run(folder: Path, count: int) -> None:
    rng, store = Random(0), EpisodeStore(folder / "episodes")
    screens, pool = [make_screen(rng) for _ in range(SCREENS)], [make_candidate(rng) for _ in range(2000)]

    def episode(seed: int) -> Episode:
        states = [State(f"Call contact {seed}", rng.choice(screens)) for _ in range(rng.randint(4, 10))]
        steps = tuple(Step(state, tuple(rng.sample(pool, CANDIDATES))) for state in states)
        return Episode(Task(f"task{seed % TASKS}", seed), steps, "finished", Outcome(rng.randint(0, 1)))

    def numbers(low: float) -> list[float]:
        return [rng.uniform(low, 1) for _ in range(CANDIDATES)]

    for iteration, first in enumerate(range(0, count, PER_ITERATION), 1):
        episodes = list(map(episode, range(first, min(count, first + PER_ITERATION))))
        store.write(iteration, episodes)
        scores = [[score_step(s.candidates, numbers(0), numbers(0), numbers(-1)) for s in e.steps] for e in episodes]
        write_scores(store, iteration, dict(enumerate(scores)))


def measure(browser: Browser, url: str, episodes: int, newest: int, repeats: int) -> dict[str, Any]:
    """Each episode that is opened lies in another iteration where there are enough, so the server has to read it."""
    page, rng = browser.new_page(viewport={"width": 1440, "height": 900}), Random(0)
    page.goto(url, wait_until="commit")
    first_paint = page.evaluate(PAINTED, None)
    page.wait_for_load_state(timeout=120_000)
    page.locator("#count", has_text=f"{episodes:,} episodes").wait_for(timeout=120_000)
    listed = page.evaluate("performance.now() / 1000")
    filters = [page.evaluate(FILTER, f"task{(index + 1) % TASKS}") for index in range(repeats)]
    iterations = range(newest - episodes // PER_ITERATION + 1, newest + 1)
    ids = [
        f"{iterations[index * len(iterations) // repeats]}.{rng.randrange(PER_ITERATION)}" for index in range(repeats)
    ]
    opens = [page.evaluate(OPEN, episode) for episode in ids]
    page.close()
    seconds = {"first_paint": first_paint, "all_loaded": listed}
    for name, times in (("filter", filters), ("open", opens)):
        seconds |= {f"{name}_median": statistics.median(times), f"{name}_worst": max(times)}
    return {"episodes": episodes} | {f"{name}_seconds": round(value, 3) for name, value in seconds.items()}


@contextmanager
def serving(command: list[str]) -> Iterator[str]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.send_signal(signal.SIGINT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=10_000, help=f"a multiple of {PER_ITERATION}")
    parser.add_argument("--repeats", type=int, default=10, help="of filtering and of opening")
    parser.add_argument("--save", action="store_true")
    arguments = parser.parse_args()
    count, newest = arguments.episodes, arguments.episodes // PER_ITERATION
    if count < 1 or count % PER_ITERATION:
        parser.error(f"--episodes must be a multiple of {PER_ITERATION}")
    if not (chromium := next(filter(None, map(shutil.which, BROWSERS)), None)):
        parser.error("no Chromium is on PATH. Install it: apt-get install chromium")

    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        run, file = Path(scratch, "run"), Path(scratch, "run.html")
        make_run(run, count)
        browser = driver.chromium.launch(executable_path=chromium)
        command = [sys.executable, "-m", "coach.view", str(run)]
        figures: dict[str, Any] = {"episodes": count, "candidates": CANDIDATES, "chromium": browser.version}
        figures["run_mb"] = round(sum(path.stat().st_size for path in run.rglob("*.*")) / 1e6)

        started = time.monotonic()
        with serving(command) as url:
            figures["server"] = {"start_seconds": round(time.monotonic() - started, 2)}
            figures["server"] |= measure(browser, url, count, newest, arguments.repeats)
        for name, limit in (("html", min(count, DEFAULT_LIMIT)), ("html_whole_run", count)):
            started = time.monotonic()
            subprocess.run([*command, "--html", str(file), "--limit", str(limit)], check=True, stdout=sys.stderr)
            written = {"write_seconds": round(time.monotonic() - started, 2), "mb": round(file.stat().st_size / 1e6, 1)}
            figures[name] = written | measure(browser, file.as_uri(), limit, newest, arguments.repeats)
    report("viewer", figures, arguments.save)


if __name__ == "__main__":
    main()
