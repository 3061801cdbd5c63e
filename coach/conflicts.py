"""Settings that are each valid, and cannot go together."""

from collections.abc import Iterator

from coach.addresses import is_url, list_problems
from coach.cluster.machine import cluster_conflicts
from coach.continual.options import conflicts as stage_conflicts
from coach.grounding.options import conflicts as grounder_conflicts
from coach.schema import (
    PRM,
    SFT,
    SSMA,
    Device,
    Recipe,
    TwoChannels,
    is_worker,
)
from coach.settings import Key
from coach.sglang.options import conflicts as sglang_conflicts
from coach.splits.options import conflicts as split_conflicts
from coach.steps.options import conflicts as data_conflicts
from rollout.devices import ANDROID
from rollout.worker.wire import TOKEN_VARIABLE


def conflicts(recipe: Recipe) -> Iterator[tuple[Key, str]]:
    if isinstance(recipe.algorithm, SFT):
        if recipe.algorithm.train_vision and recipe.actor.tuning != "full":
            yield ("algorithm", "train_vision"), "an adapter cannot hold the vision tower. Set actor.tuning=full."
        if recipe.algorithm.caption_weight and not recipe.algorithm.train_vision:
            yield ("algorithm", "caption_weight"), "captions teach the vision tower. Set algorithm.train_vision=true."
    if not recipe.collection.lockstep and not recipe.is_rl:
        yield ("collection", "mode"), f"{recipe.algorithm.name} runs only in lockstep. Set collection.mode=lockstep."
    if isinstance(recipe.algorithm, SSMA):
        yield from _ssma_conflicts(recipe.algorithm, recipe.prm.name)
    for key, wanted in ((("audit", "screens"), recipe.audit.screens), (("eval", "best_of"), recipe.eval.best_of > 1)):
        if wanted and not recipe.has_q:
            yield key, f"{'.'.join(key)} needs a Q-critic, which only ssma has. Remove it, or use ssma with its critic."
    if recipe.budget.success and not recipe.eval.episodes:
        yield ("budget", "success"), "budget.success is measured by validation. Set eval.episodes above 0."
    key = ("device", "addresses" if recipe.device.addresses else "count")
    yield from ((key, problem) for problem in _address_problems(recipe.device))
    yield from _prm_conflicts(recipe.prm)
    yield from cluster_conflicts(recipe)
    yield from sglang_conflicts(recipe)
    yield from split_conflicts(recipe)
    yield from data_conflicts(recipe)
    yield from stage_conflicts(recipe)
    yield from grounder_conflicts(recipe)
    if isinstance(recipe.algorithm, TwoChannels):
        yield from _dense_conflicts(recipe.algorithm, recipe.prm.name)
    if recipe.eval.attempts > 1 and recipe.eval.decoding == "greedy" and recipe.eval.best_of == 1:
        yield ("eval", "attempts"), "greedy attempts would all be the same. Add eval.decoding=sampled."
    for name, judge in (("judge", recipe.judge), ("grader", recipe.grader), ("user", recipe.user)):
        if judge.args and judge.name != "llm":
            yield (name, "args"), f'{name}.name is "{judge.name}", which takes no args. Set {name}.name=llm.'


def _prm_conflicts(prm: PRM) -> Iterator[tuple[Key, str]]:
    if prm.args and prm.name in ("none", "learned", "mix"):
        yield ("prm", "args"), f'prm.name is "{prm.name}", which takes no args. Remove them, or name a plug-in.'
    if bool(prm.parts) != (prm.name == "mix"):
        yield ("prm",), "a mix needs both prm.name=mix and prm.parts, such as [learned, {name: my.py:Mine, weight: 2}]."
    for part in prm.parts:
        if part.name in ("none", "mix") or (part.name == "learned" and part.args):
            yield ("prm", "parts"), f'a part cannot be "{part.name}"{" with args" * bool(part.args)}. Correct it.'


def _ssma_conflicts(options: SSMA, prm: str) -> Iterator[tuple[Key, str]]:
    if not options.critic and (prm == "none" or not options.prm_weight):
        yield ("algorithm", "critic"), "nothing would score candidates. Set prm.name and algorithm.prm_weight."
    if options.residual and (options.resample or not options.critic):
        cause = "resample drops the executed candidate" if options.resample else "there is no critic to correct"
        yield ("algorithm", "residual"), f"{cause}. Set algorithm.residual=0."
    if options.neighbours and not (options.critic and options.group > 1):
        yield ("algorithm", "neighbours"), "neighbours need a critic, and algorithm.group of 2 or more. Set both."


def _dense_conflicts(options: TwoChannels, prm: str) -> Iterator[tuple[Key, str]]:
    if prm == "none":
        yield ("algorithm", "name"), "the dense rewards come from a PRM. Set prm.name, or use algorithm.name=ppo."
    if options.approved < options.rejected:
        yield ("algorithm",), "a rejected step would earn more than an approved one. Raise algorithm.approved."


def _address_problems(device: Device) -> Iterator[str]:
    yield from list_problems(device.addresses, TOKEN_VARIABLE)
    for address in (address for address in device.addresses if "@" not in address):  # a password must not be quoted
        if is_worker(address) and not is_url(address):
            yield f"{address} is no worker's address. Write it like http://127.0.0.1:7100."
        elif not is_worker(address) and device.name in ("phone", "miniwob", "androidworld", "mobilegym"):
            yield f"{address} is no URL, and {device.name} takes no adb serial. Write it like http://127.0.0.1:7100."
    if device.name in ANDROID and not device.addresses and (device.count or 1) > 1:
        yield f"{device.count} devices need {device.count} addresses. List them in device.addresses."
    if device.args and device.addresses and all(map(is_worker, device.addresses)):
        yield "workers ignore device.args. Set device.args=null, and give them to each worker as key=value."
