"""The recipe's `sglang` section. It imports without torch."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from coach.addresses import is_url, list_problems
from coach.fields import Names, Numbers, Seconds, Section

if TYPE_CHECKING:
    from coach.schema import Recipe

KEY_VARIABLE, ADMIN_KEY_VARIABLE = "SGLANG_API_KEY", "SGLANG_ADMIN_API_KEY"

_OURS = ("--model", "--model-path", "--host", "--port")


def _words(value: Any) -> Any:
    if isinstance(value, list):
        return [str(word) if isinstance(word, int | float) else word for word in value]
    return shlex.split(value) if isinstance(value, str) else value


Words = Annotated[list[str], BeforeValidator(_words)]


class SGLang(Section):
    addresses: Names = Field([], max_length=256, description="URLs of running servers to sample on.")
    gpus: Numbers = Field([], max_length=64, description="Or, on each machine, start one server on each of these.")
    cpu_servers: int = Field(0, ge=0, le=64, description="Or, on each machine, start this many on the CPU.")
    command: Words = Field(["sglang", "serve"], min_length=1, description="What starts a server.")
    args: Words = Field([], description="More flags for a server that the run starts. They override the run's.")
    memory_share: float = Field(0.85, gt=0, lt=1, description="Of its GPU, for a server that the run starts.")
    concurrency: int = Field(64, ge=1, le=4096, description="Screens that each rank has in flight at once.")
    start_timeout: Seconds = Field(900, description="Seconds for a server to start or come back.")
    timeout: Seconds = Field(600, description="Seconds for one request.")
    max_gap: float | None = Field(
        None, gt=0, description="The probe's largest mean log-probability gap. Default: 0.005, or 0.1 in bfloat16."
    )

    @property
    def local_servers(self) -> int:
        return len(self.gpus) or self.cpu_servers

    @property
    def used(self) -> bool:
        return bool(self.addresses or self.local_servers)


def conflicts(recipe: "Recipe") -> Iterator[tuple[tuple[str, ...], str]]:
    options = recipe.sglang
    ways = [key for key in ("addresses", "gpus", "cpu_servers") if getattr(options, key)]
    if not ways:
        return
    if len(ways) > 1:
        yield ("sglang", ways[1]), f"sglang.{ways[0]} already says which servers to use. Keep one of the two."
    if not recipe.is_rl and recipe.algorithm.name not in ("collect", "cgl", "offline-grpo"):
        yield ("sglang", ways[0]), f"{recipe.algorithm.name} does not sample on SGLang. Remove sglang.{ways[0]}."
    if recipe.model.reply_only:
        yield ("model", "reply_only"), "SGLang would apply the adapter to the prompt too. Set model.reply_only=false."
    if recipe.collection.sampler_processes:
        yield ("collection", "sampler_processes"), "SGLang does the sampling. Set collection.sampler_processes=0."
    if len(set(options.gpus)) < len(options.gpus):
        yield ("sglang", "gpus"), "a GPU is listed twice, and each takes one server. Keep one."
    yield from ((("sglang", "addresses"), problem) for problem in _address_problems(options.addresses))
    for key in ("command", "args"):
        for flag in (word.partition("=")[0] for word in getattr(options, key)):
            if flag in ("--api-key", "--admin-api-key"):
                yield ("sglang", key), f"the run would store {flag}. Remove it: the run makes its own admin key."
            elif flag in _OURS:
                yield ("sglang", key), f"the run sets {flag} itself. Remove it."


def _address_problems(addresses: list[str]) -> Iterator[str]:
    yield from list_problems(addresses, KEY_VARIABLE)
    for address in addresses:
        if "@" not in address and not is_url(address):
            yield f"{address} is no server's address. Write it like http://127.0.0.1:30000."
