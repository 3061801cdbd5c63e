"""What a worker and a trainer say to each other: JSON, with screenshots as PNG in base64."""

import base64
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import TypeAdapter

from rollout.actions import action_from_json, action_to_json
from rollout.devices.base import Finding, Script
from rollout.errors import InputError
from rollout.png import encode_png, open_png
from rollout.types import Observation, Outcome, Task, Template

PREFIX = "/v1"
DEFAULT_PORT = 7100
TOKEN_VARIABLE = "COACH_WORKER_TOKEN"


def read_token() -> str:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):  # or the HTTP library's error would quote it
        raise InputError(f"{TOKEN_VARIABLE}: must be printable ASCII. Make one with: openssl rand -hex 16")
    return token


@dataclass(frozen=True)
class Codec:
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]


def _records(kind: Any) -> Codec:
    return Codec(lambda records: list(map(asdict, records)), TypeAdapter(list[kind]).validate_python)


def _dump_observation(seen: Observation) -> dict[str, Any]:
    png = base64.b64encode(encode_png(seen.screenshot)).decode()
    return {key: value for key, value in vars(seen).items() if key != "screenshot"} | {"png": png}


def _load_observation(record: dict[str, Any]) -> Observation:
    screenshot = open_png(base64.b64decode(record["png"]))
    return Observation(record["instruction"], screenshot, record["done"], record["refused"], record["unsaid"])


_TASK = Codec(asdict, TypeAdapter(Task).validate_python)
_OBSERVATION = Codec(_dump_observation, _load_observation)
_SCRIPTS = Codec(
    lambda scripts: [[asdict(script.task), *map(action_to_json, script.actions)] for script in scripts],
    lambda rows: [Script(_TASK.load(task), tuple(map(action_from_json, actions))) for task, *actions in rows],
)

# Each method's argument, if it takes one, and its result.
METHODS: dict[str, tuple[Codec | None, Codec]] = {
    "templates": (None, _records(Template)),
    "reset": (_TASK, _OBSERVATION),
    "step": (Codec(action_to_json, action_from_json), _OBSERVATION),
    "judge": (None, Codec(asdict, TypeAdapter(Outcome).validate_python)),
    "inspect": (None, _records(Finding)),
    "scripts": (None, _SCRIPTS),
}
