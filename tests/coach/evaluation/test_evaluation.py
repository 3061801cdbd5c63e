import json
import subprocess
import sys
from itertools import combinations
from statistics import fmean

import pytest
from helpers import LIGHT, wait_for
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from coach.api import evaluate
from coach.cli import main
from coach.collection.journal import Journal
from coach.evaluation.reporting import describe_evaluation
from coach.evaluation.tallies import EpisodeResult, pass_at, tally, unstable, wilson
from rollout import Task


def result(score, steps=4, side_effects=False):
    return EpisodeResult(score, steps, side_effects, False, steps, 0)


def test_the_figures_on_paper():
    figures = tally(
        {
            Task("a", 0): [result(1, 2), result(0), result(0), result(0, side_effects=True)],
            Task("a", 1): [result(1, 6), result(0.5), result(None), result(None)],
            Task("a", 2): [result(None)] * 4,
        }
    )
    assert (figures["success"], figures["best_case"]) == pytest.approx((2 / 12, 8 / 12))
    assert figures["interval"] == pytest.approx([wilson(2 / 12, 3)[0], wilson(8 / 12, 3)[1]])
    assert figures["pass_at"] == pytest.approx({"1": 2 / 12, "2": (1 / 2 + 1 / 2) / 3, "4": 2 / 3})
    assert (figures["episodes"], figures["faults"], figures["mean_score"]) == pytest.approx((6, 6, 2.5 / 12))
    assert (figures["mean_steps"], figures["steps_to_succeed"], figures["side_effect_rate"]) == (4, 4, 1 / 6)


def test_tasks_that_pass_at_random_are_named():
    scores = {"always": [1, 1, None], "at times": [1, 0, None, 0.5], "never": [0, 0]}
    named = unstable({Task(name, 7): list(map(result, own)) for name, own in scores.items()})
    assert named == [{"template": "at times", "seed": 7, "wins": 1, "attempts": 3}]
    report = evaluate("phone", ["eval={episodes: 3, attempts: 8, decoding: sampled}"])
    assert f"1 of {report['unstable'][0]['template']}" in "".join(describe_evaluation(report))


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.data())
def test_pass_at_k_and_the_interval_agree_with_other_ways_to_get_them(wins, data):
    k = data.draw(st.integers(1, len(wins)))
    assert pass_at(k, len(wins), sum(wins)) == pytest.approx(fmean(map(any, combinations(wins, k))))
    expected = binomtest(sum(wins), len(wins)).proportion_ci(method="wilson")
    assert wilson(fmean(wins), len(wins)) == pytest.approx(list(expected), abs=1e-9)


def test_a_line_that_a_kill_cut_short_spoils_no_other(tmp_path):
    Journal(tmp_path).add("a", [1])
    (file,) = tmp_path.iterdir()
    file.write_text(file.read_text() + '\n["b", [')
    Journal(tmp_path).add("c", "x\ny")
    assert Journal(tmp_path).read() == {"a": [1], "c": "x\ny"}


@pytest.mark.slow
def test_a_killed_evaluation_resumes_to_the_same_report(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    settings = ["eval={episodes: 6, attempts: 4, decoding: sampled}", "tasks.eval=shop.add_to_cart, chat.mute_chat"]
    settings += ["device.count=2", "device.args.step_seconds=0.01"]
    with subprocess.Popen([sys.executable, "-m", "coach.evaluate", LIGHT, *settings], stderr=subprocess.PIPE) as killed:
        wait_for(lambda: any(file.read_text().count("\n") > 2 for file in tmp_path.rglob("*.jsonl")), killed)
        killed.kill()
    assert evaluate(LIGHT, [*settings, "seed=1", "eval.episodes=1"])["resumed"] == 0
    resumed = evaluate(LIGHT, settings)
    assert 2 <= resumed["resumed"] < 24 and not list(tmp_path.rglob("*.jsonl"))
    assert main(["evaluate", LIGHT, *settings, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == resumed | {"resumed": 0}
    assert resumed["pass_at"]["4"] > resumed["pass_at"]["1"] == resumed["success"]
    assert {key: list(resumed[key]) for key in ("apps", "difficulties")} == {
        **{"apps": ["shop", "chat"], "difficulties": ["easy", "medium"]}
    }
