import math
from dataclasses import replace
from functools import partial
from itertools import product

import pytest
import torch
from helpers import NETWORK_CRITIC, gradients, phone_state
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from coach.agent.learner import Learner
from coach.algorithms.actor import actor_items, actor_loss
from coach.algorithms.frozen import reply_log_probs
from coach.algorithms.objectives import add_residuals, candidate_scores, leave_one_out, mirror_targets
from coach.recipe.loading import load_recipe
from critic.update import CriticItem, critic_loss
from rollout import Back, Candidate
from rollout.model.policy import TokenScores
from rollout.types import Group

ACTOR = load_recipe("phone", ["actor={kl: 0, kl_form: k3, epochs: 1}"]).actor

# Every reply of a policy over the tokens 0 (the end), 1 and 2 that is cut off after two tokens.
REPLIES = [(0,), (1, 0), (2, 0), (1, 1), (1, 2), (2, 1), (2, 2)]
Q = torch.tensor([0.1, 0.9, 0.4, 0.7, 0.7, 0.7, 0.7])
PRM = torch.tensor([1.0, 0.0, 0.5, 0.0, 0.0, 0.0, 0.0])
VALID = torch.tensor([reply[-1] == 0 for reply in REPLIES])


class TablePolicy(nn.Module):
    """A policy small enough to enumerate, with the interface that the real loss uses."""

    micro_batch = 64

    def __init__(self):
        super().__init__()
        self.logits = nn.Parameter(torch.randn(3, 3, generator=torch.Generator().manual_seed(0)))  # by previous token
        self.backbone = self

    def __setattr__(self, name, value):
        (object.__setattr__ if name == "backbone" else nn.Module.__setattr__)(self, name, value)

    def passes(self, states, reply_lengths, screens):
        return [range(len(states))]

    def prompts(self, states):
        return states

    def forward(self, prompts, replies):
        table = self.logits.log_softmax(dim=1)
        rows = [table[[0, *reply[:-1]], list(reply)] for group in replies for reply in group]
        pad = partial(nn.utils.rnn.pad_sequence, batch_first=True)
        mask = pad([torch.ones(len(row), dtype=torch.bool) for row in rows])
        return TokenScores(pad(rows), torch.zeros(mask.shape), mask)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_mean_acloo_gradient_is_the_exact_policy_gradient(n):
    policy = TablePolicy()
    learner = Learner("actor", policy, ACTOR, 1)
    probabilities = policy(None, [REPLIES]).log_probs.sum(dim=1).exp()
    assert probabilities.sum().item() == pytest.approx(1)
    (exact,) = torch.autograd.grad((probabilities * torch.where(VALID, Q + 0.2 * PRM, -0.3)).sum(), policy.logits)

    mean = torch.zeros_like(exact)
    for drawn in map(list, product(range(len(REPLIES)), repeat=n)):  # duplicates included
        group = Group(None, tuple(Candidate("", None, REPLIES[index]) for index in drawn))
        advantages = leave_one_out(candidate_scores(Q[None, drawn], PRM[None, drawn], VALID[None, drawn], 0.2, -0.3))
        learner.accumulate(items_with(policy, policy, [group], advantages), partial(actor_loss, policy, ACTOR))
        mean -= probabilities[drawn].prod().item() * policy.logits.grad
    assert exact.abs().min() > 1e-4
    assert_close(mean, exact, atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize("n", [1, 3])
def test_residuals_give_the_exact_policy_gradient_whatever_the_critic_says(n):
    policy, wrong = TablePolicy(), Q.flip(0) * 2
    learner = Learner("actor", policy, ACTOR, 1)
    probabilities = policy(None, [REPLIES]).log_probs.sum(dim=1).exp()
    (exact,) = torch.autograd.grad((probabilities * Q).sum(), policy.logits)
    mean = torch.zeros_like(exact)
    for drawn in map(list, product(range(len(REPLIES)), repeat=n)):
        group = Group(None, tuple(Candidate("", None, REPLIES[index]) for index in drawn))
        advantages = add_residuals(leave_one_out(wrong[None, drawn]), (Q - wrong)[drawn[:1]])
        learner.accumulate(items_with(policy, policy, [group], advantages), partial(actor_loss, policy, ACTOR))
        mean -= probabilities[drawn].prod().item() * policy.logits.grad
    assert_close(mean, exact, atol=1e-6, rtol=1e-5)


def test_mirror_descent_starts_along_the_policy_gradient():
    policy, drawn = TablePolicy(), [0, 1, 1, 4]
    learner = Learner("actor", policy, ACTOR, 1)
    group = Group(None, tuple(Candidate("", None, REPLIES[index]) for index in drawn))
    items, found = items_with(policy, policy, [group], leave_one_out(Q[None, drawn])), []
    for step in (0, 0.01):
        learner.accumulate(items, partial(actor_loss, policy, ACTOR, mirror_step=step))
        found.append(policy.logits.grad.clone())
    assert found[0].abs().max() > 0.01
    assert_close(*found, atol=1e-3, rtol=0)


def test_mirror_descent_stops_at_the_tilted_policy_however_long_it_trains():
    policy, replies = TablePolicy(), REPLIES[:3]
    learner = Learner("actor", policy, ACTOR.model_copy(update={"epochs": 300, "lr": 0.02, "weight_decay": 0}), 1)
    group = Group(None, tuple(Candidate("", None, reply) for reply in replies))
    before = policy(None, [replies]).log_probs.sum(dim=1)
    items = items_with(policy, policy, [group], torch.tensor([[-0.5, 0.5, 0.0]]))
    learner.fit(items, partial(actor_loss, policy, ACTOR, mirror_step=0.7), seed=0)
    moved = policy(None, [replies]).log_probs.sum(dim=1) - before
    assert_close(moved - moved[2], torch.tensor([-0.35, 0.35, 0.0]), atol=0.01, rtol=0)


@given(st.lists(st.tuples(st.floats(-20, 20), st.integers(1, 8)), min_size=1, max_size=8), st.floats(0.01, 5))
def test_mirror_targets_keep_the_order_and_the_total(replies, step):
    advantages, counts = torch.tensor(sorted(replies)).T
    targets = mirror_targets(advantages, counts / counts.sum(), step)
    assert (targets.diff() >= 0).all() and targets[-1] - targets[0] <= 3 + 1e-5
    assert (counts * targets.exp()).sum().item() == pytest.approx(counts.sum().item(), rel=1e-4)


@pytest.mark.parametrize("choice", ["algorithm.candidates=1", "algorithm.baseline=batch"])
def test_a_reply_with_no_rivals_takes_the_clipped_loss(choice):
    assert load_recipe("demo").algorithm.mirror > 0 == load_recipe("demo", [choice]).algorithm.mirror


def uneven_groups():
    replies = [tuple(range(20 + i, 21 + i + i % 5)) for i in range(12)]
    templates = ["shop.buy", "chat.mute_chat"] * 4
    return [
        Group(phone_state(template, i), tuple(Candidate("", Back(), replies[j]) for j in (i, i + i % 2, i + 3)))
        for i, template in enumerate(templates)
    ]


@pytest.mark.parametrize("role", ["actor", "critic"])
def test_micro_batching_keeps_the_gradient(make_agent, role):
    agent, groups = make_agent(NETWORK_CRITIC), uneven_groups()
    if role == "actor":
        advantages = torch.randn(8, 3, generator=torch.Generator().manual_seed(0))
        items = items_with(agent.policy, make_agent("actor.rank=2").policy, groups, advantages)
        loss = partial(actor_loss, agent.policy, ACTOR.model_copy(update={"kl": 0.1}))
    else:
        items = [CriticItem(group, [0.0, 1.0, 0.5], [0.0] * 3) for group in groups]
        loss = partial(critic_loss, agent.scorers["critic"], 0.5)
    learner, results = agent.learners[role], []
    for learner.micro_batch in (8, 3, 1):
        learner.accumulate(items, loss)
        results.append(gradients(learner))
    assert all(gradient.any() for gradient in results[0].values())
    for split in results[1:]:
        assert_close(split, results[0], atol=1e-4, rtol=1e-3)


def test_an_update_that_is_not_finite_is_skipped_and_counted():
    layer = nn.Linear(1, 1)
    learner, before = Learner("actor", layer, ACTOR, 1), layer.weight.clone()
    loss = lambda items: (layer(torch.tensor(items)).sum(), {})  # noqa: E731
    assert learner.fit([math.nan], loss, seed=0) == {"actor/skipped_updates": 1}
    assert torch.equal(layer.weight, before) and not learner.optimizer.adamw.state
    assert learner.fit([1.0], loss, seed=0)["actor/skipped_updates"] == 1
    assert not torch.equal(layer.weight, before)


def test_stale_candidates_are_weighted_by_how_much_likelier_they_have_become(make_agent):
    agent = make_agent()
    policy, actor, state = agent.policy, agent.learners["actor"], phone_state()
    (fresh,) = policy.sample([state], 3, [0])

    def gradient(ratio, cap):
        stale = [replace(c, log_probs=tuple(p - math.log(ratio) for p in c.log_probs)) for c in fresh]
        items = actor_items([Group(state, tuple(stale))], torch.tensor([[1.0, -2.0, 1.0]]), off_policy=bool(cap))
        actor.accumulate(items, partial(actor_loss, policy, actor.recipe))
        return torch.cat([value.flatten() for value in gradients(actor).values()])

    plain = gradient(0.5, None)
    assert plain.abs().max() > 0.01
    for ratio, weight in ((1, 1), (0.5, 0.5), (9, 2)):
        torch.testing.assert_close(gradient(ratio, 2.0), weight * plain, rtol=1e-3, atol=1e-3)


def test_the_k2_pull_has_the_gradient_of_the_true_kl():
    policy, reference = TablePolicy(), TablePolicy()
    reference.logits.data = reference.logits.data.flip(1)
    log_probs, anchor = policy(None, [REPLIES]).log_probs, reference(None, [REPLIES]).log_probs.detach()
    first, first_anchor = log_probs[:3, 0], anchor[:3, 0]  # the three possible first tokens
    (exact,) = torch.autograd.grad((first.exp() * (first - first_anchor)).sum(), policy.logits)

    recipe = ACTOR.model_copy(update={"kl": 1.0, "kl_form": "k2"})
    learner, mean = Learner("actor", policy, recipe, 1), torch.zeros_like(exact)
    for token, probability in enumerate(first.exp().tolist()):
        items = items_with(policy, reference, [Group(None, (Candidate("", None, (token,)),))], torch.zeros(1, 1))
        learner.accumulate(items, partial(actor_loss, policy, recipe))
        mean += probability * policy.logits.grad
    assert exact.abs().max() > 0.01
    assert_close(mean, exact)


def items_with(old, reference, groups, advantages):
    return actor_items(groups, advantages, reply_log_probs(old, groups), reply_log_probs(reference, groups))
