"""Qwen2.5-VL and Qwen3-VL: one JSON call of the tool `mobile_use`, between <tool_call> tags."""

import json
import re
from typing import Any, ClassVar

from pydantic import validate_call

from rollout.actions import Action, AskUser, Back, Finish, Home, Key, LongPress, OpenApp, Swipe, Tap, Type, Wait
from rollout.formats.base import Message
from rollout.formats.frames import Frame
from rollout.formats.pretrained import (
    PretrainedFormat,
    Tokens,
    fill,
    read_app,
    read_key,
    read_question,
    read_seconds,
    read_text,
    read_typing,
)
from rollout.types import Candidate, State

TOOL = "mobile_use"

_PROMPT = """# Tools

You act by calling the function that is described between these tags:
<tools>
{tool}
</tools>

Write each call as one JSON object between these tags:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>{style}"""

_ACTIONS = {
    "click": "touch `coordinate`",
    "long_press": "hold `coordinate` for `time` seconds",
    "swipe": "slide a finger from `coordinate` to `coordinate2`",
    "type": "enter `text` in the focused field",
    "system_button": "press `button`, where Menu shows the recent apps",
    "wait": "let `time` seconds pass",
    "terminate": "end the task with `status`",
}
_ASKING = {"ask_user": "ask the user `text`, if the task leaves it open. The answer is added to the task"}
_PARAMETERS = {
    "coordinate": {"type": "array", "description": "[x, y], from the left and the top edge."},
    "coordinate2": {"type": "array", "description": "[x, y] where a swipe ends."},
    "text": {"type": "string"},
    "time": {"type": "number"},
    "button": {"type": "string", "enum": ["Back", "Home", "Menu", "Enter"]},
    "status": {"type": "string", "enum": ["success", "failure"]},
}
_BUTTONS = {"app_switch": "Menu", "enter": "Enter"}

_OPENING = r"<tool_call>[\s`]*+(?:json\s*+)?+(?=\{)"
_CALL_STARTS = [re.compile(p, re.M) for p in (rf"^{_OPENING}", _OPENING, r"^(?=\{)")]  # the surest first
_SUMMARY = re.compile(r"^Action:(.*+)", re.M)
_JSON = json.JSONDecoder(strict=False, parse_int=float)


class Qwen25VL(PretrainedFormat):
    in_pixels: ClassVar[bool] = True
    markup = ("<tool_call>", "</tool_call>")
    actions: ClassVar = _ACTIONS | {
        "key": "press the adb key named by `text`, such as volume_up",
        "open": "start the app named by `text`",
        "answer": "reply to the task's question with `text`, and end it",  # without it, no question can be answered
    }
    style = ""

    @validate_call
    def __init__(self, history_tokens: Tokens = 4096, prompt: str = _PROMPT, asks: bool = False) -> None:
        """The chat shows the current screenshot alone. Earlier steps are text, while they fit `history_tokens`."""
        super().__init__(history_tokens)
        self.prompt, self.asks = prompt, asks

    def messages(self, state: State) -> tuple[Message, ...]:
        width, height = self.frame(*state.screen.size).seen if self.in_pixels else (999, 999)
        blanks = {"tool": self._tool(width, height), "style": self.style, "width": width, "height": height}
        steps = "".join(f"Step {index + 1}: {step}; " for index, step in self.recalled(state, self._recall))
        query = f"The user query: {state.instruction}\nTask progress (what you have done so far): {steps}\n"
        return Message("system", (fill(self.prompt, blanks),)), Message("user", (query, state.screen))

    def parse(self, text: str, width: int, height: int, max_pixels: int | None = None) -> Action:
        arguments, frame = _read_arguments(text), self.frame(width, height, max_pixels)

        def point(key: str) -> tuple[int, int]:
            numbers = arguments.get(key)
            if not isinstance(numbers, list) or not all(isinstance(number, float | str) for number in numbers):
                raise ValueError(f"{key} must be [x, y], not {numbers!r:.40}")
            return frame.to_device([float(number) for number in numbers])

        match name := read_text(arguments.get("action")).strip().lower():
            case "click" | "left_click" | "tap":
                return Tap(*point("coordinate"))
            case "long_press":
                return LongPress(*point("coordinate"), read_seconds(arguments.get("time"), LongPress.seconds))
            case "swipe":
                return Swipe(*point("coordinate"), *point("coordinate2"))
            case "type":
                return read_typing(arguments.get("text"))
            case "system_button" | "key":
                return read_key(arguments.get("button", arguments.get("text")))
            case "open" | "open_app":
                return read_app(arguments.get("text"))
            case "wait":
                return Wait(read_seconds(arguments.get("time"), Wait.seconds))
            case "answer":
                answer = arguments.get("text")
                return Finish(f"{answer:.15g}" if isinstance(answer, float) else read_text(answer))
            case "ask_user" if self.asks:
                return read_question(arguments.get("text"))
            case "terminate":
                return Finish()
        raise ValueError(f"{name[:40]!r} is no action of a phone")

    def write(self, thought: str, action: Action, width: int, height: int) -> str:
        return f"<tool_call>\n{_call(action, self.frame(width, height))}\n</tool_call>"

    def _recall(self, reply: Candidate) -> str:
        start = _call_start(reply.text) if reply.action else None
        return "no valid call" if start is None else reply.text[start : _JSON.raw_decode(reply.text, start)[1]]

    def _tool(self, width: int, height: int) -> str:
        actions = self.actions | (_ASKING if self.asks else {})
        meanings = "\n".join(f"* `{name}`: {meaning}." for name, meaning in actions.items())
        action = {"type": "string", "description": meanings, "enum": list(actions)}
        function = {
            "name": TOOL,
            "description": f"Works a phone's touchscreen. The screen's resolution is {width}x{height}. "
            "Aim at the middle of an element, and wait if an app is still loading.",
            "parameters": {"type": "object", "properties": {"action": action, **_PARAMETERS}, "required": ["action"]},
        }
        return json.dumps({"type": "function", "function": function})


