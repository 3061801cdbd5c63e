import math

import pytest
import torch
from helpers import NETWORK_CRITIC, phone_state, read_metrics, train
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from stand_ins.workers import Worker
from torch import tensor

from coach.collection.fleet import Fleet
from coach.config.models import GrounderConfig
from coach.config.run import EvalConfig
from coach.evaluation.audit import CriticAudit
from coach.evaluation.policy import evaluate_policy
from coach.grounding.routing import Grounding
from coach.recipe.loading import load_recipe
from coach.tasks.taskset import TaskSet
from critic.diagnostics import calibration_error, rank_correlation, regret, spread_within
from rollout import Back, Candidate, DeviceFault, Finish, Home, Observation, Outcome, Tap, Template
from rollout.pool import Limits, Pool
from rollout.types import Group

SCREENSHOT = phone_state().screenshot
WIN, DAWDLE, LOSE = Candidate("win", Finish("1")), Candidate("dawdle", Back()), Candidate("lose", Finish("0"))


def test_diagnostics_on_paper():
    true_values = tensor([0.0, 0.5, 1.0])
    assert rank_correlation(tensor([1.0, 3.0, 2.0]), true_values) == pytest.approx(0.5)
    assert rank_correlation(torch.ones(3), true_values) == 0 and math.isnan(
        rank_correlation(true_values, torch.ones(3))
    )
    assert regret(tensor([1.0, 3.0, 2.0]), true_values) == 0.5 and regret(tensor([3.0, 3.0, 2.0]), true_values) == 0.75
    assert calibration_error(tensor([0.0, 1.0, 0.0, 1.0]), tensor([0.0, 0.0, 1.0, 0.0]), bins=2) == 0.75
    assert spread_within([1.0, 9.0, 2.0], ["a", "b", "a"]) == [0.5]


@given(st.lists(st.tuples(st.floats(0, 1, width=32), st.floats(0, 1, width=32)), min_size=1, max_size=20))
def test_calibration_error_lies_between_the_bias_and_the_mean_error(pairs):
    q, returns = tensor(pairs).T
    assert abs((q - returns).mean()) - 1e-6 <= calibration_error(q, returns) <= (q - returns).abs().mean() + 1e-6
    assert regret(q, returns) >= -1e-6 and regret(returns, returns) == pytest.approx(0, abs=1e-6)


class Quiz:
    """The answer "1" wins, but only after a step on which nothing was answered."""

    def templates(self):
        return [Template("quiz", 3)]

    def reset(self, task):
        self.actions = ()
        return Observation("answer", SCREENSHOT)

    def step(self, action):
        self.actions += (action,)
        return Observation("answer", SCREENSHOT)

    def judge(self):
        return Outcome(float(len(self.actions) > 1 and self.actions[-1] == WIN.action))

    def close(self):
        pass


class ForkableQuiz(Quiz):
    def snapshot(self):
        return self.actions

    def restore(self, snapshot):
        self.actions = snapshot


class Scripted:
    """Stands in for the policy and the critic. It is in doubt only on the second screen."""

    grounding, probes = Grounding(GrounderConfig(), None, 1), None

    def __init__(self, q):
        self.values, self.policy = q, self

    def for_evaluation(self):
        return self

    def sample(self, states, n, seeds, greedy=False):
        replies = [[Candidate("home", Home())] * 4, [LOSE, LOSE, DAWDLE, WIN], [WIN] * 4]
        return [tuple(replies[len(state.history)][:n]) for state in states]

    def q(self, groups):
        return [tensor([self.values.get(candidate.text, 0.0) for candidate in group.candidates]) for group in groups]


def on_quiz(device, work):
    recipe = load_recipe("phone", ["tasks.train=quiz", "algorithm.gamma=0.5", "audit={screens: 2, candidates: 4}"])
    with Pool({"a": device, "b": device}, Limits(), lockstep=True) as pool:
        assert not pool.start()
        return work(recipe, pool, TaskSet(recipe.tasks, pool.templates))


def audit(device, q, today=Scripted):
    return on_quiz(
        device, lambda r, pool, tasks: CriticAudit(r, r.needs.ranking, today(q), Scripted(q), None, pool, tasks)()
    )


