import math

import pytest
import torch
from helpers import NETWORK_CRITIC, read_metrics, train

from coach.algorithms.base import Algorithm, valid_replies
from coach.algorithms.candidates import Experience
from coach.recipe.loading import load_recipe
from coach.storage.scores import read_scores
from critic.targets import realised_returns
from rollout import Episode, Task
from rollout.store import EpisodeStore

SHORT = ("tasks.max_steps=4", "budget.iterations=1")


@pytest.fixture
def updates(monkeypatch):
    """The groups and advantages of each update of the actor."""
    seen, update = [], Algorithm.update_actor
    monkeypatch.setattr(Algorithm, "update_actor", lambda *args: seen.append(args[1:3]) or update(*args))
    return seen


def test_rounds_draw_fresh_candidates_and_use_no_device(tmp_path, updates):
    summary = train(tmp_path, *SHORT, "algorithm.rounds=3", "algorithm.candidates=8", "algorithm.contested_only=true")
    steps = [step for episode in EpisodeStore(tmp_path / "episodes").read(1) for step in episode.steps]
    assert len(updates) == 3 and summary["device_steps"] <= len(steps)
    assert updates[0][0] == [step for step in steps if len(set(step.candidates)) > 1] != steps
    assert read_metrics(tmp_path)[-1]["candidates/fresh"] == 2 * 8 * len(updates[0][0])
    assert all(len(set(group.candidates)) > 1 for groups, _ in updates for group in groups)


def test_stored_scores_are_those_of_the_update(tmp_path):
    settings = ("algorithm.candidates=4", "algorithm.prm_weight=0.5", "algorithm.contested_only=false")
    train(tmp_path, *SHORT, *settings, NETWORK_CRITIC)
    store = EpisodeStore(tmp_path / "episodes")
    scores = read_scores(store, 1)[0]
    for line, episode in enumerate(store.read(1)):
        for step, scored in zip(episode.steps, scores[line], strict=True):
            assert sorted(c.text for c in step.candidates) == sorted(s.text for s in scored for _ in range(s.count))
            own = [max(s.q, 0) + 0.5 * s.prm if s.action else -0.2 for s in scored]
            total = sum(score * s.count for score, s in zip(own, scored, strict=True))
            assert [s.advantage for s in scored] == pytest.approx([o - (total - o) / 3 for o in own], abs=1e-3)
    assert any(s.advantage for steps in scores.values() for scored in steps for s in scored)


@pytest.mark.slow
def test_with_no_trust_only_the_real_returns_teach(tmp_path, updates):
    every = ("budget.iterations=1", "algorithm.contested_only=false", "algorithm.rounds=1", "tasks.train=shop.buy")
    train(tmp_path, *every, "collection.episodes=6", "prm.name=none", "algorithm.critic=false")
    ((groups, advantages),), episodes = updates, EpisodeStore(tmp_path / "episodes").read(1)
    valid, returns = valid_replies(groups).all(dim=1), realised_returns(episodes, 0.99)
    assert returns.std() > 0.1 and not advantages[valid, 1:].any()
    torch.testing.assert_close(advantages[valid, 0], 8 * (returns - returns.mean())[valid])


@pytest.mark.parametrize(("trust", "rounds", "replayed"), [(0, 1, 0), (0.5, 3, 2), (1, 5, 4)])
def test_replay_and_rounds_grow_with_trust(trust, rounds, replayed):
    config, played = load_recipe("demo", ["algorithm.rounds=5"]).algorithm, Episode(Task("", 0), (), "finished", None)
    experience = Experience([played] * 4, [played] * 9, config, None, None)
    assert (1 + len(experience.later_rounds(trust, 0)), len(experience.to_replay(trust, 0))) == (rounds, replayed)


def test_the_prm_can_rank_without_a_critic(tmp_path, updates):
    train(tmp_path, *SHORT, "algorithm.critic=false")
    assert updates[0][1].any() and not list(tmp_path.glob("checkpoints/*/critic*"))


def test_a_single_candidate_can_be_compared_with_the_batch(tmp_path, updates):
    train(tmp_path, *SHORT, "algorithm.candidates=1", "algorithm.baseline=batch")
    advantages = updates[0][1]
    assert advantages.any() and abs(advantages.mean()) < 1e-5


def test_a_failure_of_the_prm_is_not_held_against_a_single_candidate(tmp_path, updates, monkeypatch):
    def first_fails(prm, groups):
        return [[1.0 if row else math.nan] for row in range(len(groups))]

    monkeypatch.setattr("prm.scoring.Rewards.score", first_fails)
    train(tmp_path, *SHORT, "algorithm={candidates: 1, baseline: batch, resample: true}")  # so that no return counts
    advantages = updates[0][1]
    assert advantages[0] == 0 and advantages[1:].any()


def test_a_run_stops_at_its_target_and_can_skip_its_tests(tmp_path):
    easy = ("tasks.train=chat.mute_chat", "eval.episodes=4", "eval.every=1", "eval.tests=none", "budget.iterations=9")
    summary = train(tmp_path, *easy, "budget.success=0.25")
    *before, last = [row["eval/success"] for row in read_metrics(tmp_path)]
    assert last >= 0.25 > max(before, default=0) and summary["finished"] and summary["iteration"] < 9
    assert summary["start"] is None and summary["end"] is None
