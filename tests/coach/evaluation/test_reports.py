"""A report counts its faults, obeys its settings and can be repeated."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import LIGHT, QUICK
from PIL import Image

from coach import api
from coach.evaluation.reporting import describe_summary
from rollout import DeviceFault, InputError, Observation, Outcome, Template
from rollout.actions import Wait
from rollout.plugins import find_plugin

pytestmark = pytest.mark.usefixtures("in_tmp_path")
TINY = [*QUICK, "budget.iterations=1", "collection.episodes=2", "algorithm.rounds=1", "tasks.max_steps=2"]


class Lamp:
    """Of four tasks, two are solved and two fault, each in the way that `fault` names."""

    def __init__(self, fault):
        self.fault, self.resets = fault, {}

    def templates(self):
        return [Template(name, 2) for name in "abcd"]

    def reset(self, task):
        self.name, self.touched = task.template, False
        self.resets[task] = self.tries = self.resets.get(task, 0) + 1
        return self.step(Wait())

    def step(self, action):
        self.touched |= not isinstance(action, Wait)
        return Observation("Put milk in the cart", Image.new("RGB", (96, 224), "white"))

    def judge(self):
        if self.name in "ab" or self.fault == "flaky":
            return Outcome(float(self.name in "ab" or self.tries % 2))
        if self.fault == "task" or (self.fault == "policy" and self.touched):
            raise DeviceFault("it broke")
        return Outcome(3.0 if self.touched else 0.0)

    def close(self):
        pass


def lamp(fault):
    device = {"device.name": Lamp, "device.args.fault": fault, "device.count": 1, "tasks": None, "prm.name": "none"}
    sizes = {"collection.episodes": 4, "eval.episodes": 4, "eval.tests": "none", "budget.iterations": 1}
    return device | sizes | {"algorithm": {"name": "ppo"}, "device.quarantine_seconds": 0.01}


@pytest.mark.parametrize(("fault", "judged", "controls"), [("policy", 4, 2), ("task", 2, 6), ("score", 2, 0)])
def test_faults_meet_no_target_and_only_the_policys_own_become_failures(fault, judged, controls):
    summary = api.train(LIGHT, lamp(fault) | {"budget.success": 0.8}, out="run")
    start, row = api.read_metrics("run")
    assert (start["eval/success"], start["eval/best_case"], start["eval/faults"]) == (0.5, 1, 2)
    assert (row["train/success"], row["train/episodes"]) == (0.5, judged)
    episodes = list(api.read_episodes("run"))
    assert sorted(each.outcome.score for each in episodes if each.outcome) == [0] * (judged - 2) + [1, 1]
    assert summary["device_resets"] == len(episodes) + controls
    assert (summary["device_steps"] > sum(each.device_steps for each in episodes)) == bool(controls)


def test_greedy_repeats_name_the_flaky_tasks_and_the_report_has_every_setting():
    report = api.evaluate(LIGHT, lamp("flaky") | {"eval.attempts": 4, "seed": 48271})
    assert report["decoding"] == "greedy" and {each["template"] for each in report["unstable"]} == {"c", "d"}
    assert (report["seed"], report["format"]["args"]) == (48271, {"history": 3})
    assert report["settings"]["device.args.fault"] == "flaky" and "device.name" in report["inputs"]


def test_tests_that_are_asked_for_later_are_run_and_every_evaluation_is_stored():
    settings = [*TINY, "eval.episodes=2"]
    whole = api.train(LIGHT, settings, out="whole")
    assert api.train(LIGHT, [*settings, "eval.tests=none"], out="run")["end"] is None
    assert api.train(LIGHT, [*settings, "eval.tests=end"], out="run")["end"] == whole["end"]
    summary = api.train(LIGHT, settings, out="run")
    assert summary["start"] == whole["start"]
    assert "are also in tasks.train" in "".join(describe_summary(summary, Path("run")))

    reports = [api.evaluate("run") for _ in range(2)]
    stored = sorted(Path("run/evaluations").iterdir())
    assert len(stored) == 5 and all(len(list(api.read_episodes(folder))) == 2 for folder in stored)
    assert json.loads(Path(reports[0]["stored"], "report.json").read_text())["success"] == reports[0]["success"]

    swapped = api.evaluate("run", ["tasks.train=[shop.buy]", "tasks.eval=[shop.buy, chat.mute_chat]"])
    assert swapped["overlap"]["templates"] == ["chat.mute_chat"]

    for key in ("sglang.addresses=[localhost:1]", "actor.lr=0.5", "budget.iterations=7"):
        with pytest.raises(InputError, match=key.partition("=")[0]):
            api.evaluate("run", [key])


@pytest.mark.parametrize("key", ["data.episodes=5", "data.test_share=0.5", "eval.attempts=2"])
def test_a_setting_that_training_on_files_would_pass_over_is_refused(key):
    with pytest.raises(InputError, match=key.partition("=")[0]):
        api.train(LIGHT, ["algorithm.name=offline-sft", "data={train: a.csv, test: b.csv}", key], out="run")


def test_devices_that_start_side_by_side_all_get_a_plug_in_that_is_slow_to_import():
    Path("slow.py").write_text("import time\ntime.sleep(0.2)\nclass Mine: ...\n")
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(lambda _: find_plugin("device.name", "slow.py:Mine", {}), range(4)))) == 1
