import json
import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coach.config.run import BudgetConfig
from coach.config.tasks import CurriculumConfig
from coach.tasks.curriculum import Curriculum, frontier_weight, share_spent, spread_by_weight
from rollout import Episode, Outcome, Task, Template

TEMPLATES = [
    Template(name, 3, difficulty=level) for name, level in zip("abcd", ["easy", "Medium", "hard", ""], strict=True)
]


def episodes(**successes):
    return [Episode(Task(name, 0), (), "finished", Outcome(won)) for name, own in successes.items() for won in own]


def curriculum(state=None, templates=TEMPLATES, **options):
    return Curriculum(CurriculumConfig(**options), templates, 0, {} if state is None else state)


def test_the_budget_leads_from_easy_to_medium_to_all():
    own, played = curriculum(by="budget"), []
    for iteration in range(1, 9):
        played.append("".join(sorted(set(own.plan(iteration, 4)))))
        own.observe(episodes(a=[1]), iteration, share_spent(BudgetConfig(iterations=8), iteration, 0))
    assert played == ["a", "a", "ab", "ab", "abcd", "abcd", "abcd", "abcd"]
    assert share_spent(BudgetConfig(iterations=100, device_steps=200), 10, 50) == 0.25


@pytest.mark.parametrize(("by", "levels"), [("success", [1, 1, 2, 2, 3]), ("either", [1, 3, 3, 3, 3])])
def test_success_ends_a_level_only_once_its_new_templates_are_solved_too(by, levels):
    own, results = curriculum(by=by), [{"a": [0, 1]}, {"a": [1, 1, 1]}, {"a": [1]}, {"b": [1]}, {}]
    found = [own.observe(episodes(**each), n, 0.9)["curriculum/level"] for n, each in enumerate(results, 1)]
    assert found == levels


def test_a_level_that_adds_nothing_is_left_out():
    assert curriculum(templates=TEMPLATES[1:], by="budget").levels == [["b"], ["b", "c", "d"]]


def test_the_frontier_favours_what_is_sometimes_solved_and_drops_nothing():
    assert [frontier_weight(wins, 4) for wins in (0, 1, 2, 4)] == pytest.approx([0.1, 0.775, 1, 0.1])
    own = curriculum(sampler="frontier")
    own.observe(episodes(a=[1, 1], b=[0, 1], c=[0, 0]), 1, 0)
    assert Counter(own.plan(2, 22)) == {"a": 1, "b": 10, "c": 1, "d": 10}


def test_a_plan_made_ahead_survives_a_checkpoint():
    own = curriculum(sampler="frontier", by="success")
    ahead = own.plan(2, 4)
    own.observe(episodes(a=[1]), 1, 0)
    resumed = curriculum(json.loads(json.dumps(own.state)), sampler="frontier", by="success")
    assert resumed.plan(2, 4) == ahead != resumed.plan(3, 4) == own.plan(3, 4)


@given(st.lists(st.floats(0.1, 1), min_size=1, max_size=9), st.integers(1, 40), st.floats(0, 0.999))
def test_each_template_comes_its_expected_number_of_times_rounded(weights, count, offset):
    picks = Counter(spread_by_weight(weights, count, offset))
    assert picks.total() == count
    for index, weight in enumerate(weights):
        expected = count * weight / sum(weights)
        assert math.floor(expected - 1e-6) <= picks[index] <= math.ceil(expected + 1e-6)
