"""Settings that are each valid, and cannot go together."""

import re
from collections.abc import Iterator

from coach.config.addresses import is_url, is_worker, list_problems
from coach.config.cluster import KEY_VARIABLE, ClusterConfig
from coach.config.devices import DeviceConfig
from coach.config.fields import Conflicts
from coach.config.needs import LabelledEpisodes
from coach.config.rewards import PRMConfig
from coach.config.schema import Recipe
from coach.recipe.models import four_bit_conflicts, served_conflicts
from coach.recipe.stages import stage_conflicts
from rollout.devices import ANDROID
from rollout.devices import BUILT_IN as DEVICES
from rollout.errors import suggest
from rollout.formats import BUILT_IN, PLANNERS
from rollout.formats.steps import VERBS
from rollout.worker.wire import TOKEN_VARIABLE

_OURS = ("--model", "--model-path", "--host", "--port")

_PROJECT = re.compile(r"([^/\\#?%:]+/)?[^/\\#?%:]+")
_ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})")


def conflicts(recipe: Recipe) -> Conflicts:
    yield from recipe.algorithm.conflicts(recipe)
    if not (recipe.collection.lockstep or recipe.needs.online_rl or recipe.served):
        yield ("collection", "mode"), f"{recipe.algorithm.name} runs only in lockstep. Set collection.mode=lockstep."
    for key, wanted in ((("audit", "screens"), recipe.audit.screens), (("eval", "best_of"), recipe.eval.best_of > 1)):
        if wanted and not recipe.needs.ranking:
            yield key, f"{'.'.join(key)} needs a Q-critic, which only ssma has. Remove it, or use ssma with its critic."
    if recipe.actor.reply_only and recipe.actor.tuning == "full":
        yield ("actor", "reply_only"), "only an adapter can act on replies alone. Set actor.tuning=lora."
    if recipe.budget.success and not recipe.eval.episodes:
        yield ("budget", "success"), "budget.success is measured by validation. Set eval.episodes above 0."
    if recipe.budget.hours and isinstance(recipe.needs.offline, LabelledEpisodes):
        cause = "checks and calibrates the PRM in its last iteration, so it has to know which that is"
        yield ("budget", "hours"), f"{recipe.algorithm.name} {cause}. Set budget.hours=null and budget.iterations."
    if recipe.storage.wandb is not None and not _PROJECT.fullmatch(recipe.storage.wandb):
        yield ("storage", "wandb"), "that is no project's name. Write it like PROJECT or TEAM/PROJECT."
    key = ("device", "addresses" if recipe.device.addresses else "count")
    yield from ((key, problem) for problem in _address_problems(recipe.device))
    yield from _prm_conflicts(recipe.prm)
    yield from _cluster_conflicts(recipe.cluster)
    yield from four_bit_conflicts(recipe)
    yield from served_conflicts(recipe)
    for check in (_sglang_conflicts, _split_conflicts, _data_conflicts, stage_conflicts, _grounder_conflicts):
        yield from check(recipe)
    for name, judge in (("judge", recipe.judge), ("grader", recipe.grader), ("user", recipe.user)):
        if judge.args and judge.name != "llm":
            yield (name, "args"), f'{name}.name is "{judge.name}", which takes no args. Set {name}.name=llm.'


def _prm_conflicts(prm: PRMConfig) -> Conflicts:
    if prm.args and prm.name in ("none", "online", "learned", "mix"):
        yield ("prm", "args"), f'prm.name is "{prm.name}", which takes no args. Remove them, or name a plug-in.'
    if bool(prm.parts) != (prm.name == "mix"):
        yield ("prm",), "a mix needs both prm.name=mix and prm.parts, such as [learned, {name: my.py:Mine, weight: 2}]."
    if prm.labels and not prm.has_online:
        yield ("prm", "labels"), "only the online PRM starts from labels. Set prm.name=online, or remove them."
    for part in prm.parts:
        if part.name in ("none", "mix") or (part.name in ("online", "learned") and part.args):
            yield ("prm", "parts"), f'a part cannot be "{part.name}"{" with args" * bool(part.args)}. Correct it.'


def _address_problems(device: DeviceConfig) -> Iterator[str]:
    yield from list_problems(device.addresses, TOKEN_VARIABLE)
    for address in (address for address in device.addresses if "@" not in address):  # a password must not be quoted
        if is_worker(address) and not is_url(address):
            yield f"{address} is no worker's address. Write it like http://127.0.0.1:7100."
        elif not is_worker(address) and device.name in DEVICES.keys() - {"adb", "androidlab"}:
            yield f"{address} is no URL, and {device.name} takes no adb serial. Write it like http://127.0.0.1:7100."
    if device.name in ANDROID and not device.addresses and (device.count or 1) > 1:
        yield f"{device.count} devices need {device.count} addresses. List them in device.addresses."
    if device.args and device.addresses and all(map(is_worker, device.addresses)):
        yield "workers ignore device.args. Set device.args=null, and give them to each worker as key=value."


def _cluster_conflicts(cluster: ClusterConfig) -> Conflicts:
    if len(set(cluster.gpus)) < len(cluster.gpus):
        yield ("cluster", "gpus"), "a GPU is listed twice. Keep one."
    if cluster.gpus and cluster.local_ranks != len(cluster.gpus):
        yield ("cluster", "ranks"), f"{cluster.ranks} ranks need as many GPUs. Remove cluster.ranks or cluster.gpus."
    if cluster.offload != "none" and cluster.zero < (stage := 3 if cluster.offload == "all" else 1):
        yield ("cluster", "offload"), f'offload "{cluster.offload}" needs ZeRO. Set cluster.zero={stage}.'
    if cluster.address and not ((found := _ADDRESS.fullmatch(cluster.address)) and 0 < int(found[2]) < 2**16):
        yield ("cluster", "address"), f"{cluster.address} is no host and port. Write it like 10.0.0.1:29500."


