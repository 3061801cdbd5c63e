"""Runs as training data, partial credit, and Weights & Biases."""

import json
import shutil

import pytest
from helpers import LIGHT, QUICK, TESTS, collect, read_metrics, solving, train

from coach import api
from coach.algorithms.base import Algorithm
from coach.cli import main
from coach.datasets.marks import set_mark
from rollout import InputError, Task
from rollout.devices.phone import Phone
from rollout.store import EpisodeStore

TEMPLATE = "shop.add_to_cart"
HALFWAY = """
from rollout import Outcome, Tap
from rollout.devices.phone import Phone

class Halfway(Phone):
    def step(self, action):
        self.last = action
        return super().step(action)
    def judge(self):
        return Outcome(self.last.y / 500 if isinstance(getattr(self, "last", None), Tap) else 0)
"""


@pytest.fixture
def shown(tmp_path):
    episodes = collect([Phone()], [Task(TEMPLATE, seed) for seed in range(4)], solving)
    EpisodeStore(tmp_path / "shown" / "episodes").write(1, episodes)
    return tmp_path / "shown"


def test_ssma_learns_from_demonstrations_where_it_has_no_signal_of_its_own(shown, tmp_path):
    settings = ("tasks.max_steps=4", "prm.name=none", "model.name=untrained-qwen3-vl")
    settings += ("algorithm.candidates=2", "collection.max_tokens=1")  # so that no reply is valid
    settings += ("actor={tuning: full, lr: 3e-3, epochs: 3, kl: 0}", "budget={iterations: 3, stalled: 1}")
    summary = train(tmp_path / "run", *settings, f"data.train={shown}")
    losses = [row["imitation/loss"] for row in read_metrics(tmp_path / "run")[1:]]
    assert summary["iteration"] == 3 and losses[2] < 0.8 * losses[0] and "no gradient" not in summary["causes"]


def test_a_new_mark_or_episode_is_a_change_of_data_and_an_evaluation_is_none(shown, tmp_path):
    settings = ("algorithm.name=offline-sft", f"data={{train: {shown}, test_share: 0}}", "budget.iterations=1")
    episodes = list(api.read_episodes(shown))
    assert train(tmp_path / "run", *settings)["steps"] == sum(len(each.steps) for each in episodes)
    EpisodeStore(shown / "evaluations" / "test" / "episodes").write(1, episodes)
    train(tmp_path / "run", *settings)
    set_mark(shown, episodes[0], 1, False)
    with pytest.raises(InputError, match=r"data\.train\.0"):
        train(tmp_path / "run", *settings)
    assert train(tmp_path / "other", *settings)["steps"] == sum(len(each.steps) for each in episodes) - 1


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ("format.name=elements", "reads elements, which the steps of .*shown lack"),
        ("split.regimes=instance", "could show what the split holds out"),
        ("data.test=other.csv", "ssma is tested on the device"),
        (f"data.train={TESTS}", "has kept no episodes"),
        ("data.train={failed}", "none of its 1 episodes is a success"),
    ],
)
def test_demonstrations_that_cannot_teach_are_refused(shown, tmp_path, setting, problem):
    EpisodeStore(tmp_path / "failed" / "episodes").write(1, collect([Phone()], [Task(TEMPLATE, 0)], solving, 1))
    with pytest.raises(InputError, match=problem):
        train(tmp_path / "run", f"data.train={shown}", setting.format(failed=tmp_path / "failed"))
    assert not (tmp_path / "run").exists()


def test_partial_credit_is_a_reward_only_when_asked_for(tmp_path):
    (tmp_path / "halfway.py").write_text(HALFWAY)
    settings = (f"device={{name: '{tmp_path}/halfway.py:Halfway', count: 12}}", "algorithm={name: grpo, group: 12}")
    settings += ("prm.name=none", "tasks.max_steps=3", "collection.temperature=1.3", "collection.episodes=24")
    for credit in (False, True):
        summary = train(
            run := tmp_path / str(credit), *settings, "budget.iterations=1", f"tasks.partial_credit={credit}"
        )
        row = read_metrics(run)[-1]
        assert (row["actor/advantage"] > 0, row["train/success"]) == (credit, 0) and row["train/score"] > 0
        assert ("tasks.partial_credit=true" in " ".join(summary["warnings"])) != credit
    assert not any(step.reward for episode in api.read_episodes(run) for step in episode.steps)


