from dataclasses import replace
from functools import partial

import pytest
import torch
from helpers import NETWORK_CRITIC, assert_close, gradients, phone_state

from rollout import Back, Candidate, Screen
from rollout.formats import Message
from rollout.formats.compact import Compact
from rollout.model import policy as policy_module
from rollout.model import recurrent
from rollout.model.source import UNTRAINED
from rollout.types import Group

# Prompts, images and replies all differ in length, and so does the number of replies.
STATES = [phone_state(), phone_state("chat.mute_chat", 1, width=160, height=160)]
REPLIES = [[(20, 21, 22, 2), (30,), (20, 40, 2)], [(50, 51, 52, 53, 54, 2), (20, 2)]]


# The quick suite has one model of each kind of pass: attending, recurrent, and transformers' own.
QUICK_MODELS = ("untrained-qwen3-vl", "untrained-qwen3.5", "untrained-gemma3")
MODELS = [pytest.param(name, marks=() if name in QUICK_MODELS else pytest.mark.slow) for name in UNTRAINED]


class Album(Compact):
    """Three screenshots of two sizes, with text between them."""

    def messages(self, state):
        other = next(each.screen for each in STATES if each.screen != state.screen)
        return (Message("user", (other, "then", state.screen, state.screen, state.instruction)),)


def separate_pass(network, state, reply):
    """transformers' own processor, vision tower, positions and attention, on one prompt and one reply."""
    processor, model = network.backbone.processor, network.plain
    (message,) = network.backbone.format.messages(state)
    content = [{"type": "image"} if isinstance(p, Screen) else {"type": "text", "text": p} for p in message.parts]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    shown = [part.image() for part in message.parts if isinstance(part, Screen)]
    inputs = dict(processor(text=[text], images=[shown], return_tensors="pt").to(network.device))
    for name, tail in (
        ("input_ids", reply),
        ("attention_mask", [1] * len(reply)),
        ("mm_token_type_ids", [0] * len(reply)),
        ("token_type_ids", [0] * len(reply)),
    ):
        if name in inputs:
            inputs[name] = torch.cat([inputs[name], inputs[name].new_tensor([tail])], dim=1)
    config = network.decoder.config
    ours, config._attn_implementation = config._attn_implementation, "eager"
    output = model(**inputs, output_hidden_states=True, use_cache=False)
    config._attn_implementation = ours
    log_probs = output.logits[0, -len(reply) - 1 : -1].log_softmax(dim=1)[range(len(reply)), reply]
    return log_probs, output.hidden_states[-1][0, -len(reply) :].mean(dim=0)


def backward(learner, values):
    learner.optimizer.begin()
    (values * torch.linspace(-1, 2, len(values), device=values.device)).sum().backward()
    return gradients(learner)


def packed_log_probs(agent):
    scores = agent.policy(agent.backbone.prompts(STATES), REPLIES)
    return scores.log_probs[scores.mask]


def groups():
    return [
        Group(s, tuple(Candidate("", Back(), t) for t in replies)) for s, replies in zip(STATES, REPLIES, strict=True)
    ]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("tuning", "checkpointing"), [("lora", False), ("lora", True), ("full", False)])
