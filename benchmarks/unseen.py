"""What SSMA, GRPO and cloning add to SmolLM2 on the phone's unseen instances, templates and apps.

It trains the start, runs the study `generalisation` and tests the start. Each of those resumes.
An arm takes hours, so `--arms` can measure some, and report the others as they were last saved.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from evaluating import evaluate_once
from report import RESULTS, provenance, report, run_coach

from rollout.devices.phone import Phone

START, STUDY = Path("runs/phone-unseen-start"), Path("runs/generalisation")
ARMS, SAVED = ("ssma", "grpo", "cloning"), RESULTS / "unseen.json"
REGIMES = {"instance": "train", "template": "held_out_template", "app": "held_out_app"}  # and their templates' splits


def test_start(decoding: str) -> dict[str, Any]:
    return evaluate_once(START, {"eval.episodes": 1, "eval.decoding": decoding}, f"test-{decoding}")


def describe(regime: str, start: dict[str, Any], ends: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """In percent. The interval draws templates and seeds anew, since a template's instances fail together."""
    names = [
        t.name for t in Phone(named=True).templates() if t.split == REGIMES[regime] and t.name in start["templates"]
    ]
    before, *after = ([100 * own["templates"][name]["success"] for name in names] for own in (start, *ends.values()))
    gains, rng = np.array(after) - before, np.random.default_rng(0)  # [seeds, templates]
    draws = [rng.choice(rng.choice(gains, len(gains)), len(names), axis=1).mean() for _ in range(10_000)]
    return {
        "start": round(fmean(before), 1),
        "end": {seed: round(fmean(own), 1) for seed, own in zip(ends, after, strict=True)},
        "gain_points": round(gains.mean(), 1),
        "interval": np.percentile(draws, [2.5, 97.5]).round(1).tolist(),
        "templates": len(names),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--save", action="store_true", help="write results/unseen.json")
    arguments = parser.parse_args()
    run_coach("train", "phone-unseen-start", "--out", START)
    run_coach("study", "generalisation", "--arms", ",".join(arguments.arms), "--out", STUDY)
    starts = [test_start(decoding) for decoding in ("greedy", "sampled")]  # so that mere sharpening shows no gain
    best = {regime: max(starts, key=lambda start: start["regimes"][regime]["success"]) for regime in REGIMES}
    arms = json.loads(SAVED.read_text())["arms"] if SAVED.exists() else {}
    for arm in arguments.arms:
        runs = {path.parent.name: json.loads(path.read_text()) for path in sorted(STUDY.glob(f"{arm}/*/summary.json"))}
        ends = {seed: summary["end"] for seed, summary in runs.items()}
        arms[arm] = {regime: describe(regime, best[regime], ends) for regime in REGIMES}
        arms[arm] |= {key: [round(summary[key]) for summary in runs.values()] for key in ("device_steps", "seconds")}
        arms[arm] |= provenance()
    gains = {f"{regime}_gain_points": arms["ssma"][regime]["gain_points"] for regime in REGIMES}
    report("unseen", gains | {"arms": arms}, arguments.save)


if __name__ == "__main__":
    main()