@pytest.mark.slow
def test_weights_and_biases_gets_every_row_under_one_id_and_no_key_is_stored(tmp_path, monkeypatch):
    key = "0123456789abcdef0123456789abcdef01234567"
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "API_KEY": key}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "home"))
    import wandb

    sent, log = [], wandb.Run.log
    monkeypatch.setattr(wandb.Run, "log", lambda run, row: sent.append((run.id, run.project, row)) or log(run, row))
    settings = ("tasks.max_steps=1", "eval={episodes: 1, every: 2, tests: none}")
    try:
        for iterations, more in ((1, []), (2, ["storage.wandb=team/agents"]), (3, [])):
            api.train(
                LIGHT, [*QUICK, *settings, f"budget.iterations={iterations}", *more], out=(run := tmp_path / "run")
            )
    finally:
        wandb.teardown()
    assert {each[:2] for each in sent} == {
        (json.loads((run / "wandb.json").read_text())["ids"]["team/agents"], "agents")
    }
    assert [row for *_, row in sent] == api.read_metrics(run)
    stored = [path.read_bytes() for path in run.rglob("*") if path.is_file()]
    assert any(b"train/success" in path.read_bytes() for path in run.rglob("*.wandb"))
    assert not any(key.encode() in content for content in stored)


@pytest.fixture
def rehearsed(monkeypatch):
    """The instructions that each iteration's imitation could choose from."""
    seen, imitate = [], Algorithm.imitate

    def watched(algorithm, episodes, iteration):
        seen.append({step.state.instruction for step in (*algorithm.shown, *algorithm.kept)})
        return imitate(algorithm, episodes, iteration)

    monkeypatch.setattr(Algorithm, "imitate", watched)
    return seen


def solved(run):
    return {each.steps[0].state.instruction for each in api.read_episodes(run) if each.success}


@pytest.mark.parametrize("rehearse", [True, False])
def test_an_online_stage_rehearses_the_earlier_successes(tmp_path, rehearsed, rehearse):
    stages = "stages={a.tasks.train: planner.tick_todo, b.tasks.train: music.play_radio}"
    settings = ("eval={episodes: 1, every: 9}", "budget.iterations=1", "prm.name=none", "algorithm.rounds=1")
    train(tmp_path, stages, *settings, f"continual.rehearse={rehearse}")
    assert (first := solved(tmp_path / "stages" / "01-a")) and rehearsed == [set(), first if rehearse else set()]


@pytest.mark.slow
def test_each_adaptation_rehearses_all_that_came_before_it(shown, tmp_path, rehearsed, capsys):
    small = ("budget.iterations=1", "prm.name=none", "algorithm.rounds=1")
    train(first := tmp_path / "first", *small, "tasks.train=planner.tick_todo", f"data.train={shown}")
    small += ("split={test: 1, validation: 1}", "eval.tests=none", "tasks.max_steps=2")
    for old, app in ((first, "music"), (tmp_path / "music", "school")):
        assert main(["adapt", str(old), "--app", app, "-k", "1", *small, "--out", str(tmp_path / app)]) == 0
    assert solved(first) and rehearsed == [solved(shown), *[solved(shown) | solved(first)] * 2]
    assert read_metrics(tmp_path / "school")[-1]["imitation/grad_norm"] > 0
    shutil.rmtree(shown)
    assert main(["adapt", str(first), "--app", "music", "-k", "1", *small, "--out", str(tmp_path / "music")]) == 2
    assert f"data.keep: {shown} is no run with a success" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ("format.name=elements", "reads elements, which the steps of .*shown lack"),
        ("split.regimes=instance", "could show what the split holds out"),
        ("algorithm.name=collect", "collect rehearses nothing"),
        (f"data.keep={TESTS}", "is no run with a success"),
    ],
)
def test_runs_that_cannot_be_rehearsed_are_refused(shown, tmp_path, setting, problem):
    with pytest.raises(InputError, match=problem):
        train(tmp_path / "run", f"data.keep={shown}", setting)
    assert not (tmp_path / "run").exists()
