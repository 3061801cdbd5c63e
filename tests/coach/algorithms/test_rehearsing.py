from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from helpers import LIGHT, phone_state

from coach.algorithms.base import ENOUGH, build_algorithm
from coach.algorithms.rehearsing import discoveries, to_rehearse
from coach.datasets.examples import Example, examples
from coach.datasets.runs import KEPT, to_keep
from coach.recipe.loading import load_recipe
from rollout import Tap, Task
from rollout.data import Demonstration, Shown
from rollout.devices.base import Move
from rollout.store import EpisodeStore
from rollout.types import Candidate, Episode, Outcome, Step

SCREENS = [phone_state(seed=seed) for seed in range(4)]


def episode(instruction, taps, score=1, template="t"):
    """A tap is its x and its surprise, or None for an invalid reply. Each step has a screen of its own."""
    replies = [Candidate("", tap and Tap(tap[0], 0), (1,), (-tap[1] if tap else 0.0,)) for tap in taps]
    steps = [
        Step(replace(state, instruction=instruction), (own,)) for state, own in zip(SCREENS, replies, strict=False)
    ]
    return Episode(Task(template, 0), tuple(steps), "finished", Outcome(score))


def test_only_the_first_shortest_success_of_an_instruction_is_a_discovery():
    tries = [[(1, 0)] * 3, [(2, 0)] * 2, [(3, 0)] * 2]
    played = [episode("a", [(9, 0)], 0), *(episode("a", taps) for taps in tries), episode("b", [None, (4, 0)])]
    assert sorted(step.chosen.action.x for step in discoveries(played)) == [2, 2, 4]


def test_a_surprising_step_comes_most_often_and_always_with_a_foil():
    played = [episode("tea", [(0, 0), (1, 3.0), (5, 0)]), episode("bun", [(0, 0), (2, 0), (5, 0)])]
    chosen = [Counter(step.action.x for step in to_rehearse([], [], played, 4, Random(seed))) for seed in range(200)]
    assert all(own[1] == own[2] for own in chosen if own[0] + own[5] == 0)
    assert sum(own == {1: 1, 2: 1} for own in chosen) > 150


@pytest.mark.parametrize(("successes", "total"), [(0, 6), (50, 12)])
def test_shown_steps_keep_their_share_however_much_the_run_has_found(successes, total):
    shown = [Example(SCREENS[3], Tap(99, y), None, Candidate("", Tap(99, y))) for y in range(20)]
    played = [episode(str(n), [(n, 5.0)]) for n in range(successes)]
    chosen = to_rehearse(shown, [], played, 12, Random(0))
    assert (len({step.action for step in chosen if step in shown}), len(chosen)) == (6, total)


def test_kept_steps_are_rehearsed_twice_as_often_as_new_ones_are_played_and_displace_no_shown_one():
    shown, kept = ([Example(SCREENS[3], Tap(x, y), None, Candidate("", Tap(x, y))) for y in range(50)] for x in (1, 2))
    assert Counter(step.action.x for step in to_rehearse(shown, kept, [], 12, Random(0))) == {1: 6, 2: 24}


def test_what_is_kept_is_the_shortest_and_each_template_has_the_same_bounded_share(tmp_path):
    many = [episode(str(n), [(n, 0)], template="many") for n in range(KEPT + 5)]
    once = [episode("a", [(1, 0)] * steps, template="once") for steps in (3, 1, 2)]
    EpisodeStore(tmp_path / "episodes").write(1, [*once, episode("lost", [(1, 0)], 0), *many])
    kept = {each.steps[0].instruction: len(each.steps) for each in to_keep([tmp_path])}
    assert kept == dict.fromkeys(["a", *map(str, range(5, KEPT + 5))], 1)
    assert Counter(each.steps[0].instruction == "a" for each in to_keep([tmp_path])) == {True: KEPT, False: KEPT}


def test_a_step_is_imitated_until_it_is_likely_enough_and_no_further(make_agent):
    settings = ("algorithm.name=grpo", "actor={tuning: full, lr: 1e-3, kl: 0}")
    agent = make_agent(*settings)
    step = Example(SCREENS[0], Tap(5, 5), None, agent.backbone.write_reply(Move("shop", Tap(5, 5)), SCREENS[0]))
    algorithm = build_algorithm(load_recipe(LIGHT, settings), agent, None, None, None, {}, [step])
    failed = [episode("lost", [(1, 0)], 0)]
    norms = (algorithm.imitate(failed, iteration)["imitation/grad_norm"] for iteration in range(1, 400))
    assert next(norms) > 0 and 0 in norms
    assert ENOUGH / 2 < algorithm.sft_loss([step])[0] <= 1.1 * ENOUGH


@pytest.mark.parametrize("format", ["compact", "compact-planner", "qwen3.5"])
def test_a_stored_reply_is_imitated_with_its_thought(make_agent, format):
    grounder = ["grounder={name: local, args: {model: tiny-phone}}"] * ("planner" in format)
    backbone, state = make_agent(f"format.name={format}", *grounder).backbone, SCREENS[0]
    said = backbone.write_reply(Move("shop", Tap(48, 112)), state)
    ran = Tap(48, 112) if grounder else backbone.read_reply(said.tokens, state).action
    shown = Shown("", state.instruction, state.screen, "", ran, reply=said.text)
    assert "shop" in said.text and examples(Demonstration("d", (shown,)), backbone)[0].chosen.tokens == said.tokens
