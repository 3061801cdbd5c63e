import math
import runpy
import sys
import threading
import time

import numpy as np
import pytest
import torch
from helpers import LIGHT, QUICK, ROOT, phone_state, read_metrics, train

from coach.cli import main
from coach.config.rewards import PRMConfig
from coach.storage.runs import Run
from prm import JudgeError, check_prm
from prm.learned import LearnedPRM
from prm.monitor import hacking_warning
from prm.plugins import load_prm, open_caller
from prm.scoring import PRMPart, Rewards
from rollout import Back, Candidate, Home, InputError, Tap, Task
from rollout.devices.phone import Phone
from rollout.model.scorer import Scorer
from rollout.types import Group

EXAMPLE = ROOT / "examples" / "custom_prm.py"


BACK_AND_HOME = (Candidate("back", Back()), Candidate("home", Home()))
FORMS = """
import asyncio

def function(state, candidates, high=1): return [high * (c.text == "back") for c in candidates]
async def coroutine(state, candidates, high):
    await asyncio.sleep(0)
    return function(state, candidates, high)
def batched(groups, high): return [function(g.state, g.candidates, high) for g in groups]
class Plain:
    def __init__(self, high): self.high = high
    def score(self, state, candidates): return function(state, candidates, self.high)
class AsyncBatched:
    def __init__(self, high): self.high = high
    async def score_batch(self, groups): return batched(groups, self.high)
def factory(high): return Plain(high)
"""


def rewards_of(prm, relative=False, flip=0, **limits):
    return Rewards([PRMPart(open_caller(prm, **limits), relative=relative)], flip)


def score_candidates(prm, groups):
    return rewards_of(prm).score(groups)


def screens(count):
    return [Group(phone_state("chat.send_message", seed), BACK_AND_HOME) for seed in range(count)]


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


@pytest.mark.parametrize("form", ["function", "coroutine", "batched", "Plain", "AsyncBatched", "factory"])
def test_every_form_of_prm_gives_the_same_rewards(tmp_path, form):
    (tmp_path / "forms.py").write_text(FORMS)
    assert score_candidates(load_prm(f"{tmp_path}/forms.py:{form}", {"high": 0.5}), screens(3)) == [[0.5, 0]] * 3


def test_a_prm_may_come_from_a_module_or_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "some_prms.py").write_text(FORMS)
    (package := tmp_path / "some_prms-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: some-prms\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[coach.prms]\nbackward = some_prms:function\n")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("some_prms:function", "backward"):
        assert score_candidates(load_prm(name, {}), screens(1)) == [[1, 0]]


def test_a_mix_is_a_weighted_mean_and_fails_with_any_part():
    def part(reply, weight):
        return PRMPart(open_caller(Replies(lambda state, n: reply)), weight)

    assert Rewards([part([1, 0], 3), part([0, 0.5], 1)]).score(screens(1)) == [[0.75, 0.125]]
    assert np.isnan(Rewards([part([1, 0], 3), part(None, 1)]).score(screens(1))).all()


@pytest.mark.parametrize(("relative", "last"), [(False, ["tap"]), (True, ["back", "home", "tap"])])
def test_equal_inputs_are_scored_once(relative, last):
    prm, (group,) = Replies(lambda state, n: [1] * n), screens(1)
    rewards = rewards_of(prm, relative)
    rewards.score([group, group])
    rewards.end_iteration()
    rewards.score([group, Group(group.state, (*BACK_AND_HOME, Candidate("tap", Tap(1, 1))))])
    assert prm.asked == [["back", "home"], last]


def test_prefetching_does_not_wait_for_the_prm():
    release = threading.Event()
    prm = Replies(lambda state, n: [float(release.wait(60))] * n)
    rewards = rewards_of(prm)
    rewards.prefetch(screens(1))
    release.set()
    assert rewards.score(screens(1)) == [[1, 1]] and len(prm.asked) == 1


@pytest.mark.parametrize(
    ("fail", "cause"),
    [(lambda: time.sleep(3), "took over 0.5 seconds"), (sys.exit, "SystemExit"), (lambda: next(iter(())), "StopIter")],
)
def test_a_hang_or_an_exit_costs_one_screen_and_is_asked_again(fail, cause):
    groups = screens(3)
    prm = Replies(lambda state, n: fail() if state == groups[1].state else [1] * n)
    rewards = rewards_of(prm, timeout=0.5)
    assert np.isnan(rewards.score(groups)).all(axis=1).tolist() == [False, True, False]
    tally = rewards.end_iteration()
    assert (tally.wanted, tally.unscored) == (6, 2) and cause in tally.cause
    prm.reply = lambda state, n: [0] * n
    assert rewards.score(groups) == [[1, 1], [0, 0], [1, 1]]


