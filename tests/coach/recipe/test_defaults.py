"""What a user gets without choosing: one set of SSMA settings, which learns from an untrained critic."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml
from helpers import ROOT, train

from coach import api
from coach.agent.building import build_agent
from coach.algorithms.config import SSMAConfig
from coach.algorithms.registry import RecipeSchema
from coach.checks.preflight import preflight
from coach.cli import main
from coach.comparison.records import CHANGED, read_records
from coach.config.fields import dotted
from coach.recipe.loading import SHIPPED, load_recipe
from coach.recipe.stages import stage_recipe
from coach.storage.runs import Run
from coach.studies.plan import plan_study
from rollout import InputError

# Recipes of SSMA that are not the default on purpose. Any other is held to it.
PRETRAINED_SCORERS = {"phone", "phone-planner"}
PAPER = {"phone-paper", "androidworld-paper"}
# How much goes through a pass, how many weights train, and how fast. Epochs, replay and warm-up are method.
RATES_AND_SIZES = {
    "algorithm.candidates",
    "prm.batch",
}
ALSO = {"smolvlm": {"prm.name"}}  # it checks a plug-in too


def method(recipe):
    settings = dotted(recipe.model_dump(include={"algorithm", "prm", "critic"}))
    return {key: value for key, value in settings.items() if key not in RATES_AND_SIZES}


def test_default_recipes_share_the_schemas_settings():
    recipes = {path.stem: load_recipe(path) for path in SHIPPED.glob("*.yaml")}
    ssma = {name for name, recipe in recipes.items() if isinstance(recipe.algorithm, SSMAConfig)}
    assert PRETRAINED_SCORERS | PAPER | {"demo", "androidworld", "miniwob"} <= ssma
    default = method(RecipeSchema()) | {"prm.name": "online"}
    for name in ssma - PRETRAINED_SCORERS - PAPER:
        differing = {key for key, value in method(recipes[name]).items() if value != default.get(key)}
        assert differing == ALSO.get(name, set()), name


def test_the_demo_has_the_very_settings_of_androidworld():
    demo, large = load_recipe("demo"), load_recipe("androidworld")
    assert (demo.algorithm, demo.prm, demo.critic) == (large.algorithm, large.prm, large.critic)
    assert demo.tasks == load_recipe("phone").tasks


def test_ssma_learns_its_own_prm_unless_another_is_named():
    assert load_recipe("miniwob").prm.name == "online"
    assert load_recipe("miniwob", ["prm.name=none"]).prm.name == "none"
    assert load_recipe("miniwob", ["algorithm.name=ppo"]).prm.name == "none"


def test_settings_of_a_critic_that_has_none_get_a_warning(caplog):
    preflight(load_recipe("demo", ["critic.lr=0.1", "device.count=1"]), Run(Path("runs/unused")))
    assert "critic.lr does nothing here" in caplog.text


def test_a_clip_that_mirror_descent_would_ignore_gets_a_warning(caplog):
    for more, warned in (([], True), (["algorithm.mirror_step=0"], False)):
        caplog.clear()
        preflight(load_recipe("demo", ["actor.clip=0.3", "device.count=1", *more]), Run(Path("runs/unused")))
        assert ("ignores actor.clip" in caplog.text) == warned


def test_a_fresh_critic_is_that_of_a_model_without_one(tmp_path):
    def weights(model, *overrides):
        return build_agent(load_recipe("demo-ppo", overrides), model).learners["critic"].weights_dict()

    shipped = ROOT / "rollout" / "model" / "tiny_phone"
    bare = shutil.copytree(shipped, tmp_path / "bare", ignore=shutil.ignore_patterns("critic", "prm"))
    fresh, pretrained = weights(str(shipped)), weights(str(shipped), "model.fresh_critic=false")
    torch.testing.assert_close(fresh, weights(str(bare), "model.fresh_critic=false"), rtol=0, atol=0)
    assert not torch.equal(fresh["head.weight"], pretrained["head.weight"])
    with pytest.raises(InputError, match="leaves the critic untrained"):
        api.evaluate("demo", ["eval.best_of=2", "device.count=1", "model.fresh_critic=true"])


def test_a_critic_that_has_been_trained_since_is_not_thrown_away():
    staged = load_recipe("demo-ppo", ["stages.shop.tasks.train=shop.*", "stages.chat.tasks.train=chat.*"])
    assert [stage_recipe(staged, name, "start").model.fresh_critic for name in staged.stages] == [True, False]
    assert not load_recipe("demo-ppo", ["model.name=runs/demo"]).model.fresh_critic


@pytest.fixture
def old_run(tmp_path, monkeypatch):
    """A run of the earlier defaults, and mine.yaml, which leaves its algorithm's settings to them."""
    monkeypatch.chdir(tmp_path)
    run = shutil.copytree(ROOT / "tests" / "stored" / "v1" / "ssma", Path("study/ssma/seed-0"))
    mine = yaml.safe_load((run / "recipe.yaml").read_text()) | {"algorithm": {"candidates": 3}}
    Path("mine.yaml").write_text(yaml.safe_dump(mine))
    return run


def test_a_run_of_earlier_defaults_resumes_with_them_every_time(old_run, caplog):
    began = load_recipe(old_run / "recipe.yaml").algorithm
    assert began.mirror_step != load_recipe("mine.yaml").algorithm.mirror_step
    assert began.mirror_step == 0 == read_records([old_run])[0][0].settings["algorithm.mirror_step"]
    for iterations in (3, 4):
        caplog.clear()
        with caplog.at_level("INFO", "coach"):
            assert api.train("mine.yaml", {"budget.iterations": iterations}, out=old_run)["iteration"] == iterations
        assert "It keeps algorithm.mirror_step=0.0 algorithm.replay=1" in caplog.text
        assert load_recipe(old_run / "recipe.yaml").algorithm == began
    assert [row["iteration"] for row in api.read_metrics(old_run) if "method/changed" in row] == [3]
    assert [row["iteration"] for row in read_records([old_run])[0][0].rows if CHANGED in row] == [3]


def test_what_is_asked_of_such_a_run_is_still_refused(old_run, capsys):
    assert main(["train", "mine.yaml", "algorithm.mirror_step=1", "--out", str(old_run)]) == 2
    assert "algorithm.mirror_step: 0.0 in the run, 1.0 now" in capsys.readouterr().err


def test_a_study_goes_on_with_its_runs_defaults(old_run):
    Path("study.yaml").write_text("recipe: mine.yaml\nseeds: [0]\narms: {ssma: {}}")
    (trial,) = plan_study(Path("study.yaml"), [], Path("study")).trials
    assert trial.recipe.algorithm == load_recipe(old_run / "recipe.yaml").algorithm


def test_a_new_run_does_not_fill_in_a_setting_that_was_left_out(tmp_path):
    train(tmp_path, "budget.iterations=0", "algorithm.gamma=0.1")
    with pytest.raises(InputError, match=r"algorithm\.gamma: 0\.1 in the run"):
        train(tmp_path, "budget.iterations=0")


def test_default_ssma_raises_success_from_an_untrained_critic(tmp_path):
    sizes = {"tasks.train": "chat.block_contact,shop.remove_from_cart", "collection.episodes": 8}
    sizes |= {"budget.iterations": 3, "eval.episodes": 24, "eval.tests": "none", "eval.decoding": "sampled"}
    api.train("demo", sizes | {"seed": 0}, out=tmp_path)
    before, after = (row["eval/success"] for row in api.read_metrics(tmp_path) if "eval/success" in row)
    assert after >= before + 0.15, f"success went from {before:.0%} to {after:.0%}"
