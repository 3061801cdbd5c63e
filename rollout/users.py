"""The simulated user. An answer is appended to the instruction, so every format, PRM and judge sees it."""

from collections.abc import Callable

# From the instruction, what it leaves unsaid and the question, to the answer. It may raise DeviceFault.
User = Callable[[str, str, str], str]

NO_PREFERENCE = "up to you"
MAX_ANSWER = 1000  # characters, since every later prompt holds it


def scripted_user(instruction: str, unsaid: str, question: str) -> str:
    """Tells all that was left unsaid, whatever the question."""
    return unsaid or NO_PREFERENCE


def exchange(question: str, answer: str) -> str:
    """What is added to the instruction. That way every format, PRM and judge reads it."""
    return f"\nQ: {' '.join(question.split())}\nA: {' '.join(answer.split())[:MAX_ANSWER]}"
