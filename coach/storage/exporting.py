"""Writes a checkpoint as a folder that transformers or PEFT loads without this library."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from safetensors import SafetensorError

from coach.agent.agent import Agent
from coach.agent.building import build_agent
from coach.recipe.prompts import kept_prompts
from coach.storage.checkpoints import load_weights, weight_names
from coach.storage.inputs import check_weights
from coach.storage.origins import Origin, trained_origin
from coach.storage.runs import iteration_of, require_checkpoint
from critic.model import NEIGHBOUR_FILE, CriticModel
from rollout.errors import InputError
from rollout.model.scorer import Scorer
from rollout.model.source import BASE_FOLDER, EXPORT_FILE, EXPORT_VERSION, SCORERS, base_digest

log = logging.getLogger(__name__)


def load_trained(origin: Origin) -> Agent:
    assert origin.run and origin.checkpoint
    needs = origin.recipe.needs
    if needs.probes and (names := weight_names(origin.checkpoint, "critic")):  # from when SSMA's critic was a network
        needs = replace(needs, trains=("actor", "critic"), neighbours=any("neighbour_head" in name for name in names))
    agent = build_agent(origin.recipe, origin.run.model(origin.recipe), needs=needs)
    check_weights(origin.run, origin.recipe)  # again, since loading may have fetched a hub model's new commit
    load_weights(origin.checkpoint, agent.learners, agent.probes)
    return agent


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yields a folder to fill, which appears under its name only once whole."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: already exists. Choose a new or empty folder.")
    partial = folder.resolve().with_name(f".{folder.resolve().name}.partial")
    try:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be created: {error.strerror}. Choose another folder.") from error
    try:
        yield partial
        partial.replace(folder.resolve())
    except SafetensorError as error:  # its word for a full disk
        raise OSError(f"cannot write {folder}: {error}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def export_run(run: Path, folder: Path, merge: bool = False, scorers: bool = False) -> None:
    """`merge` folds an adapter into the weights. `scorers` adds the critic and the learned PRM."""
    with new_folder(folder) as partial:
        trained_in, checkpoint = require_checkpoint(run)
        origin = trained_origin(checkpoint, ["model.device=cpu"])
        if origin.recipe.served:
            raise InputError(
                f"{run}: a served model played it, so it has no weights. To learn from it, use data.train."
            )
        args = origin.recipe.format.args | kept_prompts(trained_in.folder)  # their files may have changed or gone
        recipe = origin.recipe.model_copy(update={"format": origin.recipe.format.model_copy(update={"args": args})})
        agent = load_trained(replace(origin, recipe=recipe))
        backbone, actor = agent.backbone, agent.policy.network
        as_adapter = actor.has_adapter and not merge
        base = backbone.source.base
        if as_adapter:
            if Path(base).is_relative_to(trained_in.own_model.resolve()):  # the export must outlive the run
                shutil.copytree(base, partial / BASE_FOLDER, ignore=shutil.ignore_patterns(*SCORERS))
                base = str(folder.resolve() / BASE_FOLDER)
            actor.save_adapter(partial, base)
        else:
            actor.merged().save_pretrained(partial)
        backbone.processor.save_pretrained(partial)

        same_base = as_adapter or (actor.shares_weights and not actor.has_adapter)
        for role, scorer in (_inherited(agent) | agent.scorers).items() if scorers else ():
            if same_base and scorer.network.shares_weights:
                scorer.network.save_adapter(partial / role, "..")
            else:
                scorer.network.save_decoder(partial / role)
            scorer.save_head(partial / role)

        description = {
            "version": EXPORT_VERSION,
            "iteration": iteration_of(checkpoint),
            "format": recipe.format.model_dump(),
            "min_pixels": backbone.min_pixels,
            "max_pixels": backbone.max_pixels,
            "max_tokens": recipe.collection.max_tokens,
            **({"base": base_digest(backbone.source.base)} if as_adapter else {}),
            **({"four_bit": True} if as_adapter and recipe.model.four_bit else {}),
        }
        if "four_bit" in description:
            log.warning("The adapter was trained on 4-bit weights. For other programs, export it with --merge.")
        (partial / EXPORT_FILE).write_text(json.dumps(description, indent=2) + "\n")


def _inherited(agent: Agent) -> dict[str, Scorer]:
    """The scorers that came with the starting model, and that the run did not use."""
    backbone, scorers = agent.backbone, dict[str, Scorer]()
    unused = {role: folder for role, folder in backbone.source.saved.items() if role not in agent.scorers}
    if folder := unused.get("critic"):
        scorers["critic"] = CriticModel(backbone, "frozen", 1, 0, 1, neighbours=(folder / NEIGHBOUR_FILE).exists())
    if "prm" in unused:
        scorers["prm"] = Scorer(backbone, "prm", "frozen")
    return scorers
