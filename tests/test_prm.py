import math
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import phone_state, read_metrics, train

from prm import JudgeError, check_prm
from prm.learned import LearnedPRM
from prm.scoring import score_candidates
from rollout import Back, Candidate, Home, InputError, Task
from rollout.devices.phone import Phone
from rollout.model.scorer import Scorer
from rollout.types import Group

EXAMPLE = Path(__file__).parents[1] / "examples" / "custom_prm.py"


class Replies:
    def __init__(self, reply):
        self.reply, self.asked = reply, []

    def score(self, state, candidates):
        self.asked.append([candidate.text for candidate in candidates])
        return self.reply(state, len(candidates))


@pytest.mark.parametrize(
    "make", [lambda n: [1] * n, lambda n: (True,) * n, np.ones, torch.ones, lambda n: list(torch.ones(n))]
)
def test_usual_kinds_of_numbers_are_accepted(make):
    group = Group(phone_state(), (Candidate("back", Back()),))
    assert score_candidates(Replies(lambda state, n: make(n)), [group]) == [[1.0]]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda state, n: [1.0], "gave 1 rewards; return 4"),
        (lambda state, n: [2.0] * n, "gave 2.0; return a number from 0 to 1"),
        (lambda state, n: [math.nan] * n, "gave nan"),
        (lambda state, n: ["1"] * n, "gave '1'"),
        (lambda state, n: None, "gave None; return a list"),
        (lambda state, n: state.xml, r"raised AttributeError.*test_prm.py:\d+"),
    ],
)
def test_check_prm_says_what_to_fix(reply, message):
    with pytest.raises(InputError, match=message):
        check_prm(Replies(reply))


def test_a_prm_sees_each_valid_candidate_once_and_its_failure_is_not_a_zero():
    def reply(state, n):
        if "Silence" in state.instruction:
            raise JudgeError("no verdict")
        return [0.25, 0.75]

    candidates = (Candidate("back", Back()), Candidate("?", None), Candidate("home", Home()), Candidate("back", Back()))
    prm, states = Replies(reply), [phone_state("chat.mute_chat"), phone_state()]
    failed, scored = score_candidates(prm, [Group(state, candidates) for state in states])
    assert prm.asked == [["back", "home"]] * 2 and scored == [0.25, 0, 0.75, 0.25]
    assert [math.isnan(reward) for reward in failed] == [True, False, True, True]


def test_the_example_runs_and_changes_the_update(tmp_path, capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "keeps the contract" in capsys.readouterr().out
    hot = ("budget.iterations=1", "collection.temperature=2")
    train(tmp_path / "with", *hot, f"prm.name={EXAMPLE}:AvoidRepeats", "prm.args.penalty=0.5")
    train(tmp_path / "without", *hot, "prm.name=none")
    with_prm, without = (read_metrics(tmp_path / name)[-1] for name in ("with", "without"))
    assert 0.5 <= with_prm["prm/mean"] < 1 and with_prm["prm/unscored"] == 0 and "prm/mean" not in without
    assert with_prm["actor/advantage"] != without["actor/advantage"]


@pytest.mark.parametrize("recipe", ["phone", "phone-paper"])
def test_a_prm_that_fails_during_training_is_counted(tmp_path, recipe):
    (tmp_path / "flaky.py").write_text(
        "class Flaky:\n"
        "    def score(self, state, candidates):\n"
        "        return [1 / (len(state.history) != 1)] * len(candidates)\n"
    )
    train(tmp_path / "run", "budget.iterations=1", f"prm.name={tmp_path}/flaky.py:Flaky", recipe=recipe)
    row = read_metrics(tmp_path / "run")[-1]
    assert row["prm/unscored"] > 0 and row["prm/mean"] > 0.9 and row["critic/skipped_updates"] == 0


def test_the_shipped_prm_prefers_the_right_app(make_agent):
    prm = LearnedPRM(Scorer(make_agent(model="tiny-phone").backbone, "prm", "frozen"))
    check_prm(prm)

    wins = 0
    for seed in range(10):
        phone, state = Phone(), phone_state("chat.mute_chat", seed)
        phone.reset(Task("chat.mute_chat", seed))
        drills = phone.lesson().drills
        rewards = prm.score(state, [prm.scorer.backbone.write_reply(drill, state) for drill in drills])
        wins += drills[np.argmax(rewards)].thought == "chat"
    assert wins >= 9
