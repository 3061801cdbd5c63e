import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch.testing import assert_close

from critic.diagnostics import explained_variance
from critic.returns import bootstrapped_returns, outcome_returns, paper_returns
from critic.update import clipped_value_loss

numbers = st.floats(-5, 5, width=32)
shares = st.floats(0, 1, width=32)


def test_paper_returns_on_paper():
    assert_close(paper_returns(tensor([1.0, 0.0, 1.0]), 1.0, 0.5, 0.2), tensor([1.25, 1.1, 1.2]))
    assert paper_returns(torch.ones(16), 0.0, 0.95, 0.2)[0] == pytest.approx(2.24, abs=0.005)


def test_bootstrapped_returns_on_paper():
    values = tensor([9.0, 0.4, 0.8])
    assert_close(bootstrapped_returns(values, 1.0, 0.5, 0.0), tensor([0.2, 0.4, 1.0]))
    assert_close(bootstrapped_returns(values, 1.0, 0.5, 0.5), tensor([0.2125, 0.45, 1.0]))


@given(st.lists(shares, min_size=1, max_size=12), shares, shares)
def test_a_full_trace_ignores_the_critic(values, outcome, gamma):
    assert_close(
        bootstrapped_returns(tensor(values), outcome, gamma, 1.0), outcome_returns(outcome, len(values), gamma)
    )


def test_value_loss_on_paper():
    loss = clipped_value_loss(tensor([0.2, 1.0, -1.0]), torch.zeros(3), torch.ones(3), 0.5)
    assert_close(loss, tensor([0.32, 0.125, 2.0]))
    assert explained_variance(tensor([0.0, 0.5]), tensor([0.0, 1.0])) == 0.75