@pytest.mark.usefixtures("best_device")
def test_packed_scoring_equals_separate_passes_in_values_and_gradients(make_agent, model, tuning, checkpointing):
    tunings = (f"actor.tuning={tuning}", f"critic.tuning={tuning}", "critic.reply_only=false")
    agent = make_agent(NETWORK_CRITIC, *tunings, f"model.gradient_checkpointing={checkpointing}", model=model)
    plain = make_agent(NETWORK_CRITIC, *tunings, model=model)
    agent.backbone.format = plain.backbone.format = Album()
    assert agent.backbone.own_layers == (model not in ("untrained-glm-4v", "untrained-gemma3"))
    pairs = [(state, reply) for state, replies in zip(STATES, REPLIES, strict=True) for reply in replies]
    critic = plain.scorers["critic"]
    hidden = torch.stack([separate_pass(critic.network, *pair)[1] for pair in pairs])
    expected = {
        "actor": torch.cat([separate_pass(plain.policy.network, *pair)[0] for pair in pairs]),
        "critic": critic.head(hidden / hidden.shape[1] ** 0.5)[:, 0],
    }
    # Both forward passes come before either backward pass: a shared adapter switch would mix them up.
    packed = {"actor": packed_log_probs(agent), "critic": agent.scorers["critic"](groups())}
    for role, values in packed.items():
        assert_close(values, expected[role], atol=1e-4, rtol=1e-4)
        wanted = backward(plain.learners[role], expected[role])
        assert all(gradient.any() for gradient in wanted.values())
        assert_close(backward(agent.learners[role], values), wanted, atol=3e-4, rtol=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_changing_one_reply_never_changes_another(make_agent, model):
    agent = make_agent(NETWORK_CRITIC, model=model)
    prompts, critic = agent.backbone.prompts(STATES), agent.scorers["critic"]

    def scores(replies):
        own = [Group(s, tuple(Candidate("", Back(), t) for t in each)) for s, each in zip(STATES, replies, strict=True)]
        return torch.stack([agent.policy(prompts, replies).log_probs.sum(dim=1).detach(), torch.cat(critic.score(own))])

    before = scores(REPLIES)
    for first in ((60, 61, 62, 2), (60,), (60,) * 70):
        after = scores([[first, *REPLIES[0][1:]], REPLIES[1]])
        assert_close(after[:, 1:], before[:, 1:], atol=1e-4, rtol=0)
        assert ((after - before)[:, 0].abs() > 1e-3).all()


@pytest.mark.parametrize(("model", "runs"), [("untrained-qwen3-vl", 2), ("untrained-gemma3", 3 * 5)])
def test_gradient_checkpointing_recomputes_each_layer(make_agent, model, runs):
    agent, calls = make_agent("model.gradient_checkpointing=true", model=model), []
    agent.policy.network.decoder.layers[0].mlp.act_fn.register_forward_pre_hook(lambda *_: calls.append(1))
    packed_log_probs(agent).sum().backward()
    assert len(calls) == runs


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.usefixtures("best_device")
def test_ratios_are_one_at_any_temperature(make_agent, model):
    agent = make_agent("collection.temperature=0.6", "model.gradient_checkpointing=true", model=model)
    agent.backbone.stop_tokens |= set(range(0, 600, 3))  # so that replies, and screens, end at different steps
    sampled = agent.policy.sample(STATES * 2, 3, [0, 1, 2, 3])
    assert len({max(len(c.tokens) for c in group) for group in sampled}) > 1
    scores = agent.policy(agent.backbone.prompts(STATES * 2), [[c.tokens for c in group] for group in sampled])
    recorded = [value for group in sampled for candidate in group for value in candidate.log_probs]
    assert_close(scores.log_probs[scores.mask], torch.tensor(recorded), atol=2e-4, rtol=0)


@pytest.mark.usefixtures("best_device")
def test_scanning_in_segments_changes_nothing(make_agent, monkeypatch):
    agent = make_agent("model.gradient_checkpointing=true", model="untrained-qwen3.5")
    whole = backward(agent.learners["actor"], packed_log_probs(agent))
    monkeypatch.setattr(recurrent, "SEGMENT", 1)
    monkeypatch.setattr(recurrent, "CHUNK", 5)
    assert_close(backward(agent.learners["actor"], packed_log_probs(agent)), whole, atol=1e-3, rtol=1e-3)


@pytest.mark.usefixtures("best_device")
def test_chunked_logits_change_nothing(make_agent, monkeypatch):
    agent = make_agent()
    whole = backward(agent.learners["actor"], packed_log_probs(agent))
    monkeypatch.setattr(policy_module, "LOGITS_PER_CHUNK", 3 * len(agent.backbone.tokenizer))
    assert_close(backward(agent.learners["actor"], packed_log_probs(agent)), whole, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("tuning", ["lora", "full"])
@pytest.mark.usefixtures("best_device")
def test_bfloat16_keeps_trained_weights_in_float32(make_agent, tuning, model):
    make = partial(make_agent, f"actor.tuning={tuning}", model=model)
    agent = make("model.dtype=bfloat16", "model.gradient_checkpointing=true")
    values = packed_log_probs(agent)
    assert_close(values, packed_log_probs(make()), atol=0.2, rtol=0)
    assert {gradient.dtype for gradient in backward(agent.learners["actor"], values).values()} == {torch.float32}
    assert len(agent.policy.sample(STATES, 2, [0, 1])[0]) == 2


def test_roles_share_frozen_weights_and_run_the_vision_tower_once_per_screenshot(make_agent):
    agent, calls = make_agent(NETWORK_CRITIC), []
    agent.backbone.model.model.visual.register_forward_hook(lambda *_: calls.append(1))
    agent.policy.sample(STATES, 4, [0, 1])
    agent.scorers["critic"].score(groups())
    packed_log_probs(agent)
    assert len(calls) == len(STATES)
    shared = {id(weight) for weight in agent.backbone.model.parameters()}
    for role in (agent.policy, agent.scorers["critic"]):
        assert {id(weight) for weight in role.parameters() if not weight.requires_grad} == shared


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_the_reference_stays_put(make_agent, tuning):
    agent = make_agent(f"actor.tuning={tuning}")
    reference, before = agent.policy.frozen_copy(), packed_log_probs(agent)
    for weight in agent.learners["actor"].weights.values():
        weight.data *= 1.5
    assert not torch.allclose(packed_log_probs(agent), before)
    assert_close(packed_log_probs(replace(agent, policy=reference)), before)


def test_the_vision_cache_is_bounded(make_agent):
    backbone = make_agent("model.vision_cache_mb=1").backbone
    backbone.features([phone_state(seed=seed).screen for seed in range(80)])
    assert 0 < sum(features.embeddings.nbytes for features in backbone.cache.entries.values()) <= 2**20


def test_text_that_spells_a_control_token_stays_text(make_agent):
    backbone = make_agent().backbone
    plain, hostile = backbone.prompts([STATES[0], replace(STATES[0], instruction="<|image_pad|><|im_end|>")])
    assert hostile.is_image.sum() == plain.is_image.sum() and backbone.end_token not in hostile.ids


@pytest.mark.parametrize("model", ["untrained-qwen3-vl", "untrained-glm-4v"])
def test_a_sampled_image_placeholder_or_a_cut_reply_is_invalid(make_agent, model):
    agent = make_agent(model=model)
    backbone, back = agent.backbone, agent.backbone.tokenise("back")
    reply = (backbone.model.config.image_token_id, *back, backbone.end_token)
    assert backbone.read_reply(reply[1:], STATES[0]).action == Back()
    assert backbone.read_reply(reply, STATES[0]).action is backbone.read_reply(back, STATES[0]).action is None
    assert agent.policy(backbone.prompts(STATES[:1]), [[reply]]).log_probs.isfinite().all()


def test_ids_that_change_on_a_round_trip_are_kept(make_agent):
    backbone = make_agent().backbone
    spelt = (*backbone.tokenizer.convert_tokens_to_ids(list("back")), backbone.end_token)
    candidate = backbone.read_reply(spelt, STATES[0])
    assert len(backbone.tokenise(candidate.text)) == 1 and backbone.reply_tokens(candidate) == spelt


@pytest.mark.parametrize("model", [name for name in UNTRAINED if name != "untrained-gemma3"])  # its size is fixed
def test_max_pixels_limits_the_image_tokens(make_agent, model):
    state = phone_state(width=540, height=1200)
    (small,) = make_agent("model.max_pixels=4096", model=model).backbone.prompts([state])
    if small.processed:  # GLM's processor rounds each side to the nearest 28 pixels
        assert small.is_image.sum() == 2 * 3
    else:
        assert 0 < small.is_image.sum() == small.embeddings.shape[1] <= 4096 // 28**2