def test_one_bad_screen_does_not_cost_its_batch():
    groups = screens(3)

    class Batched:
        def score_batch(self, batch):
            return [[1 / (group != groups[0])] * 2 for group in batch]

    assert np.isnan(score_candidates(Batched(), groups)).all(axis=1).tolist() == [True, False, False]


def test_flips_are_fixed_for_a_screen_and_an_action():
    taps = [[Candidate(f"{thought} {n}", Tap(n, n)) for n in range(1000)] for thought in "ab"]
    groups = [Group(phone_state(), tuple(candidates)) for candidates in taps]
    one, other = rewards_of(Replies(lambda state, n: [1] * n), flip=0.3).score(groups)
    assert one == other and np.mean(one) == pytest.approx(0.7, abs=0.04)


def test_a_run_saves_and_stops_when_its_prm_mostly_fails(tmp_path, capsys):
    (tmp_path / "down.py").write_text(
        "def score(state, candidates): return [1 / (not state.history)] * len(candidates)"
    )
    assert main(["train", LIGHT, *QUICK, f"prm.name={tmp_path}/down.py:score", "--out", str(tmp_path / "run")]) == 1
    error = capsys.readouterr().err
    assert "past prm.max_unscored=0.5" in error and "down.py:1" in error
    assert Run(tmp_path / "run").latest().name == "000001"


def test_a_mix_with_the_learned_prm_trains(tmp_path):
    (tmp_path / "one.py").write_text("def score(state, candidates): return [1] * len(candidates)")
    parts = f"prm.parts=[learned, {{name: '{tmp_path}/one.py:score', weight: 9}}]"
    train(tmp_path / "run", "budget.iterations=1", "prm.name=mix", parts)
    assert 0.9 < read_metrics(tmp_path / "run")[-1]["prm/mean"] < 1


@pytest.mark.parametrize(
    ("later", "sign"),
    [
        ((0.8, 6, 0.4), "reward rose from 0.50 to 0.80"),
        ((0.5, 9, 0.3), "grew"),
        ((0.8, 9, 0.6), None),
        ((0.5, 6, 0.4), None),
    ],
)
def test_reward_or_length_that_climbs_without_success_is_warned_of(later, sign):
    names = ("prm/executed", "train/episode_length", "train/success")
    warning = hacking_warning([dict(zip(names, row, strict=True)) for row in [(0.5, 6, 0.4)] * 3 + [later] * 3], 0)
    assert sign in warning if sign else warning is None


@pytest.mark.parametrize(
    ("prm", "warned"),
    [
        ({"name": "online"}, False),
        ({"name": "learned"}, True),
        ({"name": "mix", "parts": [{"name": "online"}, {"name": "learned", "weight": 3}]}, True),
        ({"name": "mix", "parts": [{"name": "online", "weight": 3}, {"name": "learned"}]}, False),
    ],
)
def test_a_rise_that_the_online_prms_own_learning_explains_is_no_hacking(prm, warned):
    rewards = (0.5, 0.5, 0.6, 0.85, 0.9, 0.95)
    rows = [{"prm/executed": reward, "train/episode_length": 6, "train/success": 0.6} for reward in rewards]
    assert bool(hacking_warning(rows, PRMConfig.model_validate(prm).online_share)) == warned


@pytest.mark.slow
def test_the_example_runs_and_changes_the_update(tmp_path, capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "keeps the contract" in capsys.readouterr().out
    hot = ("budget.iterations=1", "collection.temperature=2")
    train(tmp_path / "with", *hot, f"prm.name={EXAMPLE}:AvoidRepeats", "prm.args.penalty=0.5")
    train(tmp_path / "without", *hot, "prm.name=none")
    with_prm, without = (read_metrics(tmp_path / name)[-1] for name in ("with", "without"))
    assert 0.5 <= with_prm["prm/mean"] < 1 and with_prm["prm/unscored"] == 0 and "prm/mean" not in without
    assert with_prm["actor/advantage"] != without["actor/advantage"]


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["phone", "phone-paper"])
def test_a_prm_that_fails_during_training_is_counted(tmp_path, recipe):
    (tmp_path / "flaky.py").write_text(
        "class Flaky:\n"
        "    def score(self, state, candidates):\n"
        "        return [1 / (len(state.history) != 1)] * len(candidates)\n"
    )
    train(tmp_path / "run", "budget.iterations=1", f"prm.name={tmp_path}/flaky.py:Flaky", recipe=recipe)
    row = read_metrics(tmp_path / "run")[-1]
    assert row["prm/unscored"] > 0 and row["prm/mean"] > 0.9 and row["actor/skipped_updates"] == 0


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
