"""Runs recipes/smolvlm.yaml, exports it, and checks the export's log-probabilities with plain transformers and PEFT."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from report import report
from transformers import AutoModelForImageTextToText, AutoProcessor

from coach.storage.exporting import export_run, load_trained
from coach.storage.origins import trained_origin
from coach.storage.runs import Run
from rollout import Step


def plain_log_probs(model: Any, processor: Any, step: Step, text: str) -> torch.Tensor:
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}]
    prompt, reply = processor.apply_chat_template(chat, add_generation_prompt=True), list(step.chosen.tokens)
    inputs = processor(text=[prompt], images=[step.state.screenshot], add_special_tokens=False, return_tensors="pt")
    inputs["input_ids"] = torch.cat([inputs["input_ids"], torch.tensor([reply])], dim=1)
    inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    return model(**inputs).logits[0, -len(reply) - 1 : -1].log_softmax(dim=1)[range(len(reply)), reply]


@torch.no_grad()
def export_gaps(run: Path, iteration: int) -> dict[str, float]:
    """The largest difference in any token's log-probability, for each form of export."""
    agent = load_trained(trained_origin(run, ["model.device=cpu"]))
    steps = Run(run).episodes.read(iteration)[0].steps
    scores = agent.policy(
        agent.backbone.prompts([step.state for step in steps]), [[step.chosen.tokens] for step in steps]
    )
    texts = [str(agent.backbone.format.messages(step.state)[0].parts[1]) for step in steps]
    gaps = {}
    for form in ("adapter", "merged"):
        with tempfile.TemporaryDirectory() as folder:
            export_run(run, Path(folder), merge=form == "merged")
            source = folder if form == "merged" else agent.backbone.source.base
            model = AutoModelForImageTextToText.from_pretrained(source, dtype=torch.float32)
            model = model if form == "merged" else PeftModel.from_pretrained(model, folder)
            processor = AutoProcessor.from_pretrained(folder)
            plain = torch.cat([plain_log_probs(model, processor, *pair) for pair in zip(steps, texts, strict=True)])
            gaps[form] = float((plain - scores.log_probs[scores.mask]).abs().max())
    return gaps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/smolvlm"))
    parser.add_argument("--save", action="store_true", help="write results/pretrained.json")
    arguments = parser.parse_args()
    subprocess.run(
        [sys.executable, "-m", "coach.train", "smolvlm", "--out", arguments.out], stdout=sys.stderr, check=True
    )
    rows = [json.loads(line) for line in (arguments.out / "metrics.jsonl").read_text().splitlines()[1:]]
    names = ("iteration", "seconds", "candidates", "train/invalid_rate", "actor/advantage", "actor/grad_norm")
    iterations = [{name: round(row[name], 4) for name in names} for row in rows]
    report(
        "pretrained", {"iterations": iterations, "export_gap": export_gaps(arguments.out, len(rows))}, arguments.save
    )


if __name__ == "__main__":
    main()
