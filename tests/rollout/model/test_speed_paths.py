"""Each short cut gives what the plain way gives."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from helpers import LIGHT, NETWORK_CRITIC, assert_close, phone_state
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.nn.attention.flex_attention import create_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

from coach.algorithms.actor import update_actor
from coach.algorithms.frozen import FrozenRoles
from coach.recipe.loading import load_recipe
from rollout import Back, Candidate
from rollout.model import attention, flex
from rollout.model.attention import head_attention
from rollout.model.layers import Projection
from rollout.model.packing import Prompt, TailLayout, pack
from rollout.types import Group

CPU = torch.device("cpu")
STATES = [phone_state(), phone_state("chat.mute_chat", 1, width=160, height=160), phone_state(seed=2)]
REPLIES = [[(20, 21, 22, 2), (30,), (20, 40, 2)], [(50, 51, 52, 53, 54, 2), (20, 2), (2,)], [(7,), (8,), (9,)]]
GROUPS = [Group(s, tuple(Candidate("", Back(), t) for t in own)) for s, own in zip(STATES, REPLIES, strict=True)]

# Prompts' and replies' lengths. Replies cross, fill and share blocks, and each screen has padding of some kind.
ROWS = [(400, (3, 450, 1, 130, 60)), (70, (129, 127, 300))]


def layout_and_mask():
    """The tail's dense mask, [B, 1, R, P + R], is written out by hand."""
    prompts = [
        Prompt(torch.ones(size).long(), torch.arange(size)[None], torch.zeros(size).bool(), torch.zeros(1, 0, 1))
        for size, _ in ROWS
    ]
    layout = pack(prompts, [[(1,) * size for size in sizes] for _, sizes in ROWS], predict=False).inputs.layout
    head, tail = 399, 645
    mask = torch.zeros(len(ROWS), 1, tail, head + tail, dtype=torch.bool)
    for (visible,), (prompt, sizes) in zip(mask, ROWS, strict=True):
        visible[:, : prompt - 1] = True
        visible[:, head:] = torch.block_diag(
            *(torch.ones(size, size).tril() for size in (1, *sizes)), torch.eye(tail - 1 - sum(sizes))
        )
        visible[:, head] = True
    return layout, mask


def random_heads(mask):
    generator = torch.Generator().manual_seed(0)
    sizes = ((4, mask.shape[2]), (2, mask.shape[3]), (2, mask.shape[3]))
    return [torch.randn(len(mask), heads, slots, 16, generator=generator) for heads, slots in sizes]


def test_bands_give_dense_attention_and_its_gradients_from_fewer_scores():
    layout, mask = layout_and_mask()
    heads = [each.requires_grad_() for each in random_heads(mask)]
    bands = attention.BandAttention(layout, torch.float32, CPU)
    ours, dense = bands(*heads, 0.3), scaled_dot_product_attention(*heads, mask, scale=0.3, enable_gqa=True)
    assert_close(ours, dense)
    assert_close(*(torch.autograd.grad(each.square().sum(), heads) for each in (ours, dense)), atol=1e-4, rtol=1e-4)
    assert sum(own.numel() for _, own in bands.bands) < 0.85 * mask.numel()


def test_a_short_head_in_bfloat16_is_still_causal():
    query, key, value = random_heads(torch.ones(2, 1, 40, 60))
    exact = head_attention(query, key, value, 0.25)
    rounded = head_attention(query.bfloat16(), key.bfloat16(), value.bfloat16(), 0.25)
    assert_close(rounded.float(), exact, atol=0.05, rtol=0)


def test_the_block_mask_lists_exactly_the_blocks_that_are_seen():
    layout, mask = layout_and_mask()
    blocks = flex.block_mask(layout)
    seen = create_mask(blocks.mask_mod, len(mask), 1, *blocks.seq_lengths, device=CPU)
    assert torch.equal(seen[:, :, : mask.shape[2]], nn.functional.pad(mask, (0, seen.shape[3] - mask.shape[3])))

    def listed(counts, indices):
        return torch.zeros_like(indices).bool().scatter(3, indices.long(), torch.arange(9) < counts[..., None])

    tiles = seen.unflatten(3, (-1, flex.BLOCK)).unflatten(2, (-1, flex.BLOCK))
    some, full = tiles.any(dim=(3, 5)), tiles.all(dim=(3, 5))
    assert torch.equal(listed(blocks.full_kv_num_blocks, blocks.full_kv_indices), full)
    assert torch.equal(listed(blocks.kv_num_blocks, blocks.kv_indices), some & ~full)
    assert full[..., 3:].any() and not some.all()


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_cuda_takes_flex_attention_which_gives_dense_attention(monkeypatch):
    """Uncompiled and forward only, which is all that a CPU has."""
    tried = []
    monkeypatch.setattr(TailLayout, "to", lambda layout, device: layout)
    monkeypatch.setattr(attention, "kernel_works", lambda *shape: not tried.append(shape[:3]))
    monkeypatch.setattr(flex, "_compiled", lambda: flex_attention)
    layout, mask = layout_and_mask()
    config = SimpleNamespace(hidden_size=64, num_attention_heads=4, num_key_value_heads=2)
    attend, heads = attention.tail_attention(layout, config, torch.float32, torch.device("cuda")), random_heads(mask)
    assert isinstance(attend, flex.BlockAttention) and tried == [(4, 2, 16)]
    assert_close(attend(*heads, 0.3), scaled_dot_product_attention(*heads, mask, scale=0.3, enable_gqa=True))


