import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch.testing import assert_close

from coach.algorithms.objectives import (
    candidate_scores,
    clipped_policy_loss,
    kl_estimate,
    leave_one_out,
    scale_to_unit,
    score_gain,
)
from critic.update import clipped_value_loss
from rollout.model.drawing import draw

numbers = st.floats(-5, 5, width=32)
shares = st.floats(0, 1, width=32)


def test_baseline_leaves_out_the_candidate_itself():
    assert leave_one_out(tensor([[1.0, 2.0, 6.0]])).tolist() == [[-3.0, -1.5, 4.5]]
    assert leave_one_out(tensor([[2.0]])).tolist() == [[2.0]]


@given(st.lists(numbers, min_size=2, max_size=16), numbers)
def test_advantages_sum_to_zero_and_ignore_a_shift(scores, shift):
    advantages = leave_one_out(tensor([scores]))
    assert abs(advantages.sum()) < 1e-3
    assert_close(leave_one_out(tensor([scores]) + shift), advantages, atol=1e-4, rtol=0)
    assert not scale_to_unit(leave_one_out(torch.full((1, len(scores)), shift))).any()


@given(st.lists(st.tuples(numbers, shares | st.just(math.nan), st.booleans()), min_size=1, max_size=8))
def test_an_invalid_reply_never_gets_a_positive_advantage(candidates):
    q, rewards, valid = (tensor([column]) for column in zip(*candidates, strict=True))
    advantages = leave_one_out(candidate_scores(q, rewards, valid, 0.2, -0.2))
    assert advantages.isfinite().all() and (advantages[~valid] <= 0).all()


def test_a_screen_with_an_unscored_candidate_is_ranked_by_q_alone():
    q, rewards = tensor([[0.5, 0.5], [0.5, 0.5]]), tensor([[1.0, math.nan], [1.0, 0.0]])
    scores = candidate_scores(q, rewards, torch.ones(2, 2, dtype=torch.bool), 0.25, -1)
    assert scores.tolist() == [[0.5, 0.5], [0.75, 0.5]]


def test_policy_loss_on_paper():
    ratios = tensor([[0.5, 1.1, 2.0, 5.0]] * 2)
    loss, clipped = clipped_policy_loss(ratios.log(), torch.zeros(2, 4), tensor([2.0, -1.0]), 0.2, 3.0)
    assert_close(loss, tensor([[-1.0, -2.2, -2.4, -2.4], [0.8, 1.1, 2.0, 3.0]]))
    assert clipped.tolist() == [[False, False, True, True], [True, False, False, True]]


@given(numbers, numbers)
def test_kl_is_never_negative(log_prob, reference):
    assert kl_estimate(tensor([[log_prob]]), tensor([[reference]])) >= -1e-6


def test_wrong_shapes_are_refused_not_broadcast():
    with pytest.raises(ValueError):
        clipped_value_loss(torch.zeros(3, 1), torch.zeros(3), torch.zeros(3), 0.5)
    with pytest.raises(ValueError):
        clipped_policy_loss(torch.zeros(2, 3), torch.zeros(2, 3), torch.zeros(3), 0.2, 3)


def test_draws_follow_the_distribution():
    uniform = (torch.arange(100, dtype=torch.float64) + 0.5) / 100
    drawn = draw(tensor([0.0, 0.1, 0.0, 0.6, 0.3]).log().expand(100, -1), uniform)
    assert drawn.bincount().tolist() == [0, 10, 0, 60, 30]


@pytest.mark.parametrize(("length", "gain"), [(1, 1), (8, 1), (16, 4), (100, 6)])
def test_scores_outweigh_returns_only_in_long_episodes(length, gain):
    assert score_gain(length) == gain
