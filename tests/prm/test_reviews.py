"""A PRM that judges an executed step by the screen that followed."""

import math
import runpy
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, phone_state, read_metrics, train
from hypothesis import given
from hypothesis import strategies as st
from stand_ins import meter
from torch import tensor
from torch.testing import assert_close

from coach import api
from coach.algorithms import Toolkit
from coach.algorithms.base import Algorithm, build_algorithm
from coach.algorithms.candidates import Replay
from coach.algorithms.objectives import objections
from coach.distributed.ranks import ALONE
from coach.distributed.sharing import SharedRewards
from coach.recipe.loading import load_recipe
from coach.storage.runs import Run
from coach.storage.scores import read_scores
from coach.timing import Stopwatch
from critic.update import Critic
from prm import JudgeError, check_prm
from prm.plugins import load_prm, open_caller
from prm.scoring import PRMPart, Rewards
from rollout import Back, Candidate, Episode, Finish, Home, InputError, Outcome, Step, Task
from rollout.types import transitions_of

EXAMPLE = ROOT / "examples" / "hindsight_prm.py"
START = phone_state()
BACK, HOME, INVALID = Candidate("back", Back(), (20, 2)), Candidate("home", Home(), (21, 2)), Candidate("?", None, (2,))
ON_METER = (f"device={{name: {meter.__file__}:Meter, args: {{pays: false}}}}", "tasks.train=count")
FORMS = """
def function(state, candidate, after, high): return high
async def coroutine(state, candidate, after, high): return high
class Only:
    def __init__(self, high): self.high = high
    def review(self, state, candidate, after): return self.high
"""


def episode(*verdicts, rivals=()):
    """The state after each step says what to make of it. None stands for an invalid reply."""
    state, steps = START, []
    for verdict in verdicts:
        steps.append(Step(state, (INVALID if verdict is None else BACK, *rivals)))
        state = state.after(steps[-1].chosen, str(verdict), state.screen)
    return Episode(Task("shop.buy", 0), tuple(steps), "finished", Outcome(0.0), last_state=state)


class AsTold:
    def __init__(self):
        self.calls = 0

    def review(self, state, candidate, after):
        self.calls += 1
        time.sleep(0.5 * (after.instruction == "late"))
        return float(after.instruction)


class AlsoScores(AsTold):
    def score(self, state, candidates):
        return [0.25] * len(candidates)


def rewards_of(*prms, **limits):
    parts = [PRMPart(open_caller(prm, **limits)) for prm in prms]
    return SharedRewards(Rewards(parts), SimpleNamespace(ranks=ALONE), Stopwatch())


@pytest.mark.parametrize("form", ["function", "coroutine", "Only"])
def test_every_form_reviews(tmp_path, form):
    (tmp_path / "forms.py").write_text(FORMS)
    rewards = rewards_of(load_prm(f"{tmp_path}/forms.py:{form}", {"high": 0.5}))
    assert rewards.review(transitions_of([episode(1, None, 1)])) == [0.5, 0, 0.5] and not rewards.scores


def test_each_step_is_reviewed_once_by_what_followed_it():
    rewards, episodes = rewards_of(prm := AsTold()), [episode(1, 0, 0.5), episode(0.25)]
    rewards.local.prefetch_reviews(transitions_of(episodes))
    assert (
        rewards.review(transitions_of(episodes)) == rewards.review(transitions_of(episodes)) == [1, 0, 0.5, 0.25]
        and prm.calls == 4
    )


def test_an_episode_of_version_1_has_no_review_of_its_last_step():
    rewards = rewards_of(AsTold())
    first, last = rewards.review(transitions_of([replace(episode(1, 1), last_state=None)]))
    assert first == 1 and math.isnan(last) and not rewards.end_iteration().unscored