def _sglang_conflicts(recipe: Recipe) -> Conflicts:
    options = recipe.sglang
    ways = [key for key in ("addresses", "gpus", "cpu_servers") if getattr(options, key)]
    if not ways:
        return
    if len(ways) > 1:
        yield ("sglang", ways[1]), f"sglang.{ways[0]} already says which servers to use. Keep one of the two."
    if not recipe.needs.sglang:
        yield ("sglang", ways[0]), f"{recipe.algorithm.name} does not sample on SGLang. Remove sglang.{ways[0]}."
    if recipe.actor.reply_only:
        yield ("actor", "reply_only"), "SGLang would apply the adapter to the prompt too. Set actor.reply_only=false."
    if len(set(options.gpus)) < len(options.gpus):
        yield ("sglang", "gpus"), "a GPU is listed twice, and each takes one server. Keep one."
    yield from ((("sglang", "addresses"), problem) for problem in _server_problems(options.addresses))
    for key in ("command", "args"):
        for flag in (word.partition("=")[0] for word in getattr(options, key)):
            if flag in ("--api-key", "--admin-api-key"):
                yield ("sglang", key), f"the run would store {flag}. Remove it: the run makes its own admin key."
            elif flag in _OURS:
                yield ("sglang", key), f"the run sets {flag} itself. Remove it."


def _server_problems(addresses: list[str]) -> Iterator[str]:
    yield from list_problems(addresses, KEY_VARIABLE)
    for address in addresses:
        if "@" not in address and not is_url(address):
            yield f"{address} is no server's address. Write it like http://127.0.0.1:30000."


def _split_conflicts(recipe: Recipe) -> Conflicts:
    options = recipe.split
    if options.regimes and options.adapt:
        yield ("split", "adapt"), "it brings its own tests. Remove split.regimes, or split.adapt."
    for key, regime in (("apps", "app"), ("templates", "template")):
        if getattr(options, key) and regime not in options.regimes:
            yield ("split", key), f'split.{key} would hold nothing out. Add "{regime}" to split.regimes.'
    if options.regimes and recipe.data.keep:
        yield ("data", "keep"), "those runs could show what the split holds out. Remove them, or the split."
    if options.used and recipe.data.train and recipe.needs.online_rl:
        yield ("data", "train"), "demonstrations could show what the split holds out. Remove them, or the split."
    elif options.used and (recipe.data.train or isinstance(recipe.needs.offline, LabelledEpisodes)):
        yield ("split",), "a split is of a device's tasks, and this recipe trains on files. Remove it."


def _data_conflicts(recipe: Recipe) -> Conflicts:
    data, options = recipe.data, recipe.algorithm
    files = [key for key in ("train", "test", "images", "apps") if getattr(data, key)]
    files += ["test_share"] * (not data.test_share)
    if data.keep and not (recipe.on_steps or recipe.needs.online_rl):
        yield ("data", "keep"), f"{options.name} rehearses nothing. Remove it."
    if not recipe.on_steps:
        imitates = recipe.needs.online_rl and data.train
        if unread := [key for key in files if not imitates or key == "test"]:
            cause = "is tested on the device" if imitates else "reads no data"
            yield ("data", unread[0]), f"{options.name} {cause}. Remove it, or use cgl, offline-sft or offline-grpo."
        return
    if files and not data.train and not recipe.stages:
        yield ("data", files[0]), f"data.{files[0]} goes with files to train on. Set data.train, or remove it."
    if not data.has_test and recipe.eval.tests == "end":
        yield ("eval", "tests"), "data.test_share=0 leaves nothing to test on. Remove one of them, or set data.test."
    for name, changes in recipe.stages.items():
        own = data.model_dump() | (changes["data"] if isinstance(changes.get("data"), dict) else {})
        if not own["test"] and own["test_share"] in (0, "0", "0.0"):
            yield ("stages", name), "every stage is tested. Give it data.test, or a data.test_share above 0."
    if recipe.curriculum.used:
        yield ("curriculum",), f"{options.name} plays no episodes, so it has no curriculum. Remove it."
    if recipe.eval.decoding != "greedy":
        yield ("eval", "decoding"), "steps are tested greedily. Remove eval.decoding."
    for key in ("device_steps", "success"):
        if getattr(recipe.budget, key) is not None:
            cause = f"{options.name} stops by budget.iterations alone, or by budget.hours"
            yield ("budget", key), f"{cause}. Set budget.{key}=null."


def _grounder_conflicts(recipe: Recipe) -> Conflicts:
    section, format = recipe.grounder, recipe.format.name
    if format in PLANNERS and not section.used:
        yield ("format",), f"{format} gives no coordinates. Set grounder.name to local, endpoint or a plug-in."
    if not section.used and (section.args or section.routes):
        yield ("grounder",), 'grounder.name is "none", so its other keys do nothing. Name one, or remove them.'
    if section.used and format in BUILT_IN and format not in PLANNERS:
        yield ("grounder",), f"{format} points for itself. Set format.name=planner, or remove the grounder."
    for verb in section.routes:
        if verb not in VERBS:
            yield ("grounder", "routes", verb), f'no step starts with "{verb}". {suggest(verb, VERBS)}'
