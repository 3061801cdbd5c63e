"""Tells how a study is going: a line per event, and a status that a terminal redraws and a file gets now and then."""

import sys
import time
from collections import Counter

from tqdm import tqdm

from coach.studies.forecast import Track, seconds_left
from coach.studies.plan import Plan
from coach.studies.resources import KINDS, Resources
from coach.studies.trials import Trial

TERMINAL_SECONDS, FILE_SECONDS = 1, 60


class StudyProgress:
    def __init__(self, plan: Plan) -> None:
        self.tracks = {t: Track(t, "finished" if t.finished() else "waiting", t.position()) for t in plan.trials}
        self._resources = plan.resources
        self._began: dict[Trial, tuple[float, int]] = {}
        self.line = tqdm(bar_format="{desc}", disable=None, leave=False, dynamic_ncols=True)  # only on a terminal
        self._read_at = self._shown_at = time.monotonic()

    def having(self, state: str) -> list[Trial]:
        return [trial for trial, track in self.tracks.items() if track.state == state]

    def started(self, trial: Trial, share: Resources) -> None:
        track = self.tracks[trial]
        track.state, self._began[trial] = "running", (time.monotonic(), track.position.iteration)
        self.say(f"{trial.name}: started on {describe_resources(share)}")

    def ended(self, trial: Trial, state: str) -> None:
        track = self.tracks[trial]
        self._read(track)
        track.state, track.seconds = state, time.monotonic() - self._began[trial][0]
        where = f"at iteration {track.position.iteration}, after {describe_seconds(track.seconds)}"
        self.say(f"{trial.name}: {state} {where}" + (f". See {trial.log_file}" if state == "failed" else ""))

    def tick(self) -> None:
        now = time.monotonic()
        if now - self._read_at < TERMINAL_SECONDS:
            return
        self._read_at = now
        for trial in self.having("running"):
            self._read(self.tracks[trial])
        if not self.line.disable:
            self.line.set_description_str(self.status())
        elif now - self._shown_at >= FILE_SECONDS:
            self._shown_at = now
            self.say(self.status())

    def say(self, text: str) -> None:
        tqdm.write(f"{time.strftime('%H:%M:%S')} {text}", sys.stderr)

    def status(self) -> str:
        tracks = list(self.tracks.values())
        counts, left = Counter(track.state for track in tracks), seconds_left(tracks, self._resources)
        parts = [f"{counts['finished']} of {len(tracks)} finished"]
        parts += [f"{counts['failed']} failed"] if counts["failed"] else []
        parts += ["time left not known yet" if left is None else f"about {describe_seconds(left)} left"]
        running = [
            f"{track.trial.name} {track.position.iteration}/{track.trial.recipe.budget.iterations}"
            for track in tracks
            if track.state == "running"
        ]
        return " | ".join([", ".join(parts), *running])

    def _read(self, track: Track) -> None:
        position, (began, first) = track.trial.position(), self._began[track.trial]
        if position.iteration != track.position.iteration:
            track.gained, track.seconds = max(0, position.iteration - first), time.monotonic() - began
        track.position = position


def describe_resources(resources: Resources) -> str:
    return "; ".join(f"{kind} {', '.join(map(str, held))}" for kind in KINDS if (held := getattr(resources, kind)))


def describe_seconds(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"