def test_a_mix_keeps_scores_and_reviews_apart():
    rewards = rewards_of(AlsoScores(), SimpleNamespace(review=lambda *_: 0), SimpleNamespace(score=lambda *_: [0.75]))
    assert rewards.score(episode(1).steps) == [[0.5]] and rewards.review(transitions_of([episode(0.5)])) == [0.25]


@pytest.mark.parametrize(("reply", "cause"), [("x", "raised ValueError"), (2, "gave 2.0"), ("late", "took over 0.1")])
def test_a_failed_review_is_counted_and_asked_again(reply, cause):
    rewards = rewards_of(prm := AlsoScores(), timeout=0.1)
    rewards.score(episode(1, 1, 1, rivals=(HOME,)).steps)
    for calls in (1, 2):
        assert math.isnan(*rewards.review(transitions_of([episode(reply)]))) and prm.calls == calls
        tally = rewards.end_iteration()
        assert tally.unscored_share == 1 and tally.cause.startswith(f"AlsoScores.review {cause}")


def test_the_trial_covers_reviews():
    with pytest.raises(InputError, match=r"review gave \[1\]; return a number from 0 to 1"):
        check_prm(lambda state, candidate, after: [1])


def test_the_example_objects_only_to_what_changed_nothing():
    review = runpy.run_path(str(EXAMPLE), run_name="__main__")["changed_something"]
    changed, finish = replace(START, elements=meter.display(1)), Candidate("finish", Finish())
    assert [review(START, BACK, START), review(START, BACK, changed), review(START, finish, START)] == [0, 1, 1]


@given(st.lists(st.tuples(st.floats(0, 1, width=32) | st.just(math.nan), st.booleans()), min_size=1, max_size=8))
def test_a_review_never_raises_a_score_and_never_touches_a_rival(rows):
    verdicts, valid = tensor([verdict for verdict, _ in rows]), tensor([[True, True, third] for _, third in rows])
    added = objections(verdicts, tensor([[True, False, False]] * len(rows)), valid)
    assert (added <= 0).all() and not added[:, 1].any() and not added[verdicts.isnan(), 0].any()
    assert (added[~valid] == added.min()).all()
    assert not objections(torch.full_like(verdicts, 0.3), valid, valid).any()


@pytest.fixture
def update(make_agent, monkeypatch):
    """The critic's targets and the actor's advantages, if the critic gives 0 to everything."""

    def run(name, episodes, prm, *overrides, replay=None):
        settings = [f"algorithm.name={name}", "algorithm.scale_advantages=false", "critic.warmup=0", *overrides]
        if name == "ssma":
            settings += ["algorithm.candidates=3", "algorithm.rounds=1"]
        seen, agent = {"targets": torch.zeros(1)}, make_agent(*settings, "prm.name=unused.py:prm")
        monkeypatch.setattr(Critic, "fit", lambda *args: seen.update(targets=args[2]) or {})
        monkeypatch.setattr(Algorithm, "update_actor", lambda *args: seen.update(advantages=args[2]) or {})
        if critic := agent.scorers.get("critic"):
            monkeypatch.setattr(critic, "score", lambda groups: [torch.zeros(len(g.candidates)) for g in groups])
        monkeypatch.setattr(agent, "draw", lambda groups, n, seeds: [(HOME, BACK, HOME)] * len(groups))
        rewards, replay = prm and rewards_of(prm), replay or Replay(None, 0, bool)
        build_algorithm(load_recipe("phone", settings), agent, None, rewards, replay, {}).update(episodes, 2)
        return seen["targets"], seen["advantages"]

    return run


@pytest.mark.parametrize("prm", [AsTold, AlsoScores])
def test_ssma_lowers_a_rejected_action_and_raises_nothing(update, prm):
    episodes = [episode(0.75, 0.25, "x", rivals=(HOME, BACK))]
    targets, advantages = update("ssma", episodes, prm(), "algorithm.prm_weight=2")
    assert advantages.tolist() == [[0, 0, 0], [-0.5, 1, -0.5], [0, 0, 0]] and not targets.any()


