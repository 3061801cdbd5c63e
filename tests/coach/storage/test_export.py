import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import NETWORK_CRITIC, phone_state, train
from peft import PeftModel
from transformers import AutoModelForImageTextToText, AutoProcessor

from coach import api
from coach.storage.exporting import export_run, load_trained
from coach.storage.origins import trained_origin
from rollout import Back, Candidate, InputError
from rollout.model.source import SHIPPED
from rollout.types import Group


def plain_log_probs(folder, state, text, reply):
    """Uses nothing from this library."""
    if (folder / "adapter_config.json").exists():
        base = json.loads((folder / "adapter_config.json").read_text())["base_model_name_or_path"]
        model = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(base), folder)
    else:
        model = AutoModelForImageTextToText.from_pretrained(folder)
    processor = AutoProcessor.from_pretrained(folder)
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}]
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
    inputs = processor(
        text=[prompt + processor.tokenizer.decode(reply)], images=[state.screenshot], return_tensors="pt"
    )
    return model(**inputs).logits[0, -len(reply) - 1 : -1].log_softmax(dim=1)[range(len(reply)), reply]


@pytest.mark.parametrize(
    ("model", "tuning", "merge"),
    [
        ("untrained-qwen3-vl", "lora", False),
        ("untrained-qwen3-vl", "full", False),
        ("untrained-qwen2.5-vl", "lora", True),
        ("untrained-smolvlm", "lora", True),
    ],
)
def test_plain_transformers_gives_the_same_log_probabilities(tmp_path, tmp_path_factory, model, tuning, merge):
    run, folder, state = tmp_path / "run", tmp_path / "export", phone_state()
    train(
        run,
        "algorithm.name=sft",
        f"model.name={model}",
        "model.max_pixels=9216",
        f"actor.tuning={tuning}",
        "actor.lr=1e-2",
    )
    (run / "checkpoints").symlink_to((run / "checkpoints").rename(tmp_path_factory.mktemp("disk") / "checkpoints"))
    export_run(run, folder, merge)
    agent = load_trained(trained_origin(run))
    reply = (*agent.backbone.tokenise("shop tap x50 y21"), agent.backbone.end_token)
    ours = agent.policy(agent.backbone.prompts([state]), [[reply]]).log_probs[0]
    shutil.rmtree(run)  # the export stands alone
    torch.testing.assert_close(
        plain_log_probs(folder, state, f"{state.instruction} step 1", reply), ours, atol=1e-4, rtol=0
    )
    description = json.loads((folder / "coach.json").read_text())
    assert (description["format"]["name"], description["max_pixels"]) == ("compact", 9216)
    assert (folder / "adapter_config.json").exists() == (tuning == "lora" and not merge)
    with pytest.raises(InputError, match="already exists"):
        export_run(run, folder)


@pytest.mark.parametrize("merge", [False, True])
def test_exported_scorers_score_the_same(tmp_path, make_agent, merge):
    train(tmp_path / "run", NETWORK_CRITIC, "actor.lr=1e-2")
    export_run(tmp_path / "run", tmp_path / "export", merge, scorers=True)
    trained, loaded = (
        load_trained(trained_origin(tmp_path / "run")),
        make_agent(NETWORK_CRITIC, "prm.name=learned", model=tmp_path / "export"),
    )
    groups = [Group(phone_state(), (Candidate("back", Back()),))]
    for role in ("critic", "prm"):
        torch.testing.assert_close(
            loaded.scorers[role].score(groups), trained.scorers[role].score(groups), atol=1e-4, rtol=0
        )


def test_only_a_user_who_asks_for_scorers_hears_that_the_probes_stay(tmp_path, caplog):
    train(tmp_path / "run", "budget.iterations=1")
    train(tmp_path / "next", "budget.iterations=1", f"model.name={tmp_path / 'run'}")
    assert "--scorers" not in caplog.text
    api.export(tmp_path / "run", tmp_path / "export", scorers=True)
    assert "probes are not exported" in caplog.text


def test_a_checkpoint_exports_when_renamed_or_linked(tmp_path, monkeypatch):
    train(tmp_path / "run", "algorithm.name=sft", "budget.iterations=1")
    monkeypatch.chdir((tmp_path / "run/checkpoints/000001").rename(tmp_path / "run/checkpoints/best"))
    export_run(Path(), tmp_path / "export")
    (tmp_path / "link").symlink_to(Path.cwd())
    export_run(tmp_path / "link", tmp_path / "linked")
    for folder in ("export", "linked"):
        assert json.loads((tmp_path / folder / "coach.json").read_text())["iteration"] == 1


def test_the_warm_start_is_at_most_5_mb():
    assert sum(path.stat().st_size for path in SHIPPED["tiny-phone"].rglob("*") if path.is_file()) <= 5_000_000
