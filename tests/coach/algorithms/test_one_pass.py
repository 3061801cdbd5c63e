"""One frozen pass over each prompt serves the critic, the learned PRM and the reference, and changes no number."""

from dataclasses import replace

import pytest
import torch
from helpers import LIGHT, phone_state
from torch.testing import assert_close

from coach.agent.rewards import build_rewards
from coach.algorithms import comparing, ssma
from coach.algorithms.actor import prepare_actor
from coach.algorithms.base import build_algorithm
from coach.algorithms.frozen import FrozenRoles, reply_log_probs
from coach.distributed.sharing import SharedRewards
from coach.recipe.loading import load_recipe
from prm.learned import LearnedPRM
from rollout import Back, Episode, Outcome, Step, Task
from rollout.model import network, prefixes
from rollout.model.scorer import Scorer
from rollout.types import steps_of

ADAPTERS = ("actor.tuning=lora", "collection.max_tokens=3", "model.micro_batch=2")
ONCE = ("algorithm={candidates: 3, rounds: 1, replay: 0}", "actor={epochs: 1, batch: 2, kl: 0.1}")


def play(agent, n=3):
    states = [replace(phone_state(), instruction=f"Buy {number}") for number in range(6)]
    drawn = agent.policy.sample(states, n, range(6))
    valid = [tuple(replace(each, action=Back()) for each in group) for group in drawn]
    steps = [Step(*own, reward=0.1 * row) for row, own in enumerate(zip(states, valid, strict=True))]
    parts = steps[:3], steps[3:4], steps[4:]
    return [Episode(Task("", row), tuple(own), "finished", Outcome(row != 1)) for row, own in enumerate(parts)]


def with_prm(make_agent, *settings):
    settings = (*ADAPTERS, *ONCE, *settings)
    agent, recipe = make_agent(*settings), load_recipe(LIGHT, [*settings, "prm.name=learned"])
    prm = LearnedPRM(Scorer(agent.backbone, "prm", "lora", reply_only=True).requires_grad_(False))
    rewards = SharedRewards(build_rewards(recipe, [], prm), agent.sharing, agent.stopwatch)
    reader = agent.probes.reader
    reader.use_scale(reader.measure_scale(steps_of(play(agent))))  # which a run does once
    return build_algorithm(recipe, agent, reader.reference, rewards)


@pytest.mark.parametrize(("mode", "reply_only"), [("lockstep", False), ("async", False), ("async", True)])
def test_an_update_reads_each_prompt_once_frozen_and_once_for_an_ordinary_actor(
    make_agent, monkeypatch, mode, reply_only
):
    settings = ("model.vision_cache_mb=0", f"collection.mode={mode}")
    algorithm = with_prm(make_agent, *settings, f"actor.reply_only={reply_only}")
    episodes, reads = play(algorithm.agent), []
    run = prefixes.run_decoder
    for module in (prefixes, network):
        counted = lambda *given, module=module: reads.extend([module] * len(given[2].prompts)) or run(*given)  # noqa: E731
        monkeypatch.setattr(module, "run_decoder", counted)
    metrics = algorithm.update(episodes, 1).metrics
    assert (reads.count(prefixes), reads.count(network)) == (6, 0 if reply_only else 6)
    assert metrics["actor/kl"] > 0 and metrics["prm/unscored"] == 0 < metrics["critic/q_mean"]


@pytest.mark.parametrize("screens", [6, 2])
def test_an_actor_that_rides_with_the_probes_gets_the_update_of_one_that_waits(make_agent, monkeypatch, screens):
    settings = ("actor={reply_only: true, batch: 6}", f"model.micro_batch={screens}", "algorithm.prm_trust=false")
    riding, waiting = with_prm(make_agent, *settings), with_prm(make_agent, *settings)
    for each in (riding, waiting):  # a rider learns from the last fit, so hold both to one
        monkeypatch.setattr(each.probes, "learn", lambda new: ({}, torch.zeros(len(new.returns))))
    assert ssma.can_ride(riding)
    found = riding.update(episodes := play(riding.agent), 1)
    monkeypatch.setattr(ssma, "can_ride", lambda _: False)
    wanted = waiting.update(episodes, 1)
    assert found.metrics == pytest.approx(wanted.metrics, rel=1e-3, abs=1e-5) and found.metrics["actor/grad_norm"] > 0
    moments = [each.agent.learners["actor"].state_dict() for each in (riding, waiting)]
    assert_close(*moments, atol=1e-5, rtol=1e-3)
    advantages = [[each.advantage for step in own.scores for each in step] for own in (found, wanted)]
    assert advantages[0] == pytest.approx(advantages[1], abs=2e-4)


def test_a_riding_actor_keeps_its_own_batches_and_takes_the_trust_of_the_last_iteration(make_agent, monkeypatch):
    algorithm = with_prm(make_agent, "actor={reply_only: true, batch: 3}")
    weights, score = [], comparing.candidate_scores
    monkeypatch.setattr(comparing, "candidate_scores", lambda *given: weights.append(given[3]) or score(*given))
    algorithm.memory["trust"] = 0.125
    metrics = algorithm.update(play(algorithm.agent), 1).metrics
    assert weights == [0.125 * algorithm.config.prm_weight] * 3 and algorithm.agent.learners["actor"].updates == 2
    assert algorithm.memory["trust"] == metrics["prm/trust"] != 0.125


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_the_reference_is_the_starting_policy_and_takes_no_memory(make_agent, untrained, tuning):
    agent = make_agent(*ADAPTERS, f"actor.tuning={tuning}", model=str(untrained["untrained-qwen3.5"]))
    reference, groups = agent.reference(), steps_of(play(agent))
    assert set(reference.parameters()) <= set(agent.backbone.model.parameters())
    for group, own in zip(groups, reply_log_probs(reference, groups), strict=True):
        assert_close(own, {each.tokens: torch.tensor(each.log_probs) for each in group.candidates}, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("mode", "epochs", "clips", "old"),
    [
        ("lockstep", 2, False, "sampler"),
        ("async", 1, True, "sampler"),
        ("async", 1, False, None),
        ("async", 2, False, "policy"),
    ],
)
def test_where_an_update_starts_from(make_agent, mode, epochs, clips, old):
    agent = make_agent(*ADAPTERS)
    fresh = steps_of(play(agent, n=1))
    stale = [replace(s, candidates=(replace(s.chosen, log_probs=(-1.0,) * len(s.chosen.tokens)),)) for s in fresh]
    recipe = load_recipe(LIGHT, [f"collection.mode={mode}", f"actor={{epochs: {epochs}, batch: 2}}"])
    (reply,) = prepare_actor(agent, FrozenRoles(), stale, torch.ones(6, 1), recipe, clips)[0].replies
    wanted = {"sampler": torch.tensor(stale[0].chosen.log_probs), "policy": torch.tensor(fresh[0].chosen.log_probs)}
    assert_close(reply.old_log_probs, wanted.get(old), atol=1e-4, rtol=0)
    assert (reply.sampled_log_probs is None) == (mode == "lockstep")
