"""tests/stored/ holds what each format version wrote. Those files never change: a new version gets a new folder."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from coach import api
from coach.cli import main
from coach.comparison.settings import flatten_recipe
from coach.recipe.loading import dump_recipe, load_recipe
from coach.storage.exporting import load_trained
from coach.storage.origins import trained_origin
from coach.storage.resuming import continuing
from coach.storage.runs import Run
from coach.storage.scores import read_scores
from prm import read_labels
from rollout import Element, InputError, Screen
from rollout.devices.android.taskfile import read_tasks
from rollout.types import steps_of

STORED = ROOT / "tests" / "stored"
RESUME = "train ssma/recipe.yaml budget.iterations=3 --out ssma"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "v1", tmp_path / "moved"))


def test_version_2_has_what_the_device_knew():
    (episode,), (labelled,) = Run(STORED / "v2").episodes.read(1), read_labels(STORED / "v2" / "labels")
    assert [step.reward for step in episode.steps] == [0.75, 0, 1, 0] and episode.steps[0].chosen.action.at == (5, 5)
    assert (episode.info["count"], episode.steps[-1].info["count"]) == (0, 2)
    assert episode.last_state.elements == (Element("field", (0, 0, 95, 31), "2 Zoë", "Count", ("focused",)),)
    assert [step.state.elements[0].text[0] for step in labelled.steps] == list("0112")


def test_version_1_opens_without_it(stored):
    old = list(api.read_episodes("ssma"))
    assert not any(episode.last_state or episode.info for episode in old)
    assert not any(step.reward or step.info or step.state.elements for step in steps_of(old))


def test_a_stored_run_opens_whole(stored):
    episodes = list(api.read_episodes("ssma"))
    assert [len(episode.steps) for episode in episodes] == [2] * 4 and all(episode.outcome for episode in episodes)
    assert all(Screen.of(step.state.screenshot) == step.state.screen for step in steps_of(episodes))
    assert [row["iteration"] for row in api.read_metrics("ssma")] == [0, 1, 2]
    assert read_scores(Run(Path("ssma")).episodes, 2)[0][0][0][0].q is not None
    assert main(["view", "ssma", "--html", "page.html"]) == 0
    assert sum(len(step.labels) for episode in read_labels("labels") for step in episode.steps) == 18
    assert read_tasks(Path("tasks.yaml")).tasks[0].values(0)["state"] == "on"
    assert main(["study", "study.yaml", "--dry-run"]) == 0


@torch.no_grad()
def test_stored_weights_give_the_stored_log_probabilities(stored, make_agent):
    def log_probs(policy):
        scores = policy(policy.backbone.prompts([step.state]), [[each.tokens for each in step.candidates]])
        return scores.log_probs[scores.mask].tolist()

    step = next(api.read_episodes("ssma")).steps[1]
    first, last = (
        log_probs(load_trained(trained_origin(Path("ssma/checkpoints", n))).policy) for n in ("000000", "000002")
    )
    assert first == pytest.approx([value for each in step.candidates for value in each.log_probs], abs=1e-4)
    assert last != pytest.approx(first, abs=1e-3)
    assert log_probs(make_agent(model="export").policy) == pytest.approx(last, abs=1e-4)


def test_a_stored_run_resumes_and_compares_with_a_new_one(stored, capsys):
    before = api.read_metrics("ssma")
    assert main(RESUME.split()) == 0
    *kept, new = api.read_metrics("ssma")
    assert kept == before and new["iteration"] == 3 and new["device_steps"] > before[-1]["device_steps"]
    assert api.evaluate("ssma")["regimes"]["instance"]["episodes"] == 2
    shutil.copytree(STORED / "v1" / "ssma", "old")
    api.train("old/recipe.yaml", ["algorithm.name=ppo", "budget.iterations=1"], out="ppo")
    capsys.readouterr()
    assert main(["compare", "old", "ppo", "--json"]) == 0
    old, ppo = json.loads(capsys.readouterr().out)["arms"]
    assert old["runs"][0]["device_steps"] == before[-1]["device_steps"] and ppo["algorithm"] == "ppo"


def test_a_run_outlives_the_built_in_model_that_it_started_from(stored):
    recipe = Path("ssma/recipe.yaml")
    recipe.write_text(recipe.read_text().replace("name: tiny-phone", "name: tiny-five-apps"))
    assert api.train(recipe, ["budget.iterations=3"], out="ssma")["iteration"] == 3
    assert api.evaluate("ssma")["episodes"] and main(["export", "ssma", "kept"]) == 0


def test_stored_stages_go_on_and_compare(stored, capsys):
    measures = json.loads(Path("stages/continual.json").read_text())["measures"]
    Path("stages/continual.json").unlink()
    assert main(["train", "stages/recipe.yaml", "--out", "stages"]) == 0
    assert json.loads(Path("stages/continual.json").read_text())["measures"] == measures
    assert main(["compare", str(STORED / "v1" / "stages")]) == 0 and "Forgetting" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("file", "command"),
    [
        *[(f"ssma/{name}", RESUME) for name in ("recipe.yaml", "metrics.jsonl", "summary.json", "provenance.json")],
        *[
            (f"ssma/{name}", RESUME)
            for name in ("split.json", "checkpoints/000002/state.json", "episodes/000002.jsonl")
        ],
        *[(f"ssma/{name}", "compare ssma") for name in ("recipe.yaml", "metrics.jsonl", "summary.json")],
        *[(f"ssma/episodes/{name}", "view ssma --html a.html") for name in ("000002.jsonl", "000002/scores.json")],
        ("ssma/checkpoints/000002/state.json", "evaluate ssma"),
        ("stages/continual.json", "compare stages"),
        ("labels/manifest.json", "check_prm labels"),
        ("export/coach.json", "evaluate phone model.name=export"),
        ("tasks.yaml", "train adb device.args.tasks=tasks.yaml"),
        ("study.yaml", "study study.yaml"),
    ],
)
def test_a_newer_format_is_refused_by_name_and_left_as_it_is(stored, capsys, file, command):
    text = Path(file).read_text().replace('"version": 1', '"new": 0, "version": 99')
    Path(file).write_text(text := text.replace("version: 1", "new: 0\nversion: 99"))
    assert main(command.split()) == 2
    said = capsys.readouterr().err
    known = {
        "000002.jsonl": "up to 2",
        "manifest.json": "up to 2",
        "recipe.yaml": "up to 5",
        "state.json": "up to 2",
    }.get(Path(file).name, 1)
    assert file in said and f"has format version 99, and this release reads {known}" in said
    assert Path(file).read_text() == text and Run(Path("ssma")).latest().name == "000002"


def test_a_damaged_episode_is_read_or_refused_with_its_place(stored):
    path = Path("ssma/episodes/000001.jsonl")
    whole, refused = path.read_bytes(), []

    @settings(max_examples=200)
    @given(st.integers(0, len(whole)), st.sampled_from([b"", b"x", b"null", b"[]", b"../"]), st.integers(1, 9))
    def damage(start, splice, length):
        path.write_bytes(whole[:start] + splice + whole[start + length :])
        try:
            list(api.read_episodes("ssma"))
        except InputError as error:
            refused.append(str(error))

    damage()
    assert refused and all(message.startswith(str(path)) for message in refused)


def test_a_recipe_of_version_2_loses_only_the_keys_that_have_gone():
    stored = yaml.safe_load((STORED / "v2" / "recipe.yaml").read_text())
    assert stored["collection"].pop("sampler_processes") == 2 and stored["algorithm"].pop("settled") is None
    for key in ("residual", "trace", "neighbours"):
        del stored["algorithm"][key]
    stored["model"]["four_bit"], stored["budget"]["hours"], stored["prm"]["labels"] = False, None, []  # later keys
    stored["model"] |= {"base_url": None, "args": {}}
    stored["data"]["keep"], stored["continual"]["rehearse"] = [], True
    stored["tasks"]["partial_credit"], stored["budget"]["stalled"], stored["storage"]["wandb"] = False, 8, None
    stored["actor"]["reply_only"] = stored["critic"]["reply_only"] = stored["model"].pop("reply_only")
    assert yaml.safe_load(dump_recipe(load_recipe(STORED / "v2" / "recipe.yaml"))) == stored
    assert "collection.sampler_processes" not in flatten_recipe(stored | {"collection": {"sampler_processes": 2}})


def test_stages_that_began_without_rehearsal_go_on_without_it(tmp_path):
    now = load_recipe("demo", ["stages={shop.tasks.train: shop.*}"])
    earlier = yaml.safe_load(dump_recipe(now)) | {"version": 4, "continual": {"order": [], "shuffle": False}}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(earlier))
    (tmp_path / "stages").mkdir()
    assert now.continual.rehearse and not continuing(Run(tmp_path), now).continual.rehearse


def test_a_run_with_adaptive_n_stays_an_arm_of_its_own_and_resumes_without_it(stored, capsys, caplog):
    recipe = shutil.copytree("ssma", "adaptive") / Path("recipe.yaml")
    recipe.write_text(recipe.read_text().replace("settled: null", "settled: 0.9"))
    assert main(["compare", "ssma", "adaptive", "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["settings"]) == ["algorithm.settled"]
    assert api.train(recipe, ["budget.iterations=3"], out="adaptive")["iteration"] == 3
    assert "adaptive N has been removed" in caplog.text
