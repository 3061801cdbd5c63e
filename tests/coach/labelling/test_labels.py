import json
import shutil
from itertools import product

import numpy as np
import pytest
import torch
from helpers import ROOT, read_metrics, train
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from stand_ins.androidcontrol import write_forms
from stand_ins.chat import evidence, failure, verdict

from coach.cli import main
from coach.labelling.sources import BySolver
from coach.recipe.loading import load_recipe
from coach.storage.runs import Run
from coach.training.launch import train_run
from prm import read_labels
from prm.labels import LabelSet, all_labels
from prm.learned import balancing_weights, fit_calibration
from prm.quality import agreement, auroc, ranking
from rollout import InputError, Task
from rollout.data import matches, read_demonstrations
from rollout.devices.phone import Phone

EXAMPLES = ROOT / "examples"


def label(source, out, *arguments):
    return main(["label", str(source), *map(str, arguments), "--out", str(out)])


def check(capsys, labels, *arguments):
    capsys.readouterr()
    assert main(["check_prm", str(labels), *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def train_prm(labels, out, *overrides, stop=lambda: False):
    return train_run(load_recipe("phone-prm", [f"algorithm.data={labels}", *overrides]), out, stop)


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    run = tmp_path_factory.mktemp("collected") / "run"
    train(run, "budget.iterations=1", "collection.episodes=40", "device.count=40", recipe="phone-collect")
    return run


@pytest.fixture(scope="module")
def labels(collected):
    assert label(collected, collected.with_name("labels"), "--by", "solver") == 0
    return collected.with_name("labels")


def test_solver_labels_are_the_phones_own_verdicts_and_tasks_stay_in_one_split(labels):
    episodes, phone = list(read_labels(labels)), Phone()
    for episode in episodes[:5]:
        phone.reset(Task(episode.template, int(episode.task.partition(":")[2])))
        for step in episode.steps:
            assert [x.value for x in step.labels] == [phone.approves(x.candidate.action) for x in step.labels]
            phone.step(step.chosen.action)
    assert {(x.value, x.source) for x in all_labels(episodes)} == {(0, "solver"), (1, "solver")}
    assert {e.split for e in episodes} == {"train", "validation", "test"}
    assert len({(e.task, e.split) for e in episodes}) == len({e.task for e in episodes}) == 40


def test_outcome_labels_give_each_executed_action_its_episodes_score(collected, tmp_path):
    assert label(collected, tmp_path, "--by", "outcome", "--split-by", "template") == 0
    for stored, labelled in zip(Run(collected).episodes.read(1), read_labels(tmp_path), strict=True):
        expected = [(step.chosen.action, stored.outcome.score) for step in stored.steps if step.chosen.action]
        assert [(x.candidate.action, x.value) for x in all_labels([labelled])] == expected
    assert len({(e.template, e.split) for e in read_labels(tmp_path)}) == 2


def test_labelling_goes_on_after_a_kill(collected, labels, tmp_path, monkeypatch, capsys):
    calls, real = [], BySolver.label

    def dies_once(source, episodes):
        calls.append(len(episodes))
        if len(calls) == 3:
            with (tmp_path / "labels.jsonl").open("a") as file:
                file.write('{"half": ')
            raise KeyboardInterrupt
        return real(source, episodes)

    monkeypatch.setattr(BySolver, "label", dies_once)
    assert label(collected, tmp_path, "--by", "solver") == 130 and len(list(read_labels(tmp_path))) == 16
    with pytest.raises(InputError, match="is not whole"):
        train_prm(tmp_path, tmp_path / "run")
    assert label(collected, tmp_path, "--by", "solver") == 0 and sum(calls) == 48
    assert (tmp_path / "labels.jsonl").read_bytes() == (labels / "labels.jsonl").read_bytes()
    assert label(collected, tmp_path, "--by", "outcome") == 2 and "made with other --by" in capsys.readouterr().err


def test_a_judges_labels_say_so_and_its_failures_are_left_out(chat, tmp_path, capsys):
    train(tmp_path / "run", "budget.iterations=1", "tasks.max_steps=3", recipe="phone-collect")
    judge = ("--by", "prm", "prm.name=llm", f"prm.args={{base_url: '{chat.url}', model: small, retries: 0}}")
    chat.answer = lambda request: failure(500) if evidence(request)["actions_taken"] else verdict("success")
    assert label(tmp_path / "run", tmp_path / "labels", *judge) == 1 and "the PRM failed" in capsys.readouterr().err
    assert label(tmp_path / "run", tmp_path / "labels", *judge, "prm.max_unscored=1") == 0
    episodes = list(read_labels(tmp_path / "labels"))
    assert {(x.value, x.source) for x in all_labels(episodes)} == {(1, "model-labelled:llm (small)")}
    assert all(len(e.steps) == 3 and not e.steps[1].labels for e in episodes) and "left out" in capsys.readouterr().out


def test_no_label_is_lost_to_the_spending_cap(chat, tmp_path, capsys):
    train(tmp_path / "run", "budget.iterations=1", "tasks.max_steps=3", recipe="phone-collect")
    judge = ("--by", "prm", "prm.name=llm", f"prm.args={{base_url: '{chat.url}', model: small, concurrency: 1}}")
    command = (tmp_path / "run", tmp_path / "labels", *judge, "prm.max_unscored=1")
    assert label(*command, "budget.judge_tokens=900") == 1 and "judge_tokens=900" in capsys.readouterr().err
    assert label(*command) == 0 and "left out" not in capsys.readouterr().out


def test_a_prm_no_better_than_guessing_is_warned_of(labels, tmp_path, monkeypatch):
    monkeypatch.setattr("rollout.model.scorer.Scorer.score", lambda _, gs: [torch.zeros(len(g.candidates)) for g in gs])
    summary = train_prm(labels, tmp_path, "budget.iterations=1", "algorithm.episodes=2")
    assert "hardly better than guessing (AUROC 0.50)" in summary["warnings"][0]


def test_samples_on_demonstrations_are_good_if_they_match(tmp_path):
    shard = write_forms(tmp_path)["tfrecord"]
    (tmp_path / "only.txt").write_text("".join(f"episode_8_screenshot_{n}\n" for n in (0, 1, 4)))
    options = ("--using", "phone", "collection.temperature=1.5", "--candidates", 256, "--only", tmp_path / "only.txt")
    assert label(shard, tmp_path / "labels", *options) == 0
    (episode,), (_, shown) = read_labels(tmp_path / "labels"), read_demonstrations(shard)
    assert [bool(step.labels) for step in episode.steps] == [False, True, False, False, True]  # it cannot open an app
    for step, truth in zip(episode.steps, shown.steps, strict=True):
        assert all(x.value == matches(x.candidate.action, truth.action, (100, 200)) for x in step.labels)
    assert {x.value for x in all_labels([episode])} == {0, 1}


@pytest.mark.slow
def test_the_whole_way_on_the_phone(labels, tmp_path, capsys):
    settings = ("budget.iterations=2", "critic.epochs=4", "critic.lr_warmup=0", "eval.every=1")
    summary = train_prm(labels, tmp_path / "prm", *settings)
    rows = read_metrics(tmp_path / "prm")
    assert rows[2]["prm/loss"] < rows[1]["prm/loss"] and rows[2]["critic/loss"] < rows[1]["critic/loss"]

    report = check(capsys, labels, "--using", tmp_path / "prm", "--split", "validation")
    assert report["brier"] == pytest.approx(summary["validation"]["brier"], abs=1e-4)  # calibration was saved
    assert sum(row["labels"] * (row["reward"] - row["good"]) for row in report["calibration"]) == pytest.approx(
        0, abs=1.5
    )
    report = check(capsys, labels, "--using", tmp_path / "prm", "--split", "train", "--mistakes", tmp_path / "m.png")
    wrong = round(report["labels"] * (1 - report["accuracy"]))
    assert report["auroc"] > 0.7
    assert not wrong or Image.open(tmp_path / "m.png").width == 324 * min(wrong, 4)  # a tile each, four to a row

    train(tmp_path / "rl", "budget.iterations=1", f"model.name={tmp_path / 'prm'}")
    assert read_metrics(tmp_path / "rl")[-1]["prm/sent"] > 0
    trained, used = (check(capsys, labels, "--using", tmp_path / name)["brier"] for name in ("prm", "rl"))
    assert used == pytest.approx(trained, abs=1e-4) != check(capsys, labels, "--using", "phone")["brier"]


@pytest.mark.parametrize(
    "model", [(), ("model.name=untrained-smolvlm", "format.name=qwen3-vl", "algorithm.critic=false")]
)
def test_a_resumed_prm_matches_an_unbroken_one(labels, tmp_path, model):
    settings, stops = ("budget.iterations=2", "algorithm.episodes=2", *model), iter([False, True])
    train_prm(labels, tmp_path / "whole", *settings)
    assert not train_prm(labels, tmp_path / "parts", *settings, stop=lambda: next(stops))["finished"]
    train_prm(labels, tmp_path / "parts", *settings)
    whole, parts = (Run(tmp_path / name).latest() / "prm.safetensors" for name in ("whole", "parts"))
    assert whole.read_bytes() == parts.read_bytes()


def test_the_learned_example_beats_chance_and_trains(labels, tmp_path, capsys):
    prm = (f"prm.name={EXAMPLES}/learned_prm.py:WordPairs", f"prm.args.labels={labels}")
    assert check(capsys, labels, *prm)["auroc"] > 0.7
    train(tmp_path, "budget.iterations=1", *prm)
    assert 0 < read_metrics(tmp_path)[-1]["prm/mean"] < 1


def test_what_the_prm_fails_on_never_raises_its_accuracy(labels, tmp_path, capsys):
    (tmp_path / "p.py").write_text("def score(state, c): return [1 / (len(state.history) != 1)] * len(c)")
    report = check(capsys, labels, f"prm.name={tmp_path}/p.py:score")
    assert report["unscored"] == sum(len(episode.steps[1].labels) for episode in read_labels(labels, "test"))
    assert report["auroc"] == 0.5 and "ZeroDiv" in report["unscored_cause"]
    right, total = report["good"] * report["labels"], report["labels"] + report["unscored"]
    assert report["accuracy"] == pytest.approx(right / total)
    assert report["best_case"] == pytest.approx((right + report["unscored"]) / total)
    assert main(["check_prm", str(labels), f"prm.name={tmp_path}/p.py:score"]) == 0
    assert "AUROC         0.500" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("label RUN --out NEW", "--by: say what labels"),
        ("label RUN --by prm --out NEW", "no PRM is named"),
        ("label RUN --by solver --out RUN", "holds files that are not a label set"),
        ("label NEW --out NEW", "no such run or file"),
        ("label RUN RUN --by outcome --out NEW", "is named twice"),
        ("label RUN --by outcome --candidates 8 --out NEW", "--candidates: has no effect"),
        ("label RUN seed=1 --by solver --out NEW", "seed: has no effect"),
        ("label RUN --by solver --split test --split-by task --out NEW", "--split-by: has no effect"),
        ("check_prm LABELS --using phone sglang.addresses=http://127.0.0.1:9", "sglang.addresses: has no effect"),
        ("check_prm LABELS --using phone eval.episodes=3 prm.timeout=1", "eval.episodes, prm.timeout: has no effect"),
        ("check_prm RUN", "is not a label set"),
        ("check_prm LABELS", "no PRM is named"),
        ("train phone-prm --out NEW", "names no labels"),
        ("train phone-prm algorithm.data=nowhere --out NEW", "does not exist"),
        ("train demo prm.labels=nowhere --out NEW", "does not exist"),
    ],
)
def test_mistakes_on_the_command_line_are_explained(collected, labels, tmp_path, capsys, command, message):
    places = {"RUN": collected, "LABELS": labels, "NEW": tmp_path / "new"}
    assert main([str(places.get(word, word)) for word in command.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("manifest.json", lambda text: text.replace('"version": 2', '"version": 3'), "format version 3"),
        ("labels.jsonl", lambda text: text.replace('"screen": "', '"screen": "../', 1), r"jsonl:1: is damaged"),
        ("labels.jsonl", lambda text: text.replace('"label": 1.0', '"label": 3.0'), "3.0 is not from 0 to 1"),
        ("labels.jsonl", lambda text: text.partition("\n")[2], "has 39 of its 40 lines"),
    ],
)
def test_a_damaged_or_newer_label_set_is_refused(labels, tmp_path, name, change, message):
    shutil.copytree(labels, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text(change((tmp_path / name).read_text()))
    with pytest.raises(InputError, match=message):
        list(LabelSet(tmp_path).scan())


@given(st.lists(st.tuples(st.sampled_from([0, 0.2, 0.5, 1]), st.booleans()), min_size=1, max_size=30))
def test_auroc_is_the_share_of_pairs_in_order(rows):
    rewards, good = map(np.array, zip(*rows, strict=True))
    pairs = [(a > b) + (a == b) / 2 for a, b in product(rewards[good], rewards[~good])]
    assert auroc(rewards, good) == (pytest.approx(np.mean(pairs)) if pairs else None)


def test_figures_that_a_reader_can_redo():
    rewards, good = np.array([0.9, 0.9, 0.1, 0.6, 0.9]), np.array([True, False, True, False, True])
    report = agreement(rewards, good)
    assert report["accuracy"] == 0.4 and report["balanced_accuracy"] == pytest.approx(1 / 3)
    assert report["calibration_error"] == pytest.approx((0.7 + 0.9 + 0.6) / 5)
    within = ranking(rewards, good, np.array([1, 1, 2, 2, 3]))
    assert within == {"screens": 2, "auroc": 0.25, "top_is_good": 0.25, "random_is_good": 0.5}


def test_balancing_and_calibration():
    assert balancing_weights(torch.tensor([1.0, 0, 0, 0]), 0.25).tolist() == pytest.approx([2, 2 / 3, 2 / 3, 2 / 3])
    generator = torch.Generator().manual_seed(0)
    logits = 4 * torch.randn(20_000, generator=generator)
    labels = torch.bernoulli((0.5 * logits - 1).sigmoid(), generator=generator)
    assert fit_calibration(logits, labels) == pytest.approx((0.5, -1), abs=0.06)
    assert 0 < fit_calibration(torch.tensor([-3.0, 3]), torch.tensor([0.0, 1]))[0] < 1
