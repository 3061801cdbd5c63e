"""Each cause is brought about in a real run, and has to be named in the log, the summary and the comparison."""

import json
from random import Random

import pytest
from helpers import read_metrics, train
from hypothesis import given
from hypothesis import strategies as st

from coach.cli import main
from coach.config.fields import dotted
from coach.evaluation.diagnosis import Diagnosis
from coach.evaluation.trends import Stretch, Trend, fall_in_errors
from coach.recipe.loading import load_recipe

SHORT = ("prm.name=none", "tasks.max_steps=1", "collection.episodes=12", "device.count=12")
GRPO = ("algorithm={name: grpo, group: 4}", *SHORT)
UNLEARN = """
import torch
from rollout import Finish

def unlearn(episodes, toolkit):
    finishes = [step for episode in episodes for step in episode.steps if isinstance(step.chosen.action, Finish)]
    if finishes and toolkit.iteration > 1:
        screens = toolkit.sample(finishes, 2)
        ended = torch.tensor([[isinstance(c.action, Finish) for c in each.candidates] for each in screens])
        toolkit.update_actor(screens, -ended.float())
"""


def test_grpo_without_a_success_says_so_and_stops(tmp_path, caplog, capsys):
    summary = train(tmp_path, *GRPO, "budget={iterations: 50, stalled: 3}", "eval={episodes: 2, tests: none}")
    assert summary["causes"] == {"no gradient": 2, "no success": 2} and summary["iteration"] == 3
    assert caplog.text.count("None of 24 episodes has succeeded") == 1 and "tasks.max_steps" in caplog.text
    assert "Every episode of a group fails alike" in caplog.text and "stalled=0" in summary["warnings"][-1]
    assert (tmp_path / "checkpoints" / "000003").is_dir()
    assert main(["compare", str(tmp_path), "--json"]) == 0
    warnings = " ".join(json.loads(capsys.readouterr().out)["warnings"])
    assert "seed 0: None of 36 episodes" in warnings and "no gradient for 3 iterations" in warnings
    resumed = train(tmp_path, *GRPO, "budget={iterations: 4, stalled: 0}", "eval={episodes: 2, tests: none}")
    assert resumed["iteration"] == 4 and resumed["causes"] == summary["causes"]


@pytest.mark.parametrize(
    ("setting", "cause", "advice"),
    [
        ("collection.temperature=0.001", "identical candidates", "collection.temperature=1"),
        ("collection.max_tokens=2", "invalid replies", "cut off at 2 tokens, so raise collection.max_tokens"),
        ("collection={temperature: 3, max_tokens: 200}", "invalid replies", "Lower collection.temperature"),
    ],
)
def test_a_setting_that_teaches_nothing_shows_in_the_first_iteration(tmp_path, caplog, setting, cause, advice):
    summary = train(tmp_path, *SHORT[:2], "budget.iterations=1", "algorithm.candidates=4", setting)
    assert summary["causes"] == {cause: 1} and advice in summary["warnings"][0] and advice in caplog.text
    assert ("They are such as" in caplog.text) == (cause == "invalid replies")


@pytest.mark.slow
def test_a_policy_that_is_taught_not_to_finish_stops_finishing_and_its_success_falls(tmp_path):
    (tmp_path / "unlearn.py").write_text(UNLEARN)
    settings = ("tasks={train: chat.mute_chat, max_steps: 7}", "collection.episodes=24", "device.count=24")
    settings += ("actor={tuning: full, lr: 3e-3, epochs: 4, kl: 0}", "budget.iterations=3", "prm.name=none")
    summary = train(tmp_path / "run", *settings, f"algorithm.name={tmp_path}/unlearn.py:unlearn")
    assert summary["causes"]["stopped finishing"] == summary["causes"]["success fell"] == 3
    assert "Training success has fallen from" in (said := " ".join(summary["warnings"])) and "actor.lr=0.001" in said


def test_a_new_learning_rate_is_used_and_recorded(tmp_path):
    settings = ("tasks.max_steps=2", "collection.temperature=2", "storage.keep_checkpoints=3")
    train(tmp_path, *settings, "budget.iterations=1")
    summary = train(tmp_path, *settings, "actor.lr=0")
    first, second = ((tmp_path / f"checkpoints/00000{n}/actor.safetensors").read_bytes() for n in (1, 2))
    assert first == second and read_metrics(tmp_path)[-1]["actor/grad_norm"] > 0
    assert [row.get("inputs/changed") for row in read_metrics(tmp_path)] == [None, None, 1]
    assert "After iteration 1, these changed: actor.lr (0.0006 to 0.0)" in " ".join(summary["warnings"])


def test_the_statistic_can_be_redone_on_paper():
    assert fall_in_errors(Stretch(50, 0.7, 1), Stretch(50, 0.3, 2)) == pytest.approx(4)


def test_chance_seldom_looks_like_a_fall():
    def falls(seed):
        rng, trend = Random(seed), Trend()
        for iteration in range(30):
            trend.add(Stretch(12, sum(rng.random() < 0.5 for _ in range(12)) / 12, iteration))
            if trend.fall:
                return True
        return False

    assert sum(map(falls, range(200))) <= 10


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=12))
def test_faults_are_no_fall(iterations):
    recipe, rows = load_recipe("demo"), []
    for number, (judged, faults) in enumerate(iterations, 1):
        success = {"train/success": judged / (judged + faults), "train/best_case": 1} if judged else {}
        rows.append({"iteration": number, "train/episodes": judged, "actor/grad_norm": 1} | success)
    assert not Diagnosis(dotted(recipe.model_dump()), recipe.needs, rows).since