def test_ssma_holds_a_review_against_the_same_action_in_replay(update):
    replay = Replay(SimpleNamespace(read=lambda batch: [episode(0)]), 1, bool)
    _, advantages = update("ssma", [episode(1, rivals=(HOME, HOME))], AsTold(), "algorithm.prm_weight=1", replay=replay)
    assert advantages.tolist() == [[0, 0, 0], [0.5, -1, 0.5]]


def test_an_invalid_reply_stays_below_a_rejected_action(update):
    _, advantages = update("ssma", [episode(1, 0, rivals=(HOME, INVALID))], AsTold(), "algorithm.prm_weight=5")
    assert advantages[1, 2] < advantages[1, 0] < advantages[1, 1]


@pytest.mark.parametrize(("name", "weight"), [("ppo", 0.5), ("grpo", 2), ("gigpo", 2), ("dense-ppo", 0.4)])
def test_a_baseline_moves_each_step_by_its_own_review(update, name, weight):
    targets, advantages = update(name, [episode(1, 0, "x"), episode(1, None)], AsTold())
    assert_close(advantages[:, 0], weight * tensor([0.5, -0.5, 0, 0.5, -0.5]))
    assert not targets.any()


@pytest.mark.parametrize("name", ["ssma", "ppo", "grpo", "dense-ppo"])
def test_padding_with_approved_steps_does_not_pay(update, name):
    rivals = (HOME, HOME) if name == "ssma" else ()
    episodes = [episode(1, 0, rivals=rivals), episode(1, 1, 1, 1, 0, rivals=rivals)]
    targets, advantages = update(name, episodes, AsTold())
    assert advantages[0].equal(advantages[2]) and advantages[1].equal(advantages[-1]) and not targets.any()
    assert advantages[1, 0] < advantages[0, 0]


def test_a_plugin_algorithm_gets_reviews(make_agent):
    toolkit = Toolkit(build_algorithm(load_recipe("phone"), make_agent(), None, rewards_of(AsTold())), 1)
    assert toolkit.reviews([episode(1, 0.5)]).tolist() == [1, 0.5]
    with pytest.raises(InputError, match="the PRM only reviews"):
        toolkit.rewards(episode(1).steps)


def weights(run):
    return (Run(run).latest() / "actor.safetensors").read_bytes()


@pytest.mark.slow
def test_a_run_learns_from_reviews_and_resumes_exactly(tmp_path):
    settings = (*ON_METER, f"prm.name={meter.__file__}:counted", "algorithm.replay=4")
    train(tmp_path / "whole", *settings)
    train(tmp_path / "resumed", *settings, "budget.iterations=1")
    train(tmp_path / "resumed", *settings)
    train(tmp_path / "without", *settings, "algorithm.prm_weight=0")
    assert weights(tmp_path / "whole") == weights(tmp_path / "resumed") != weights(tmp_path / "without")


def test_an_asynchronous_run_reviews_every_step(tmp_path):
    train(tmp_path, *ON_METER, f"prm.name={meter.__file__}:counted", "collection.mode=async", "algorithm.name=ppo")
    moves, store = transitions_of(api.read_episodes(tmp_path)), Run(tmp_path).episodes
    wanted = [meter.counted(**vars(move)) if move.candidate.action else None for move in moves]
    assert [v for batch in (1, 2) for own in read_scores(store, batch)[1].values() for v in own] == wanted
    assert {0, 1} <= set(wanted) and all(row["prm/reviewed"] < 1 for row in read_metrics(tmp_path)[1:])


def test_a_run_stops_when_its_reviews_fail(tmp_path):
    (tmp_path / "my.py").write_text("def first(state, candidate, after): return 1 if not state.history else None")
    with pytest.raises(JudgeError, match=r"first\.review gave None"):
        train(tmp_path / "run", *ON_METER, f"prm.name={tmp_path}/my.py:first", "prm.max_unscored=0.1")
