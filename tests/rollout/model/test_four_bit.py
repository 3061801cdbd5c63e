import pytest
import torch
from helpers import LIGHT, NETWORK_CRITIC, ROOT, assert_close
from test_model import REPLIES, STATES, backward, packed_log_probs, separate_pass

from coach.recipe.loading import load_recipe
from coach.sizing.shape import read_shape
from coach.sizing.weights import weight_bytes
from rollout import InputError
from rollout.model.quantising import dequantised, scales

pytest.importorskip("bitsandbytes")

FOUR_BIT = ("model.four_bit=true", "actor.tuning=lora", NETWORK_CRITIC)


@pytest.mark.parametrize("model", ["untrained-qwen3.5", pytest.param("untrained-glm-4v", marks=pytest.mark.slow)])
@pytest.mark.usefixtures("best_device")
def test_values_and_gradients_are_those_of_the_weights_that_four_bits_stand_for(make_agent, model):
    agent, plain = (make_agent(*FOUR_BIT, model=model) for _ in range(2))
    network = plain.policy.network
    dequantised(network.plain, torch.float32)
    (drawn,) = agent.policy.sampling_copy().sample(STATES[:1], 1, [0])[0]  # first, as in a run
    ours = packed_log_probs(agent)
    theirs = torch.cat([separate_pass(network, s, r)[0] for s, own in zip(STATES, REPLIES, strict=True) for r in own])
    assert_close(ours, theirs, atol=1e-3, rtol=0)
    assert_close(
        backward(agent.learners["actor"], ours), backward(plain.learners["actor"], theirs), atol=2e-3, rtol=1e-2
    )
    assert_close(torch.tensor(drawn.log_probs), separate_pass(network, STATES[0], drawn.tokens)[0], atol=1e-3, rtol=0)
    assert (ours - packed_log_probs(make_agent(model=model))).abs().max() > 0.01


def test_roles_share_one_copy_whose_size_is_the_estimate(make_agent, untrained):
    agent = make_agent(*FOUR_BIT, "model.dtype=bfloat16", model="untrained-qwen3.5")
    model, reference = agent.backbone.model, agent.policy.frozen_copy()
    for role in (agent.policy, reference, agent.scorers["critic"]):
        assert list(map(id, scales(role))) == list(map(id, scales(model)))
    assert not scales(model.model.visual) and backward(agent.learners["actor"], packed_log_probs(agent))
    held = sum(weight.nbytes for weight in model.parameters()) + sum(each.absmax.nbytes for each in scales(model))
    estimate = weight_bytes(load_recipe(LIGHT, FOUR_BIT), read_shape(str(untrained["untrained-qwen3.5"])), 2)
    assert estimate.held["frozen weights"] == pytest.approx(held, rel=0.01)


@pytest.mark.parametrize(
    ("setting", "message"), [("critic.tuning=full", "critic.tuning=lora"), ("sglang.gpus=[0]", "sglang=null")]
)
def test_what_cannot_use_four_bits_is_refused(setting, message):
    with pytest.raises(InputError, match=message):
        load_recipe(LIGHT, [*FOUR_BIT, setting])


def test_a_start_that_was_trained_in_four_bits_stays_so_unless_told_otherwise(tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"base_model_name_or_path": "Qwen/Qwen3.5-4B"}')
    (tmp_path / "coach.json").write_text('{"version": 1, "four_bit": true}')
    for start in (tmp_path, ROOT / "recipes/androidworld-24gb.yaml"):
        assert load_recipe("androidworld", [f"model.name={start}"]).model.four_bit
        assert not load_recipe("androidworld", [f"model.name={start}", "model.four_bit=false"]).model.four_bit
        with pytest.raises(InputError, match="4-bit weights cannot be trained"):
            load_recipe("androidworld", [f"model.name={start}", "actor.tuning=full"])
