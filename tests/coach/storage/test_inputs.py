"""A run is tied to the content of its inputs."""

import os
import runpy
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from helpers import LIGHT, QUICK
from safetensors.torch import load_file, save_file
from stand_ins.workers import Worker

from coach import api
from coach.cli import main
from coach.recipe.loading import load_recipe
from coach.storage.contents import contents
from rollout import InputError
from rollout.errors import JudgeError
from rollout.model.source import SHIPPED

pytestmark = pytest.mark.usefixtures("in_tmp_path")
TINY = [*QUICK, "budget.iterations=1", "collection.episodes=2", "algorithm.rounds=1", "tasks.max_steps=2"]


MINE = [*TINY, "prm.name=my.py:f"]
DEVICE = """from dataclasses import replace
from pathlib import Path
from rollout.devices.phone import Phone
class Mine(Phone):
    def templates(self):
        return [replace(each, revision=Path("revision").read_text()) for each in super().templates()]
"""


def write_prm(value, folder="."):
    Path(folder, "my.py").write_text(f"def f(state, candidates, **args):\n    return [{value} for _ in candidates]\n")


def marks(run="run"):
    return [row["iteration"] for row in api.read_metrics(run) if row.get("inputs/changed")]


def test_an_edited_plug_in_is_refused_by_name_until_the_flag_accepts_and_marks_it():
    write_prm(1.0)
    api.train(LIGHT, [*MINE, "storage.keep_checkpoints=9"], out="run")
    write_prm(0.25)
    for _ in range(2):
        with pytest.raises(InputError, match=r"(?s)prm.name: .*my.py.*--accept-changes"):
            api.train(LIGHT, [*MINE, "budget.iterations=2"], out="run")
    assert main(["train", LIGHT, *MINE, "budget.iterations=2", "--out=run", "--accept-changes"]) == 0
    summary = api.train(LIGHT, [*MINE, "budget.iterations=3"], out="run")
    assert marks() == [2] and "After iteration 1, these changed: prm.name" in summary["warnings"][-1]

    for checkpoint in sorted(Path("run/checkpoints").iterdir())[1:]:
        shutil.rmtree(checkpoint)
    api.train(LIGHT, MINE, out="run")
    assert marks() == [1]


def test_an_edited_task_is_refused_by_name():
    Path("mine.py").write_text(DEVICE)
    Path("revision").write_text("1")
    api.train(LIGHT, settings := [*TINY, "device.name=mine.py:Mine", "device.count=1"], out="run")
    Path("revision").write_text("2")
    for _ in range(2):
        with pytest.raises(InputError, match=r"task shop\.add_to_cart"):
            api.train(LIGHT, [*settings, "budget.iterations=2"], out="run")
    assert "task shop.add_to_cart" in api.evaluate("run", ["eval.episodes=1"])["warnings"][0]


def test_correcting_the_plug_in_that_stopped_the_run_needs_no_flag_once():
    write_prm("1 / (not state.history)")
    settings = [*MINE, "prm.max_unscored=0.01", "budget.iterations=6"]
    with pytest.raises(JudgeError):
        api.train(LIGHT, settings, out="run")
    stopped = api.read_metrics("run")[-1]["iteration"]
    write_prm(1.0)
    assert api.train(LIGHT, [*settings, f"budget.iterations={stopped + 1}"], out="run")["finished"]
    assert marks() == [stopped + 1]
    write_prm(0.5)
    with pytest.raises(InputError, match="has changed"):
        api.train(LIGHT, settings, out="run")


def test_what_counts_as_a_plug_ins_content():
    def digests():
        return contents(
            load_recipe(LIGHT, ["prm.name=mix", "prm.parts=[{name: 'my.py:f', args: {prompt: prompt.txt}}]"])
        )

    seen = []
    for code, helper, prompt in [("", "1", "a"), ("  # why", "1", "a"), ("", "2", "a"), ("", "2", "b")]:
        Path("my.py").write_text(f"import helper{code}\n")
        Path("helper.py").write_text(helper)
        Path("prompt.txt").write_text(prompt)
        seen.append(digests())
    changed = [[key for key in old if old[key] != new[key]] for old, new in pairwise(seen)]
    assert changed == [[], ["prm.parts.0.name"], ["prm.parts.0.args.prompt"]]


def test_data_counts_by_its_bytes():
    recipe, seen = load_recipe(LIGHT, ["algorithm={name: offline-sft}", "prm=null", "data.train=a.jsonl"]), set()
    for text in "aba":
        Path("a.jsonl").write_text(text)
        seen.add(contents(recipe)["data.train.0"])
    assert len(seen) == 2


def test_other_base_weights_are_refused_by_every_command():
    shutil.copytree(SHIPPED["tiny-phone"], "base")
    api.train(LIGHT, settings := [*TINY, "model.name=base"], out="run")
    api.export("run", "adapter")
    save_file({name: weight / 2 for name, weight in load_file("base/model.safetensors").items()}, "other")
    os.replace("other", "base/model.safetensors")
    for call in (
        lambda: api.evaluate("run", ["eval.episodes=1"]),
        lambda: api.play("run", "Go"),
        lambda: api.export("run", "out", merge=True),
        lambda: api.train(LIGHT, settings, out="run"),
        lambda: api.evaluate(LIGHT, ["model.name=adapter", "eval.episodes=1"]),
    ):
        with pytest.raises(InputError, match="has changed"):
            call()


@pytest.mark.parametrize("move", [os.rename, shutil.copytree])
def test_a_project_resumes_elsewhere(monkeypatch, move):
    os.mkdir("old")
    write_prm(1.0, "old")
    api.train(LIGHT, [*TINY, "prm.name=old/my.py:f"], out="old/run")
    move("old", "new")
    monkeypatch.chdir("new")
    api.train("run/recipe.yaml", ["budget.iterations=2"], out="run")
    assert load_recipe("run/recipe.yaml").prm.name == os.path.abspath("my.py:f")
    assert api.train(LIGHT, [*MINE, "budget.iterations=3"], out="run")["iteration"] == 3 and not marks()


def test_a_scripts_plug_in_counts_with_its_helpers_and_without_its_other_lines(monkeypatch):
    seen = []
    for number, (helper, budget) in enumerate([(1, 1), (1, 2), (2, 2)]):
        text = f"def helper():\n    return {helper}\ndef f(state, candidates):\n    return helper()\nN = {budget}\n"
        (script := Path(f"script{number}.py").resolve()).write_text(text)
        for name, value in runpy.run_path(str(script), run_name="__main__").items():
            if name in ("helper", "f", "N"):
                monkeypatch.setattr(sys.modules["__main__"], name, value, raising=False)
        seen.append(contents(load_recipe(LIGHT, ["prm.name=__main__:f"])))
    assert seen[0] == seen[1] != seen[2]


@pytest.mark.slow
def test_an_edited_plug_in_behind_a_worker_is_refused():
    def train_with(body):
        Path("mine.py").write_text(f"from rollout.devices.phone import Phone\nclass Mine(Phone):\n    {body}\n")
        with Worker(os.path.abspath("mine.py:Mine")) as worker:
            api.train(LIGHT, [*TINY, f"device={{addresses: ['{worker.url}']}}"], out="run")

    train_with("pass")
    with pytest.raises(InputError, match=r"device\.worker"):
        train_with("edited = True")
