"""Keeps credentials out of recipes, which runs store, and reports and exports repeat."""

import logging
from functools import cache
from typing import Any

from coach.config.fields import KeyPath
from rollout.credentials.references import refer_to_credentials, variable_for
from rollout.credentials.spotting import REFERENCE, rewrite, written_out
from rollout.errors import InputError
from rollout.io.documents import plain_key

log = logging.getLogger(__name__)


def refuse_credentials(key: KeyPath, value: Any, place: str) -> None:
    def refuse(path: KeyPath, each: Any) -> None:
        if path[0] == "sglang" and path[1:2] in (("args",), ("command",)):
            fix = "Remove it. A server inherits the environment, and the run makes its own admin key"
        elif path == ("model", "base_url"):
            fix = "Leave it out of the address. Export it, and name the variable in model.args.api_key_env"
        elif _is_argument(path):
            reference = f"${{{variable_for(path)}}}"
            fix = f"Export it as an environment variable, and write '{reference}' in its place, with the single quotes"
            fix += ". An llm's key is named by api_key_env" * (path[-1] == "api_key")
        else:
            return
        if written_out(path, each):
            raise InputError(f"{place}: {'.'.join(path)} holds a secret, which the run would store. {fix}.")

    rewrite(key, value, refuse)


def lift_credentials(key: KeyPath, value: Any, place: str) -> Any:
    """Earlier releases stored credentials. Such a run opens as if it had referred to them."""

    def lift(path: KeyPath, each: Any) -> Any:
        if not _is_argument(path) or not written_out(path, each):
            return each
        lifted = refer_to_credentials(path, each)
        _announce(place, ".".join(path), " and ".join(REFERENCE.findall(lifted)))
        return lifted

    return rewrite(key, value, lift)


def _is_argument(path: KeyPath) -> bool:
    return "args" in map(plain_key, path)


@cache
def _announce(place: str, key: str, variables: str) -> None:
    log.warning(
        "%s: %s holds a secret. Export it as %s, since training stores only that name from now on.",
        *(place, key, variables),
    )