def test_a_kernel_that_cannot_compile_is_reported_and_not_used(monkeypatch, caplog):
    def broken(*_, **__):
        raise RuntimeError("no C compiler\nand a long trace")

    works = partial(flex.kernel_works.__wrapped__, 2, 1, 16, torch.float32, CPU)
    monkeypatch.setattr(flex, "_compiled", lambda: lambda query, *_, **__: query)
    assert works() and not caplog.text
    monkeypatch.setattr(flex, "_compiled", lambda: broken)
    assert not works() and "no C compiler" in caplog.text


@pytest.mark.parametrize("options", [{}, {"use_rslora": True}, {"use_dora": True}, {"lora_bias": True}])
def test_a_projection_gives_what_peft_gives(options):
    torch.manual_seed(0)
    config = LoraConfig(r=2, lora_alpha=6, target_modules=["0"], **options)
    module, rows = get_peft_model(nn.Sequential(nn.Linear(5, 3)), config).get_base_model()[0], torch.randn(4, 5)
    for weight in module.parameters():
        weight.data.normal_()
    assert_close(Projection(module, torch.float32)(rows), module(rows))


def watch_passes(network):
    """Each pass's screens and slots."""
    shapes = []
    network.register_forward_pre_hook(lambda _, given: shapes.append(tuple(given[0].ids.shape)))
    return shapes


def test_a_token_budget_splits_sampling_and_scoring_and_changes_no_result(make_agent):
    agent = make_agent(NETWORK_CRITIC, "collection.max_tokens=4")
    policy, critic, backbone = agent.policy, agent.scorers["critic"], agent.backbone
    sampled, values = policy.sample(STATES, 3, [0, 1, 2]), critic.score(GROUPS)
    backbone.micro_tokens = 2 * (max(map(backbone.prompt_length, STATES)) + 3 * 4)
    sampling, scoring = watch_passes(policy.network), watch_passes(critic.network)
    assert policy.sample(STATES, 3, [0, 1, 2]) == sampled
    assert_close(critic.score(GROUPS), values, atol=1e-5, rtol=1e-4)
    assert [screens for screens, _ in sampling] == [screens for screens, _ in scoring] == [2, 1]
    backbone.micro_tokens -= 1  # the prompts alone would still fit
    sampling.clear()
    policy.sample([max(STATES, key=backbone.prompt_length)] * 2, 3, [0, 1])
    assert len(sampling) == 2


@pytest.mark.usefixtures("best_device")
def test_replies_of_one_token_need_only_the_prompt(make_agent):
    agent = make_agent()
    prompts = agent.backbone.prompts(STATES)
    alone, among_others = agent.policy(prompts[2:], REPLIES[2:]), agent.policy(prompts, REPLIES)
    assert_close(alone.log_probs, among_others.log_probs[-3:, :1], atol=1e-4, rtol=0)


def test_an_update_skips_only_the_passes_that_it_does_not_need(make_agent):
    agent = make_agent("actor.lr=0")
    reference, advantages = agent.policy.frozen_copy(), torch.tensor([[1.0, -2.0, 1.0]] * 3)
    own, anchors = watch_passes(agent.policy.network), watch_passes(reference.network)

    def update(*overrides):
        recipe = load_recipe(LIGHT, overrides)
        agent.learners["actor"].recipe = recipe.actor.model_copy(update={"lr": 0})
        own.clear()
        anchors.clear()
        return update_actor(
            agent, FrozenRoles(reference if recipe.actor.kl else None), GROUPS, advantages, recipe, 0
        ), (len(own), len(anchors))

    short, passes = update("actor.kl=0")
    assert passes == (1, 0) and "actor/kl" not in short
    assert update("actor.kl=0", "actor.batch=2")[1] == (3, 0)
    plain, passes = update("actor.kl=0.1", "actor.epochs=2")  # the reference is the policy, so it pulls nowhere
    assert passes == (3, 1) and plain["actor/grad_norm"] > 0.1
    assert short == pytest.approx({name: plain[name] for name in short}, rel=1e-4)


def test_a_frozen_copy_takes_the_models_dtype_and_gives_the_same_numbers(make_agent):
    agent = make_agent("model.dtype=bfloat16", "actor.tuning=full")
    reference, prompts = agent.policy.frozen_copy(), agent.backbone.prompts(STATES[:1])
    assert {weight.dtype for weight in reference.parameters()} == {torch.bfloat16}
    assert reference.network.plain.lm_head.weight is reference.network.decoder.get_input_embeddings().weight
    assert torch.equal(reference(prompts, REPLIES[:1]).log_probs, agent.policy(prompts, REPLIES[:1]).log_probs)


def test_a_scorer_follows_weights_that_are_replaced_by_bfloat16_ones(make_agent):
    agent = make_agent(NETWORK_CRITIC, "model.dtype=bfloat16")
    critic, weights = agent.scorers["critic"], agent.learners["critic"].weights.values()
    before = critic(GROUPS[:1])
    for weight in weights:
        weight.data = weight.data.bfloat16()
    after = critic(GROUPS[:1])
    assert after.dtype == torch.float32
    assert_close(after, before, atol=0.02, rtol=0)
    after.sum().backward()
    assert all(weight.grad.any() for weight in weights)
