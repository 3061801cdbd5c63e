"""Nothing is deleted or overwritten unasked."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import LIGHT, QUICK
from safetensors.torch import load_file

from coach import api
from coach.recipe.loading import load_recipe
from rollout import InputError
from rollout.model.source import SHIPPED

pytestmark = pytest.mark.usefixtures("in_tmp_path")
TINY = [*QUICK, "budget.iterations=1", "collection.episodes=2", "algorithm.rounds=1", "tasks.max_steps=2"]


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def test_a_run_without_its_later_checkpoints_loses_no_record():
    api.train(LIGHT, [*TINY, "budget.iterations=2"], out="run")
    rows = Path("run/metrics.jsonl").read_bytes()
    shutil.rmtree("run/checkpoints/000002")
    assert api.train(LIGHT, TINY, out="run")["iteration"] == 1
    assert Path("run/superseded/1/metrics.jsonl").read_bytes() == rows
    assert len(list(api.read_episodes("run/superseded/1"))) == 2

    shutil.rmtree("run/checkpoints/000001")
    before = files("run")
    with pytest.raises(InputError, match="checkpoints are gone"):
        api.train(LIGHT, TINY, out="run")
    assert files("run") == before
    os.rmdir("run/checkpoints")
    for call in (lambda: api.train(LIGHT, TINY, out="run"), lambda: api.evaluate("run")):
        with pytest.raises(InputError, match="checkpoints are gone"):
            call()


def test_a_project_with_its_own_recipe_and_checkpoints_is_no_run():
    Path("mine/checkpoints").mkdir(parents=True)
    Path("mine/recipe.yaml").write_text("extends: phone  # mine\n")
    with pytest.raises(InputError, match="is not a run's"):
        api.train("mine/recipe.yaml", out="mine")


def test_only_a_typed_override_makes_a_resumed_run_keep_less():
    Path("mine.yaml").write_text(f"extends: {LIGHT}\nstorage: {{keep_checkpoints: 1}}\n")
    api.train("mine.yaml", [*TINY, "storage.keep_checkpoints=50", "budget.judge_cost=3"], out="run")
    api.train("mine.yaml", [*TINY, "budget.iterations=2"], out="run")
    assert len(os.listdir("run/checkpoints")) == 3 and load_recipe("run/recipe.yaml").budget.judge_cost == 3
    Path("run/checkpoints/000001/notes.txt").touch()
    api.train("mine.yaml", [*TINY, "budget.iterations=3", "storage.keep_checkpoints=1"], out="run")
    assert sorted(os.listdir("run/checkpoints")) == ["000001", "000003"]


def test_collected_episodes_are_all_kept_and_a_full_store_stops_the_run():
    settings = [
        *QUICK,
        "collection.episodes=2",
        "algorithm.name=collect",
        "storage.episodes_gb=1e-9",
        "budget.iterations=3",
    ]
    with pytest.raises(InputError, match=r"storage\.episodes_gb"):
        api.train(LIGHT, settings, out="run")
    assert len(list(api.read_episodes("run"))) == 2
    api.train(LIGHT, [*settings, "storage.episodes_gb=1"], out="run")
    assert len(list(api.read_episodes("run"))) == 6


def test_an_export_keeps_the_critic_that_the_run_did_not_train():
    api.train(LIGHT, [*TINY, "algorithm.critic=false"], out="run")
    api.export("run", "out", merge=True, scorers=True)
    ours, theirs = (load_file(Path(model, "critic/head.safetensors")) for model in ("out", SHIPPED["tiny-phone"]))
    assert ours["weight"].equal(theirs["weight"])