def test_the_audit_measures_actions_that_never_ran():
    # Their true values are 0 for losing, 0.5 for dawdling and 1 for winning.
    assert audit(ForkableQuiz, {"lose": 0.25, "dawdle": 1.0, "win": 0.55}) == pytest.approx(
        {
            "audit/rank_correlation": 0.5,
            "audit/regret": 0.5,
            "audit/score_regret": 0.5,
            "audit/random_regret": 0.625,
            "audit/overestimation": 0.1,
            "audit/screens": 2,
            "audit/device_steps": 2 * (2 + 4 * (1 + 2 + 1)),
        }
    )


@pytest.mark.parametrize(("sure_of", "own_regret"), [(WIN, 0), (Candidate("home", Home()), 0.5)])
def test_a_policy_that_has_made_up_its_mind_is_audited_on_the_same_screens_and_actions(sure_of, own_regret):
    class Sure(Scripted):
        def sample(self, states, n, seeds, greedy=False):
            return [(sure_of if len(state.history) == 1 else WIN,) * n for state in states]

    q = {"lose": 0.25, "dawdle": 1.0, "win": 0.55, "home": 9.0}
    first, later = audit(ForkableQuiz, q), audit(ForkableQuiz, q, Sure)
    assert all(later[name] == first[name] for name in ("audit/screens", "audit/rank_correlation", "audit/regret"))
    assert later["audit/random_regret"] == own_regret


def test_a_failed_snapshot_leaves_its_screen_out(caplog):
    class Broken(ForkableQuiz):
        def snapshot(self):
            raise DeviceFault("no room")

    assert audit(Broken, {})["audit/screens"] == 0 and "no room" in caplog.text


@pytest.mark.slow
def test_an_audit_behind_a_worker_equals_one_in_the_process(tmp_path):
    short = ("budget.iterations=0", "eval.episodes=0", "audit={screens: 2, rollouts: 1}", "device.count=1")
    train(tmp_path / "near", *short)
    with Worker("phone") as worker:
        train(tmp_path / "far", *short, f"device.addresses={worker.url}")
    near, far = (
        {name: value for name, value in read_metrics(tmp_path / run)[0].items() if name.startswith("audit/")}
        for run in ("near", "far")
    )
    assert near == far and far["audit/screens"] == 2


def test_a_fault_in_a_rollout_is_no_value_of_zero():
    class Broken(ForkableQuiz):
        def judge(self):
            if Back() in self.actions:
                raise DeviceFault("no verdict")
            return super().judge()

    metrics = audit(Broken, {})
    assert metrics["audit/screens"] == 0 and "audit/regret" not in metrics


def test_a_device_without_snapshots_is_not_audited(caplog):
    assert audit(Quiz, {}) == {} and "cannot snapshot" in caplog.text


@pytest.mark.parametrize(("q", "success"), [({"win": 1.0}, 1), ({"lose": 1.0}, 0)])
def test_best_of_n_executes_the_highest_q(q, success):
    report = on_quiz(
        Quiz,
        lambda _, pool, tasks: evaluate_policy(
            Scripted(q), Fleet(pool), tasks, "test", EvalConfig(episodes=2, best_of=4), 0
        ),
    )
    assert (report["success"], report["decoding"]) == (success, "best of 4")


@pytest.mark.slow
def test_an_audit_trains_nothing_and_costs_no_training_steps(tmp_path):
    short = ("tasks.max_steps=4", "budget.iterations=2")
    plain = train(tmp_path / "plain", *short)
    audited = train(tmp_path / "audited", *short, "audit={screens: 3, rollouts: 1, every: 1}")
    assert audited["device_steps"] == plain["device_steps"]
    for role in ("actor", "probes"):
        weights = [load_file(tmp_path / run / f"checkpoints/000002/{role}.safetensors") for run in ("plain", "audited")]
        torch.testing.assert_close(*weights, rtol=0, atol=0, equal_nan=True)
    rows = read_metrics(tmp_path / "audited")
    assert all(row["audit/device_steps"] > 0 for row in rows) and "audit/regret" in rows[0]
    assert rows[-1]["critic/calibration_error"] >= abs(rows[-1]["critic/bias"]) - 1e-6


def test_the_critic_can_be_kept_from_reading_thoughts(make_agent):
    replies = tuple(Candidate(f"{thought} tap x50 y50", Tap(48, 113)) for thought in ("cart", "milk"))
    group = Group(phone_state(), (*replies, Candidate("cart back", Back())))
    (reading,) = make_agent(NETWORK_CRITIC).scorers["critic"].score([group])
    (blind,) = make_agent(NETWORK_CRITIC, "critic.action_only=true").scorers["critic"].score([group])
    assert reading[0] != reading[1] and blind[0] == blind[1] != blind[2]
