"""A model runs on our layers only if they give transformers' numbers, and trains either way."""

import copy
import json
import shutil

import pytest
import torch
import transformers as hf
from helpers import assert_close, phone_state, read_metrics, train
from safetensors.torch import load_file
from test_model import REPLIES, STATES, packed_log_probs, separate_pass

from coach.storage.exporting import export_run
from rollout import Back, Candidate, InputError
from rollout.model import coverage, layers, plain
from rollout.model.backbone import Backbone
from rollout.model.source import UNTRAINED

WINDOW = {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 3, "layer_types": None}
SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT_MODELS = {
    "gemma2": {"head_dim": 16, "num_key_value_heads": 1, "final_logit_softcapping": 0.2, "sliding_window": 8},
    "granite": {"logits_scaling": 0.05, "attention_dropout": 0.5},
    "gpt2": {"n_positions": 4096},
    "mixtral": {"num_key_value_heads": 1, "num_local_experts": 3},
}


def with_options(folder, copy, **options):
    path = shutil.copytree(folder, copy) / "config.json"
    config = json.loads(path.read_text())
    path.write_text(json.dumps(config | {"text_config": config["text_config"] | options}))
    return copy


@pytest.mark.usefixtures("best_device")
def test_a_sliding_window_gives_transformers_numbers_and_says_that_it_is_slower(
    make_agent, untrained, tmp_path, caplog
):
    whole = packed_log_probs(make_agent(model=str(untrained["untrained-qwen2.5-vl"])))
    assert not caplog.text
    agent = make_agent(model=with_options(untrained["untrained-qwen2.5-vl"], tmp_path / "window", **WINDOW))
    assert "transformers' own passes" in caplog.text and "slower" in caplog.text
    pairs = [(state, reply) for state, replies in zip(STATES, REPLIES, strict=True) for reply in replies]
    wanted = torch.cat([separate_pass(agent.policy.network, *pair)[0] for pair in pairs])
    assert_close(packed_log_probs(agent), wanted, atol=1e-4, rtol=0)
    assert (wanted - whole).abs().max() > 0.05
    with pytest.raises(InputError, match=r"actor\.reply_only.*Set it to false"):
        make_agent("actor.reply_only=true", model=tmp_path / "window")


@pytest.mark.parametrize(
    ("options", "rope", "covered"),
    [
        (WINDOW | {"sliding_window": 4096}, {}, False),  # far longer than the comparison's prompt
        ({}, {"rope_type": "dynamic", "factor": 2.0}, False),
        ({}, {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}, True),
        ({"hidden_act": "gelu"}, {}, True),
    ],
)
def test_options_that_act_only_on_long_prompts_are_noticed(untrained, options, rope, covered):
    folder = untrained["untrained-qwen2.5-vl"]
    config = hf.AutoConfig.from_pretrained(folder).to_dict()
    config["text_config"] |= options | {"rope_parameters": config["text_config"]["rope_parameters"] | rope}
    reason = coverage.why_uncovered(hf.Qwen2_5_VLConfig(**config), hf.AutoProcessor.from_pretrained(folder))
    assert reason is None if covered else "off by" in reason


def test_a_mistake_in_our_layers_is_noticed_and_the_comparison_leaves_no_trace(untrained, monkeypatch):
    folder = untrained["untrained-qwen3.5"]
    config, processor = hf.AutoConfig.from_pretrained(folder), hf.AutoProcessor.from_pretrained(folder)
    before = config.to_dict(), copy.deepcopy(processor.to_dict()), torch.get_rng_state().tolist()
    monkeypatch.setattr(coverage, "_verdicts", {})
    monkeypatch.setattr(layers, "_turned", lambda heads, cos, sin: heads)
    assert "off by" in coverage.why_uncovered(config, processor)
    assert before == (config.to_dict(), processor.to_dict(), torch.get_rng_state().tolist())


def test_a_model_that_samples_otherwise_than_it_scores_is_refused(make_agent, monkeypatch):
    step = plain.PlainDecoder.__call__
    monkeypatch.setattr(plain.PlainDecoder, "__call__", lambda *given: -9 * step(*given))
    with pytest.raises(InputError, match="between sampling and scoring"):
        make_agent(model="untrained-gemma3")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("kind", TEXT_MODELS)
def test_any_text_model_gives_transformers_numbers(make_agent, untrained, tmp_path, kind):
    tokenizer = hf.AutoTokenizer.from_pretrained(untrained["untrained-qwen3-vl"])
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }}{% endfor %}<|im_start|>"
    sizes = SMALL | TEXT_MODELS[kind] | {"vocab_size": len(tokenizer), "bos_token_id": None, "eos_token_id": 2}
    torch.manual_seed(0)
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(kind, **sizes)).eval()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    agent = make_agent("format.name=elements", "collection.max_tokens=4", model=tmp_path)
    (prompt,), (drawn,) = agent.backbone.prompts([phone_state()]), agent.policy.sample([phone_state()], 2, [0])
    ours = agent.policy([prompt], [[each.tokens for each in drawn]]).log_probs
    for candidate, scored in zip(drawn, ours, strict=True):
        logits = model(prompt.followed_by(candidate.tokens).ids[None]).logits[0, -5:-1]
        wanted = logits.log_softmax(dim=1)[range(4), candidate.tokens]
        assert_close((scored, torch.tensor(candidate.log_probs)), (wanted, wanted), atol=1e-4, rtol=0)
    ours.sum().backward()
    assert all(weight.grad.any() for name, weight in agent.learners["actor"].weights.items() if "lora_B" in name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "four_bit"), [*((name, False) for name in UNTRAINED[4:]), ("untrained-qwen3.5", True)]
)
def test_each_family_trains_resumes_and_exports(make_agent, tmp_path, monkeypatch, model, four_bit):
    # Random tokens spell no action and solve no task, and then no candidate would be better than another.
    monkeypatch.setattr("coach.algorithms.judging.centre", torch.ones_like)
    monkeypatch.setattr(Backbone, "read_reply", lambda _, tokens, state: Candidate(str(tokens), Back(), tokens))
    if four_bit:
        pytest.importorskip("bitsandbytes")
    settings = (f"model.name={model}", f"model.four_bit={four_bit}", "prm.name=none", "tasks.max_steps=2")
    settings += ("actor={tuning: lora, lr: 1e-3}", "collection={max_tokens: 3, episodes: 2}")
    settings += ("algorithm={candidates: 2, rounds: 1}", "device.count=2")
    train(tmp_path / "whole", *settings)
    for iterations in (1, 2):
        train(tmp_path / "parts", *settings, f"budget.iterations={iterations}")
    assert all(row["actor/grad_norm"] > 0 and "critic/trust" in row for row in read_metrics(tmp_path / "parts")[1:])
    weights = [load_file(tmp_path / run / "checkpoints/000002/actor.safetensors") for run in ("whole", "parts")]
    assert_close(*weights, atol=0, rtol=0)

    export_run(tmp_path / "parts", tmp_path / "adapter", scorers=True)
    export_run(tmp_path / "parts", tmp_path / "merged", merge=True, scorers=True)
    assert not getattr(hf.AutoModelForImageTextToText.from_pretrained(tmp_path / "merged"), "is_quantized", False)
    exports = [make_agent(f"model.name={tmp_path / name}", model=tmp_path / name) for name in ("adapter", "merged")]
    adapter, merged = map(packed_log_probs, exports)
    start = packed_log_probs(make_agent(f"model.four_bit={four_bit}", model=tmp_path / "parts/model"))
    assert_close(adapter, merged, atol=1e-3, rtol=0)
    assert (adapter - start).abs().max() > 0.01