class Qwen3VL(Qwen25VL):
    in_pixels = False
    actions: ClassVar = _ACTIONS | {"answer": Qwen25VL.actions["answer"]}
    style = """

Reply in this order, and with nothing else:
Thought: one short sentence of reasoning.
Action: what to do on the screen, in a few words.
Then the one <tool_call> block."""

    def write(self, thought: str, action: Action, width: int, height: int) -> str:
        thought = " ".join(thought.split())
        return f"Thought: {thought}\nAction: {thought}\n{super().write(thought, action, width, height)}"

    def _recall(self, reply: Candidate) -> str:
        summary = _SUMMARY.search(reply.text) if reply.action else None
        return (summary[1] if summary else super()._recall(reply)).replace('"', "").replace("\n", " ").strip()


def _call_start(text: str) -> int | None:
    """Where the first call's JSON begins. A call that the model only considers, while thinking, does not count."""
    after = 0
    for tag in ("think", "thinking"):
        if text.lstrip().startswith(f"<{tag}>"):
            after = max(0, text.find(f"</{tag}>"))
    return next((found.end() for start in _CALL_STARTS if (found := start.search(text, after))), None)


def _read_arguments(text: str) -> dict[str, Any]:
    if (start := _call_start(text)) is None:
        raise ValueError(f"no <tool_call> with a JSON object in {text[:80]!r}")
    try:
        call = _JSON.raw_decode(text, start)[0]
        arguments = call.get("arguments", call)
        arguments = _JSON.decode(arguments) if isinstance(arguments, str) else arguments
    except RecursionError as error:
        raise ValueError("the call is nested too deeply") from error
    if call.get("name", TOOL) != TOOL or not isinstance(arguments, dict):
        raise ValueError(f"expected a call of {TOOL} with arguments, got {text[start : start + 80]!r}")
    return arguments


def _call(action: Action, frame: Frame) -> str:
    arguments: dict[str, Any]
    match action:
        case Tap(x, y):
            arguments = {"action": "click", "coordinate": frame.from_device(x, y)}
        case LongPress(x, y, seconds):
            arguments = {"action": "long_press", "coordinate": frame.from_device(x, y), "time": seconds}
        case Swipe(x, y, x2, y2):
            start, end = frame.from_device(x, y), frame.from_device(x2, y2)
            arguments = {"action": "swipe", "coordinate": start, "coordinate2": end}
        case Type(text, enter):
            arguments = {"action": "type", "text": text + "\n" * enter}
        case Key(name) if name in _BUTTONS:
            arguments = {"action": "system_button", "button": _BUTTONS[name]}
        case Key(name):
            arguments = {"action": "key", "text": name}
        case Back() | Home():
            arguments = {"action": "system_button", "button": type(action).__name__}
        case OpenApp(name):
            arguments = {"action": "open", "text": name}
        case Wait(seconds):
            arguments = {"action": "wait", "time": seconds}
        case AskUser(question):
            arguments = {"action": "ask_user", "text": question}
        case Finish(answer):
            arguments = {"action": "answer", "text": answer} if answer else {"action": "terminate", "status": "success"}
    return json.dumps({"name": TOOL, "arguments": arguments}, ensure_ascii=False)
