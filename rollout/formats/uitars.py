"""UI-TARS and UI-TARS-1.5: `Thought: ...`, then `Action: name(key='value')`.

Both read every spelling of either version. They differ in their prompts and in what a coordinate measures.
"""

import re
from typing import Annotated, ClassVar

from pydantic import Field, validate_call

from rollout.actions import (
    DIRECTIONS,
    Action,
    AskUser,
    Back,
    Finish,
    Home,
    Key,
    LongPress,
    OpenApp,
    Swipe,
    Tap,
    Type,
    Wait,
    scroll,
)
from rollout.formats.base import Message
from rollout.formats.calls import quote, read_call
from rollout.formats.frames import Frame
from rollout.formats.pretrained import (
    FACTOR,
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

_PROMPT = """You operate a phone through its screen. From the task, your earlier replies and the screenshots, \
choose the one action to take next.

## Output Format
```
Thought: ...
Action: ...
```

## Action Space
{calls}
type(content='') # End the content with \\n to submit it.
press_home()
press_back()
finished(content='') # Ends the task. If it asks a question, the content is your answer.

## Note
- Think in {language}.
- In `Thought`, plan briefly, then say what you will do next and to which element.

## User Instruction
{instruction}
"""

_ASKING = "call_user(content='') # Asks the user what the task leaves open. The answer is added to the task."
_START = ("point", "start_point", "start_box", "")
_END = ("end_point", "end_box")
_TEXT = ("content", "text", "")
_WRAPPING = re.compile(r"<\|box_(?:start|end)\|>|</?(?:point|bbox|box)>|[()\[\],]")
_PLAIN_BOX = re.compile(r"(_box=')(\([0-9]++, ?[0-9]++\))'")


class UITars(PretrainedFormat):
    in_pixels: ClassVar[bool] = False
    markup = ("<|box_start|>", "<|box_end|>")
    min_pixels = 100 * FACTOR**2
    calls: tuple[str, ...] = (
        "click(start_box='<|box_start|>(x1,y1)<|box_end|>')",
        "long_press(start_box='<|box_start|>(x1,y1)<|box_end|>', time='')",
        "scroll(start_box='<|box_start|>(x1,y1)<|box_end|>', end_box='<|box_start|>(x2,y2)<|box_end|>')",
    )
    point_keys = ("start_box", "start_box", "end_box")  # of a touch, and of a path's two ends
    point, path = "<|box_start|>({},{})<|box_end|>", "scroll"

    @validate_call
    def __init__(
        self,
        screenshots: Annotated[int, Field(ge=1, le=100)] = 5,
        history_tokens: Tokens = 4096,
        language: str = "English",
        prompt: str = _PROMPT,
        asks: bool = False,
    ) -> None:
        """`screenshots` counts the current one. Older replies stay as text while they fit `history_tokens`."""
        super().__init__(history_tokens)
        if "{instruction}" not in prompt:
            raise ValueError("the prompt needs {instruction} where the task goes")
        self.screenshots, self.prompt, self.asks = screenshots, prompt, asks
        self.blanks = {"calls": "\n".join([*self.calls, *[_ASKING] * asks]), "language": language}

    def messages(self, state: State) -> tuple[Message, ...]:
        chat = [Message("user", (fill(self.prompt, self.blanks | {"instruction": state.instruction}),))]
        for index, reply in self.recalled(state, _recall):
            if len(state.history) - self.screenshots < index < len(state.earlier_screens):
                chat.append(Message("user", (state.earlier_screens[index],)))
            chat.append(Message("assistant", (reply,)))
        return (*chat, Message("user", (state.screen,)))

    def parse(self, text: str, width: int, height: int, max_pixels: int | None = None) -> Action:
        (name, arguments), frame = read_call(text), self.frame(width, height, max_pixels)

        def given(*keys: str) -> str:
            if (key := next((key for key in keys if key in arguments), None)) is None:
                raise ValueError(f"{name} needs {keys[0]}")
            return arguments[key]

        def point(*keys: str) -> tuple[int, int]:
            return frame.to_device([float(number) for number in _WRAPPING.sub(" ", given(*keys)).split()])

        match name:
            case "click" | "left_single" | "tap":
                return Tap(*point(*_START, *_END))
            case "long_press":
                return LongPress(*point(*_START, *_END), read_seconds(arguments.get("time"), LongPress.seconds))
            case "scroll" if not any(arguments.get(key) for key in _END):
                if (direction := given("direction").strip().lower()) not in DIRECTIONS:
                    raise ValueError(f"scroll cannot go {direction[:40]!r}")
                placed = any(_WRAPPING.sub("", arguments.get(key, "")).strip() for key in _START)
                return scroll(direction, width, height, point(*_START) if placed else None)
            case "scroll" | "drag" | "swipe":
                return Swipe(*point(*_START), *point(*_END))
            case "type":
                return read_typing(given(*_TEXT))
            case "open_app":
                return read_app(given("app_name", *_TEXT))
            case "press_back" | "press_home" | "press_enter":
                return read_key(name.removeprefix("press_"))
            case "hotkey" | "press":
                return read_key(given("key", "hotkey", ""))
            case "wait":
                return Wait(read_seconds(arguments.get("time"), Wait.seconds))
            case "call_user" if self.asks:
                return read_question(given(*_TEXT))
            case "finished":
                return Finish(read_text(given(*_TEXT)) if arguments else "")
        raise ValueError(f"{name[:40]} is no action of a phone")

    def write(self, thought: str, action: Action, width: int, height: int) -> str:
        return f"Thought: {thought}\nAction: {self._call(action, self.frame(width, height))}"

    def _call(self, action: Action, frame: Frame) -> str:
        def at(key: int, x: int, y: int) -> str:
            return f"{self.point_keys[key]}='{self.point.format(*frame.from_device(x, y))}'"

        def time(seconds: float, default: float, separator: str) -> str:
            return "" if seconds == default else f"{separator}time='{seconds:g}'"

        match action:
            case Tap(x, y):
                return f"click({at(0, x, y)})"
            case LongPress(x, y, seconds):
                return f"long_press({at(0, x, y)}{time(seconds, LongPress.seconds, ', ')})"
            case Swipe(x, y, x2, y2):
                return f"{self.path}({at(1, x, y)}, {at(2, x2, y2)})"
            case Type(text, enter):
                return "type(content=" + quote(text + "\n" * enter) + ")"
            case Key(name):
                return f"hotkey(key={quote(name)})"
            case OpenApp(name):
                return f"open_app(app_name={quote(name)})"
            case Wait(seconds):
                return f"wait({time(seconds, Wait.seconds, '')})"
            case Back() | Home():
                return f"press_{type(action).__name__.lower()}()"
            case AskUser(question):
                return f"call_user(content={quote(question)})"
            case Finish(answer):
                return f"finished(content={quote(answer)})"


class UITars15(UITars):
    in_pixels = True
    calls = (
        "click(point='<point>x1 y1</point>')",
        "long_press(point='<point>x1 y1</point>')",
        "scroll(point='<point>x1 y1</point>', direction='down or up or right or left') # The side to reveal.",
        "drag(start_point='<point>x1 y1</point>', end_point='<point>x2 y2</point>')",
        "open_app(app_name='')",
    )
    point_keys = ("point", "start_point", "end_point")
    point, path = "<point>{} {}</point>", "drag"


def _recall(reply: Candidate) -> str:
    """An earlier reply as the model met them in training: without its reflection, and with box tokens."""
    text = reply.text
    if text.startswith("Reflection:") and (rest := re.search(r"Action(?:_Summary)?[:\uff1a]", text)):
        text = text[rest.start() :]
    return _PLAIN_BOX.sub(r"\1<|box_start|>\2<|box_end|>'", text)
