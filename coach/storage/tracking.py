"""Sends a run's metrics to Weights & Biases. The run's own files never depend on it."""

import importlib.util
import json
import logging
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from coach.config.schema import Recipe
from coach.storage.runs import Run
from rollout.errors import InputError, describe
from rollout.io.files import write_text
from rollout.io.versions import read_versioned, reading

TRACKING_VERSION = 1
TRACKING_FILE = "wandb.json"

log = logging.getLogger(__name__)


def check_wandb(recipe: Recipe) -> None:
    if recipe.storage.wandb and importlib.util.find_spec("wandb") is None:
        raise InputError('storage.wandb: needs an extra. In the checkout, run: pip install ".[wandb]"')


class Tracker:
    def __init__(self, recipe: Recipe, run: Run, earlier: Iterable[Mapping[str, float]]) -> None:
        """A resumed run goes on under its id. One that is new to the project sends its `earlier` rows first."""
        import wandb

        file, place = run.folder / TRACKING_FILE, str(recipe.storage.wandb)
        with reading(file, "Delete it"):
            ids = dict(read_versioned(file, TRACKING_VERSION)["ids"]) if file.exists() else {}
        (entity, _, project), folder = place.rpartition("/"), run.folder.resolve()
        arm = folder.parent.name if folder.name.startswith("seed-") else None
        try:
            self._run: Any = wandb.init(
                entity=entity or None,
                project=project,
                id=ids.get(place) or uuid.uuid4().hex,
                resume="allow",
                name=f"{arm}/{folder.name}" if arm else folder.name,
                group=arm,
                dir=folder,
                config=recipe.model_dump(mode="json"),
                # Only the recipe and the metrics leave: no log, command line, code or machine details.
                settings=wandb.Settings(console="off", disable_git=True, save_code=False, x_disable_meta=True),
            )
        except wandb.Error as error:
            raise InputError(f"storage.wandb: {str(error).rstrip('.')}. Run wandb login, or remove the key.") from error
        self._run.define_metric("*", step_metric="iteration")  # its own steps cannot go back, and row 0 comes late
        if place not in ids:
            write_text(file, json.dumps({"version": TRACKING_VERSION, "ids": ids | {place: self._run.id}}) + "\n")
            for row in earlier:
                self.send(row)

    def send(self, row: Mapping[str, float]) -> None:
        try:
            self._run.log(dict(row))
        except Exception as error:
            log.warning("Weights & Biases did not take iteration %d: %s", row["iteration"], describe(error))

    def close(self) -> None:
        self._run.finish()
