import json

import pytest
import torch
from helpers import LIGHT, NETWORK_CRITIC, assert_close, gradients, train
from safetensors.torch import load_file
from test_model import REPLIES, STATES, Album, backward, groups, packed_log_probs

from coach.recipe.loading import load_recipe
from coach.storage.exporting import export_run
from rollout import InputError, Screen
from rollout.model import prefixes

REPLY_ONLY = "actor.reply_only=true"


def through_peft(network, state, reply):
    """PEFT's own activated LoRA, which finds for itself where the reply starts."""
    processor = network.backbone.processor
    (message,) = network.backbone.format.messages(state)
    content = [{"type": "image"} if isinstance(p, Screen) else {"type": "text", "text": p} for p in message.parts]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    inputs = dict(
        processor(
            text=[text],
            images=[[part.image() for part in message.parts if isinstance(part, Screen)]],
            return_tensors="pt",
        ).to(network.device)
    )
    tails = {"input_ids": reply, "attention_mask": [1] * len(reply), "mm_token_type_ids": [0] * len(reply)}
    inputs |= {key: torch.cat([inputs[key], inputs[key].new_tensor([tails[key]])], 1) for key in tails if key in inputs}
    output = network.model(**inputs, use_cache=False, output_hidden_states=True)
    log_probs = output.logits[0, -len(reply) - 1 : -1].log_softmax(dim=1)[range(len(reply)), reply]
    return log_probs, output.hidden_states[-1][0, -len(reply) :].mean(dim=0)


@pytest.mark.parametrize(
    ("model", "checkpointing"),
    [("untrained-qwen3-vl", False), ("untrained-smolvlm", True), ("untrained-qwen3.5", True)],
)
@pytest.mark.usefixtures("best_device")
def test_values_gradients_and_samples_are_pefts_own(make_agent, model, checkpointing):
    agent = make_agent(NETWORK_CRITIC, REPLY_ONLY, f"model.gradient_checkpointing={checkpointing}", model=model)
    agent.backbone.format = Album()
    network, learner = agent.policy.network, agent.learners["actor"]
    drawn = agent.policy.sampling_copy().sample(STATES, 2, [0, 1])  # first, so that training reads what it cached
    ours = packed_log_probs(agent)
    theirs = torch.cat([through_peft(network, s, r)[0] for s, own in zip(STATES, REPLIES, strict=True) for r in own])
    assert_close(ours, theirs, atol=1e-4, rtol=0)
    assert_close(backward(learner, ours), backward(learner, theirs), atol=1e-3, rtol=1e-3)
    assert all(gradient.any() for gradient in gradients(learner).values())
    critic, pairs = agent.scorers["critic"], [(s, r) for s, own in zip(STATES, REPLIES, strict=True) for r in own]
    hidden = torch.stack([through_peft(critic.network, *pair)[1] for pair in pairs])
    values = critic(groups()), critic.head(hidden / hidden.shape[1] ** 0.5)[:, 0]
    assert critic.network.shares_prompts
    assert_close(*values, atol=1e-4, rtol=0)
    assert_close(*(backward(agent.learners["critic"], each) for each in values), atol=1e-3, rtol=1e-3)
    scores = agent.policy(agent.backbone.prompts(STATES), [[each.tokens for each in group] for group in drawn])
    sampled = [number for group in drawn for each in group for number in each.log_probs]
    assert_close(scores.log_probs[scores.mask], torch.tensor(sampled), atol=1e-4, rtol=0)


def test_every_role_shares_one_pass_over_a_prompt(make_agent, monkeypatch):
    agent, passes, run = make_agent(NETWORK_CRITIC, REPLY_ONLY), [], prefixes.run_decoder
    monkeypatch.setattr(prefixes, "run_decoder", lambda *given: passes.append(1) or run(*given))
    monkeypatch.setattr("rollout.model.network.run_decoder", None)
    agent.policy.sample(STATES, 2, [0, 1]), agent.scorers["critic"].score(groups()), packed_log_probs(agent)
    agent.snapshot()(agent.backbone.prompts(STATES), REPLIES)
    assert len(passes) == len(STATES)


def test_a_run_resumes_bit_for_bit_and_its_export_stays_reply_only(tmp_path):
    settings = (REPLY_ONLY, "model.fresh_critic=true", "prm.name=none", "algorithm.rounds=1", "tasks.max_steps=3")
    train(tmp_path / "whole", *settings)
    train(tmp_path / "parts", *settings, "budget.iterations=1")
    train(tmp_path / "parts", *settings)
    whole, parts = (load_file(tmp_path / name / "checkpoints/000002/actor.safetensors") for name in ("whole", "parts"))
    assert_close(whole, parts, rtol=0, atol=0)
    with pytest.raises(InputError, match="without --merge"):
        export_run(tmp_path / "whole", tmp_path / "merged", merge=True)
    export_run(tmp_path / "whole", export := tmp_path / "export", scorers=True)
    with pytest.raises(InputError, match="cannot be merged into full weights"):
        train(tmp_path / "full", f"model.name={export}", "prm.name=none", "actor.tuning=full")
    config = json.loads((export / "adapter_config.json").read_text())
    (export / "adapter_config.json").write_text(json.dumps(config | {"alora_invocation_tokens": [7, 8]}))
    with pytest.raises(InputError, match="activated by other tokens"):
        train(tmp_path / "other", f"model.name={export}", "prm.name=none")


def test_sglang_is_refused():
    with pytest.raises(InputError, match="SGLang would apply the adapter to the prompt"):
        load_recipe(LIGHT, [REPLY_ONLY, "sglang.addresses=http://127.0.0.1:30000"])


def test_asking_for_it_in_vain_is_refused_or_said(make_agent, tmp_path, caplog):
    with pytest.raises(InputError, match=r"actor\.reply_only.*actor\.tuning=lora"):
        load_recipe("demo", [REPLY_ONLY])
    ordinary = make_agent()
    ordinary.policy.network.save_adapter(tmp_path, ordinary.backbone.source.base)
    assert not make_agent(REPLY_ONLY, model=str(tmp_path)).policy.network.reply_only
    assert "actor.reply_only does nothing" in caplog.text
