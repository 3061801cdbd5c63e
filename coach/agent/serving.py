"""The agent of a recipe whose policy is served."""

import re
from typing import Any

from pydantic import ValidationError

from coach.agent.agent import Agent
from coach.agent.sampling import LocalSampling
from coach.config.schema import Recipe
from coach.distributed.ranks import ALONE
from coach.distributed.sharing import Sharing
from coach.grounding.routing import Grounding
from rollout.errors import InputError, JudgeError, refusal
from rollout.formats import load_format
from rollout.llm.options import read_options
from rollout.model.served import ServedPolicy
from rollout.types import State

_SET_ELSEWHERE = ("prompt", "rewards", "structured", "cache")
_OWN_KEYS = {"base_url": "model.base_url", "model": "model.name"}
_OWN_KEYS |= {"max_tokens": "collection.max_tokens", "max_pixels": "model.max_pixels"}


def served_policy(recipe: Recipe) -> ServedPolicy:
    model = recipe.model
    if misplaced := [name for name in model.args if name in _OWN_KEYS]:
        raise InputError(f"model.args.{misplaced[0]}: has a key of its own. Set {_OWN_KEYS[misplaced[0]]}.")
    own = {"base_url": model.base_url, "model": model.name, "max_tokens": recipe.collection.max_tokens}
    own |= {"max_pixels": model.max_pixels} if model.max_pixels else {}
    try:
        options = read_options(model.args | own, "model.args:", _SET_ELSEWHERE)
    except ValidationError as error:
        if (problem := error.errors()[0])["loc"] == ("base_url",):
            raise InputError("model.base_url: is no address. Write it like http://127.0.0.1:8080/v1.") from None
        raise InputError(refusal(("model", "args", *problem["loc"]), problem)) from None
    return ServedPolicy(options, load_format(recipe.format.name, recipe.format.args), recipe.collection.temperature)


def served_agent(recipe: Recipe) -> Agent:
    """The policy is its own backbone. Of that, playing reads only the format and the image size."""
    policy: Any = served_policy(recipe)
    grounding = Grounding(recipe.grounder, policy, recipe.model.micro_batch)
    return Agent(policy, policy, {}, {}, LocalSampling(policy), Sharing(ALONE, policy), grounding)


def try_served(recipe: Recipe, state: State) -> None:
    try:
        (reply,) = served_policy(recipe).sample([state], 1, [0])
        if isinstance(reply, Exception):
            raise JudgeError(str(reply))
    except JudgeError as error:
        where = "".join(f" Here {name} is {key}." for name, key in _OWN_KEYS.items() if _is_advised(name, str(error)))
        raise InputError(f"model: on a trial screen, {error}.{where}") from error


def _is_advised(name: str, message: str) -> bool:
    return bool(re.search(rf"(Change|Check|Lower|correct| or) {name}\b", message))
