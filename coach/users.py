"""Turns a recipe's `user` section into someone who answers questions."""

from coach.judging import USER_FAILED
from coach.schema import SimulatedUser
from prm import JudgeError
from rollout.errors import DeviceFault, InputError
from rollout.plugins import build_plugin
from rollout.users import User, scripted_user


def open_user(section: SimulatedUser) -> User:
    if section.name == "scripted":
        return scripted_user
    user = build_plugin("user", section.name, section.args, {"llm": "prm.llm.user:ChatUser"})

    def answer(instruction: str, unsaid: str, question: str) -> str:
        try:
            return user(instruction, unsaid, question)
        except JudgeError as error:
            raise DeviceFault(f"{USER_FAILED}: {error}") from error

    return answer


def try_user(section: SimulatedUser) -> None:
    try:
        open_user(section)("Book a seat", "By the window", "Which seat?")
    except DeviceFault as error:
        raise InputError(f"user: on a trial question, {error}.") from error
