from dataclasses import replace

import pytest
import torch
from helpers import phone_state, read_metrics, train
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch.testing import assert_close

from coach.algorithms import Toolkit
from coach.algorithms.base import Algorithm, build_algorithm
from coach.algorithms.candidates import Replay
from coach.algorithms.objectives import candidate_scores, leave_one_out, rank_invalid_last
from coach.recipe.loading import load_recipe
from coach.storage.metrics import episode_metrics
from critic.returns import bootstrapped_returns, outcome_returns
from critic.targets import lambda_returns, realised_returns, return_range, total_returns
from critic.update import Critic
from rollout import Back, Candidate, Episode, Home, Outcome, Step, Task
from rollout.devices.phone import Phone

STATE = phone_state()
BACK, HOME, INVALID = Candidate("back", Back(), (20, 2)), Candidate("home", Home(), (21, 2)), Candidate("?", None, (2,))
numbers, shares = st.floats(-5, 5, width=32), st.floats(0, 1, width=32)


def episode(won, *rewards, rivals=()):
    """None stands for an invalid reply."""
    steps = [Step(STATE, (INVALID if reward is None else BACK, *rivals), reward=reward or 0.0) for reward in rewards]
    return Episode(Task("shop.buy", 0), tuple(steps), "finished", Outcome(float(won)))


plays = st.tuples(st.booleans(), st.lists(numbers | st.none(), min_size=1, max_size=6))
batches = st.lists(plays.map(lambda play: episode(play[0], *play[1])), min_size=1, max_size=4)


def test_returns_on_paper():
    episodes = [episode(True, 2, None, 4), episode(False, 1)]
    assert realised_returns(episodes, 0.5).tolist() == [3.25, 2.5, 5, 1]
    assert lambda_returns(episodes, tensor([9.0, 2, 6, 9]), 0.5, 0).tolist() == [3, 3, 5, 1]
    assert total_returns(episodes).tolist() == [7, 1]
    assert return_range([episode(False, -1, 3, -2)], 0.5) == (-2, 4)
    assert episode_metrics(episodes)["train/step_rewards"] == 3.5


@given(st.lists(shares, min_size=1, max_size=8), st.booleans(), shares, shares)
def test_without_step_rewards_only_the_outcome_counts(values, won, gamma, trace):
    episodes, values = [episode(won, *[0] * (len(values) - 1), None)], tensor(values)
    assert realised_returns(episodes, gamma).equal(outcome_returns(float(won), len(values), gamma))
    assert lambda_returns(episodes, values, gamma, trace).equal(bootstrapped_returns(values, float(won), gamma, trace))
    assert return_range(episodes, gamma) == (0, 1) and "train/step_rewards" not in episode_metrics(episodes)


@given(batches, shares)
def test_the_range_holds_every_return_and_a_full_trace_ignores_the_critic(episodes, gamma):
    returns, (low, high) = realised_returns(episodes, gamma), return_range(episodes, gamma)
    assert low - 1e-4 <= returns.min() and returns.max() <= high + 1e-4
    assert_close(lambda_returns(episodes, torch.ones_like(returns), gamma, 1), returns, atol=1e-4, rtol=0)


@given(st.lists(st.floats(-5, 0), min_size=1, max_size=6), st.integers(0, 5))
def test_an_invalid_reply_dodges_no_penalty(penalties, place):
    dodging = [None if index == place else penalty for index, penalty in enumerate(penalties)]
    honest, dodged = realised_returns([episode(False, *penalties), episode(False, *dodging)], 0.9).chunk(2)
    assert (dodged <= honest).all()


@given(st.lists(st.tuples(numbers, shares, st.booleans(), numbers), min_size=2, max_size=8), st.floats(-5, 0))
def test_an_invalid_reply_ranks_last_whatever_the_range(candidates, floor):
    q, rewards, valid, noise = (tensor([column]) for column in zip(*candidates, strict=True))
    advantages = leave_one_out(candidate_scores(q, rewards, valid, 0.2, -0.2, floor))
    assert (advantages[~valid][:, None] < advantages[valid]).all() and (advantages[~valid] <= 0).all()
    held = rank_invalid_last(noise, valid)
    assert (held[~valid] <= min(held.min(), 0)).all() and held[valid].equal(noise[valid])


class Halves:
    scores, reviews = True, False

    def read_ahead(self, groups):
        pass

    def score(self, groups):
        return [[0.5] * len(group.candidates) for group in groups]


