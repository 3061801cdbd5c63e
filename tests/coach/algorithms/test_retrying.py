import json
from dataclasses import replace

import pytest
from helpers import phone_state, train

from coach import api
from coach.algorithms.retrying import count_failures, least_failed_first
from rollout import Tap, Task
from rollout.types import Candidate, Episode, Outcome, Step

START, OTHER_START = phone_state(), replace(phone_state(), screen=phone_state(seed=1).screen)
A, B, C = (Candidate(name, Tap(x, 0)) for x, name in enumerate("abc"))
INVALID = Candidate("?", None)


def played(candidate, score=0, state=START):
    return Episode(Task("t", 0), (Step(state, (candidate,)),), "finished", Outcome(score))


@pytest.mark.parametrize(
    ("earlier", "drawn", "order"),
    [
        ([played(A)], (A, INVALID, A, B, C), (B, A, INVALID, A, C)),
        ([played(A), played(A), played(B)], (A, B), (B, A)),
        ([played(A), played(B)], (A, B), (A, B)),
        ([played(A)], (INVALID, A, B), (INVALID, A, B)),
        ([played(A), played(C, 1)], (A, B), (A, B)),
        ([played(A, state=OTHER_START)], (A, B), (A, B)),
        ([played(A, state=replace(START, instruction="Another"))], (A, B), (A, B)),
    ],
)
def test_a_rival_runs_only_where_the_same_task_has_always_failed(earlier, drawn, order):
    assert least_failed_first(START, drawn, json.loads(json.dumps(count_failures(earlier)))) == order


def test_a_later_screen_belongs_to_the_start_that_led_to_it():
    later = [each.after(C, START.instruction, phone_state(seed=2).screen) for each in (START, OTHER_START)]
    failed = replace(played(C), steps=(Step(START, (C,)), Step(later[0], (A,))))
    assert [least_failed_first(state, (A, B), count_failures([failed]))[0] for state in later] == [B, A]


def test_ssma_tries_other_actions_on_a_failed_instance_even_after_a_resume(tmp_path):
    settings = ("split={regimes: instance, train: 1, test: 1}", "tasks={train: shop.buy, max_steps: 1}")
    settings += ("collection={episodes: 1, temperature: 1.5}", "algorithm={candidates: 64, rounds: 1}", "actor.lr=0")
    for iterations in (2, 3):
        train(tmp_path, *settings, "prm.name=none", f"budget.iterations={iterations}")
    actions = [each.steps[0].chosen.action for each in api.read_episodes(tmp_path)]
    assert len(set(filter(None, actions))) == 3
