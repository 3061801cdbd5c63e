"""A phone whose demonstrations give only the action, as a person's do. The tiny models name their target first."""

from dataclasses import replace

from rollout.devices.base import Lesson
from rollout.devices.phone import Phone


class Wordless(Phone):
    def lesson(self, guess: bool = False) -> Lesson:
        lesson = super().lesson(guess)
        return replace(lesson, moves=tuple(replace(move, thought="") for move in lesson.moves))
