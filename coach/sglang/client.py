"""SGLang's HTTP routes, and what their failures mean."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError

from coach.config.cluster import ADMIN_KEY_VARIABLE, KEY_VARIABLE, SGLangConfig
from coach.sglang.weights import Weights
from rollout.credentials.sending import check_route
from rollout.errors import InputError
from rollout.hiding import hide, keep_secret
from rollout.io.bodies import CHUNK, TooLarge, read_body

CONNECT_SECONDS = 5
MAX_REPLY_BYTES = 256 * 2**20


class ServerError(OSError):
    """Sampling cannot go on. The message names the cause and the fix."""


class Unreachable(Exception):
    """The server took no request."""


class Failed(Exception):
    """The server took the request and did not finish it. Another try may work."""


class Refused(Exception):
    """The server calls the request wrong."""


@dataclass(frozen=True)
class Keys:
    sampling: str = field(default="", repr=False)
    admin: str = field(default="", repr=False)

    @classmethod
    def from_environment(cls) -> "Keys":
        keys = {name: os.environ.get(name, "").strip() for name in (KEY_VARIABLE, ADMIN_KEY_VARIABLE)}
        for name, key in keys.items():
            if not (key.isascii() and key.isprintable()):  # the HTTP library's own error would print it
                raise InputError(f"{name} holds a character that no HTTP header can. Set it to the key alone.")
        return cls(*keys.values())


class Client:
    def __init__(self, url: str, keys: Keys, options: SGLangConfig) -> None:
        for variable, key in ((KEY_VARIABLE, keys.sampling), (ADMIN_KEY_VARIABLE, keys.admin)):
            if key:
                keep_secret(key)
                check_route(url, variable)
        self.url, self._keys, self._timeout = url.rstrip("/"), keys, options.timeout
        self._http = urllib3.PoolManager(maxsize=options.concurrency + 2, retries=False)

    def ready(self) -> bool:
        try:
            return self._http.request("GET", f"{self.url}/ready", timeout=CONNECT_SECONDS, redirect=False).status == 200
        except HTTPError:
            return False

    def model_info(self) -> dict[str, Any]:
        return self._call("/model_info")

    def server_info(self) -> dict[str, Any]:
        return self._call("/server_info")

    def generate(self, body: dict[str, Any]) -> list[dict[str, Any]]:
        replies = self._call("/generate", body)
        return replies if isinstance(replies, list) else [replies]

    def holds(self, weights: Weights) -> list[str]:
        """The names of the server's weights of that kind."""
        if weights.kind == "adapter":
            return [card["id"] for card in self._call("/v1/models")["data"]]
        return [str(self.model_info().get("weight_version"))]

    def load(self, weights: Weights) -> None:
        try:
            if weights.kind == "adapter":
                self._call("/load_lora_adapter", {"lora_name": weights.name, "lora_path": str(weights.folder)}, True)
            else:
                body = {"model_path": str(weights.folder), "weight_version": weights.name}
                self._call("/update_weights_from_disk", body, True)
        except Refused as error:
            if weights.kind == "adapter" and weights.name in self.holds(weights):
                return  # another rank was first
            raise InputError(
                f"sglang: {self.url} cannot load {weights.folder}: {error}\n"
                "  It must see the run folder at that same path, and be started as docs/cluster.md shows."
            ) from error

    def unload(self, name: str) -> None:
        self._call("/unload_lora_adapter", {"lora_name": name}, True)

    def close(self) -> None:
        self._http.clear()

    def _call(self, route: str, body: dict[str, Any] | None = None, admin: bool = False) -> Any:
        key, variable = (self._keys.admin, ADMIN_KEY_VARIABLE) if admin else (self._keys.sampling, KEY_VARIABLE)
        try:
            with self._http.request(
                "GET" if body is None else "POST",
                self.url + route,
                json=body,
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=self._timeout),
                redirect=False,
                preload_content=False,
            ) as response:
                data = read_body(response.stream(CHUNK), MAX_REPLY_BYTES)
        except TooLarge as error:
            raise Refused(str(error)) from error
        except ConnectTimeoutError as error:  # a refused connection and an unknown host are of this class too
            raise Unreachable("it takes no connection") from error
        except HTTPError as error:
            raise Failed(f"{route} got no answer ({type(error).__name__})") from error
        if response.status == 401:
            flag = "admin key" if admin else "--api-key"
            raise InputError(f"sglang: {self.url} refuses the key. Set {variable} to the server's {flag}.")
        if response.status == 403 and admin:
            raise InputError(f"sglang: {self.url} has no admin key, so it takes no weights. Start it with {variable}.")
        if response.status != 200:
            kind = Failed if response.status >= 500 or response.status in (408, 429, 499) else Refused
            raise kind(f"{route} gave HTTP {response.status}: {_reason(data)}")
        try:
            return json.loads(data)
        except ValueError as error:
            raise Failed(f"{route} gave no JSON") from error


def _reason(data: bytearray) -> str:
    """Each route has its own place for it."""
    try:
        reply = json.loads(data)
        reason = reply.get("error") or reply.get("error_message") or reply["message"]
        text = str(reason["message"] if isinstance(reason, dict) else reason)
    except (ValueError, KeyError, AttributeError):
        text = data.decode(errors="replace")
    return " ".join(hide(text).split())[:400].rstrip(".")
