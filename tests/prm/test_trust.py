import math

import pytest
from helpers import read_metrics, train
from hypothesis import given
from hypothesis import strategies as st

from coach.algorithms import comparing
from prm.trust import LEAST, objection_ratio, trust

REWARDS = st.lists(st.floats(0, 1) | st.just(math.nan), max_size=50)


def test_trust_matches_figures_worked_on_paper():
    # 9 of 30 + 10 steps, over 15 + 5 of 30 + 10.
    ratio = objection_ratio([0.1] * 9 + [0.5] * 21 + [math.nan], [0.4] * 15 + [0.9] * 15)
    assert ratio == pytest.approx(0.45)
    assert [trust(each) for each in (0, 0.3, ratio, 0.6, 9)] == pytest.approx([1, 1, 0.51, 0.02, 0.02])


@given(REWARDS, REWARDS)
def test_an_objection_costs_trust_only_in_a_success(successes, failures):
    before = trust(objection_ratio(successes, failures))
    assert LEAST - 1e-9 <= trust(objection_ratio([*successes, 0], failures)) <= before
    assert before <= trust(objection_ratio(successes, [*failures, 0])) <= 1
    assert trust(objection_ratio([], failures)) == 1


@pytest.mark.parametrize(
    ("overrides", "least", "most"),
    [((), 1, 1), (("prm.flip=0.9",), 0.019, 0.021), (("prm.flip=0.9", "algorithm.prm_trust=false"), 1, 1)],
)
def test_only_a_prm_that_outcomes_contradict_loses_weight(tmp_path, monkeypatch, caplog, overrides, least, most):
    weights, score = [], comparing.candidate_scores
    monkeypatch.setattr(comparing, "candidate_scores", lambda *args: weights.append(args[3]) or score(*args))
    train(tmp_path, "budget.iterations=1", "algorithm.prm_weight=1", *overrides)
    assert read_metrics(tmp_path)[-1]["train/success"] > 0
    assert least <= min(weights) <= max(weights) <= most
    assert ("prm_trust=false" in caplog.text) == (most < 1)
