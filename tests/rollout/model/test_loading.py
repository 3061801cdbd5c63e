import json
import shutil

import pytest
import torch
from helpers import NETWORK_CRITIC
from safetensors.torch import load_file, save_file

from rollout import InputError
from rollout.model.source import SHIPPED

ADAPTER = "critic/adapter_model.safetensors"


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(SHIPPED["tiny-phone"], tmp_path / "model")


def change_tensors(path, change):
    save_file(change({name: value.clone() for name, value in load_file(path).items()}), path)


def change_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def as_pickle(model):
    torch.save(weights := load_file(model / "model.safetensors"), model / "w.bin")
    (model / "model.safetensors").unlink()
    index = {"metadata": {}, "weight_map": dict.fromkeys(weights, "w.bin")}
    (model / "model.safetensors.index.json").write_text(json.dumps(index))


def without(word):
    return lambda tensors: {name: value for name, value in tensors.items() if word not in name}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: change_tensors(model / "model.safetensors", without("layers.0.mlp")), "lack 3 tensors"),
        (as_pickle, "w.bin, and only safetensors"),
        (
            lambda model: change_json(model / "config.json", transformers_weights="adapter_model.bin"),
            "only safetensors",
        ),
        (lambda model: change_tensors(model / ADAPTER, without("layers.0.")), "missing adapter keys"),
        (lambda model: (model / ADAPTER).write_bytes(b"cut"), "adapter_model.safetensors: is damaged"),
        (lambda model: change_json(model / "critic/adapter_config.json", r=3), "is for another model"),
        (lambda model: change_json(model / "critic/adapter_config.json", init_lora_weights="pissa"), "Merge it"),
        (lambda model: (model / "critic/head.safetensors").write_bytes(b"cut"), "head.safetensors: is damaged"),
        (lambda model: (model / "adapter_config.json").write_text("{"), "adapter_config.json: cannot be read"),
        (lambda model: (model / "adapter_config.json").write_text("{}"), "names no base model"),
    ],
)
def test_weights_load_whole_or_are_refused(model, make_agent, damage, message):
    damage(model)
    with pytest.raises(InputError, match=message):
        make_agent(NETWORK_CRITIC, model=str(model))


def test_an_adapter_with_older_qwen_names_keeps_its_weights(model, make_agent):
    wanted = make_agent(NETWORK_CRITIC, model=str(model)).learners["critic"].weights_dict()
    change_tensors(model / ADAPTER, lambda tensors: {k.replace(".language_model", ""): v for k, v in tensors.items()})
    torch.testing.assert_close(make_agent(NETWORK_CRITIC, model=str(model)).learners["critic"].weights_dict(), wanted)