@pytest.fixture
def update(make_agent, monkeypatch):
    """The critic's targets and the actor's advantages, if the critic gives `q` to every reply but HOME."""

    def run(overrides, episodes, q=0.0, home=0.0, prm=None):
        seen, agent = {}, make_agent(*overrides, "prm.name=unused.py:prm")
        monkeypatch.setattr(Critic, "fit", lambda *args: seen.update(targets=args[2]) or {})
        monkeypatch.setattr(Algorithm, "update_actor", lambda *args: seen.update(advantages=args[2]) or {})
        if critic := agent.scorers.get("critic"):

            def score(groups):
                return [tensor([home if c == HOME else q for c in group.candidates]) for group in groups]

            monkeypatch.setattr(critic, "score", score)
        recipe = load_recipe("phone", [*overrides, "critic.warmup=0", "algorithm.scale_advantages=false"])
        build_algorithm(recipe, agent, None, prm, Replay(None, 0, bool), {}).update(episodes, 1)
        return seen.get("targets"), seen["advantages"]

    return run


SSMA = ["algorithm.candidates=3", "algorithm.rounds=1", "algorithm.gamma=0.5"]


def test_ssma_ranks_by_values_below_zero(update):
    episodes = [episode(False, -1, -4, rivals=(HOME, INVALID))]
    targets, advantages = update([*SSMA, "algorithm.returns=paper"], episodes, q=-3.0, home=-1.5)
    assert targets.tolist() == [-3, -4]
    assert_close(advantages, leave_one_out(tensor([[-3, -1.5, -4.2]] * 2)))


def test_the_papers_return_has_step_rewards(update):
    paper = [*SSMA, "algorithm.returns=paper"]
    episodes = [episode(True, 1, None, 4, rivals=(HOME, HOME))]
    assert update(paper, episodes)[0].tolist() == [2.25, 2.5, 5]
    assert update(paper, episodes, prm=Halves())[0].tolist() == [3, 3, 5]


def test_a_residual_never_lifts_an_invalid_reply_off_the_bottom(update):
    episodes = [episode(False, reward, rivals=(HOME, INVALID)) for reward in (1, 13)]
    _, advantages = update(SSMA, episodes)
    assert advantages[0, 0] < -10 < 10 < advantages[1, 0]
    assert advantages[:, 2].equal(advantages.amin(dim=1)) and (advantages[:, 2] < 0).all()


def test_ppo_learns_values_above_one(update):
    ppo = ["algorithm.name=ppo", "algorithm.gamma=1", "algorithm.trace=0"]
    targets, advantages = update(ppo, [episode(True, 2, 3)], q=3.0)
    assert targets.tolist() == [5, 4] and advantages[:, 0].tolist() == [0.5, -0.5]


@pytest.mark.parametrize("name", ["ppo", "grpo", "gigpo", "dense-ppo", "gigppo"])
def test_every_baseline_prefers_the_cheaper_step_and_never_an_invalid_one(update, name):
    episodes = [episode(False, -1), episode(False, -3), episode(False, None)]
    cheap, dear, invalid = update([f"algorithm.name={name}"], episodes, prm=Halves())[1][:, 0].tolist()
    assert cheap > 0 > dear >= invalid


def test_equal_totals_are_a_tie(update):
    episodes = [episode(False, 0.1, 0.2), episode(False, 0.3), episode(False, 0.1, 0.1, 0.1)]
    assert update(["algorithm.name=grpo"], episodes)[1].abs().max() < 1e-6


def test_plugins_get_the_same_returns():
    toolkit = Toolkit(build_algorithm(load_recipe("phone"), None), 1)
    assert toolkit.returns([episode(True, 2, None, 4)], 0.5).tolist() == [3.25, 2.5, 5]


def test_a_run_logs_step_rewards_and_audits_with_them(tmp_path, monkeypatch):
    quick = ("budget.iterations=1", "algorithm.rounds=1", "tasks.max_steps=3", "audit.screens=4", "audit.rollouts=1")
    train(tmp_path / "free", *quick)
    step = Phone.step
    monkeypatch.setattr(Phone, "step", lambda phone, action: replace(step(phone, action), reward=-2))
    train(tmp_path / "costly", *quick)
    free, costly = read_metrics(tmp_path / "free"), read_metrics(tmp_path / "costly")
    assert 2 - 1e-6 <= costly[0]["audit/overestimation"] - free[0]["audit/overestimation"] <= 6
    assert -6 <= costly[1]["train/step_rewards"] <= -2
