"""The default critic and PRM, from a reply's sketch to a run that resumes."""

import math
from dataclasses import replace

import pytest
import torch
from helpers import phone_state, read_metrics, train
from safetensors.torch import load_file
from torch.nn.functional import normalize

from coach import api
from coach.agent import probes as module
from coach.agent.probes import UNTRIED, Evidence, Probes
from coach.cli import main
from coach.storage.checkpoints import PROBES_FILE
from coach.storage.runs import Run
from rollout import Back, Candidate, Home
from rollout.model.sketching import WIDTH
from rollout.types import Group

ONLINE = ("prm.name=online", "tasks.train=shop.buy,travel.book_flight", "collection.episodes=6")
SKETCHES = normalize(torch.randn(2, WIDTH, generator=torch.Generator().manual_seed(0)))


def evidence(choices, outcomes):
    """One screen with two actions, and episodes of one step."""
    outcomes, screens = torch.tensor(outcomes, dtype=torch.float32), SKETCHES.mean(dim=0).expand(len(choices), -1)
    return Evidence(SKETCHES[choices], screens, outcomes, outcomes, torch.arange(len(choices)))


@pytest.mark.parametrize(("outcomes", "trusted"), [([1, 0, 1, 0], True), ([1, 1, 0, 0], False)])
def test_trust_comes_only_if_the_choice_decides_the_outcome(outcomes, trusted):
    probes = Probes(None, is_prm=True)
    metrics, expected = probes.learn(evidence([0, 1] * 10, outcomes * 5))
    for name in ("critic/trust", "prm/online_trust"):
        assert metrics[name] > 0.9 if trusted else metrics[name] == 0
    assert expected[:2].tolist() == pytest.approx([0.45, -0.45] if trusted else [0, 0], abs=0.06)


def test_the_oldest_steps_are_forgotten(monkeypatch):
    monkeypatch.setattr(module, "REMEMBERED_STEPS", 8)
    probes = Probes(None, is_prm=True)
    for outcomes in ([1, 0], [0, 1]):
        probes.learn(evidence([0, 1] * 4, outcomes * 4))
    worse, better = SKETCHES @ probes.fit.q
    assert probes.episodes == 8 and better > 0.3 and worse < -0.3


def test_equal_actions_get_equal_values_whatever_the_thought(make_agent):
    probes = make_agent("prm.name=online").probes
    replies = [Candidate(str(n), action, (20 + n, 30, 2)) for n, action in enumerate([Back(), Home(), Back()])]
    groups = [Group(phone_state(seed=seed), tuple(replies)) for seed in range(3)]
    probes.reader.use_scale(probes.reader.measure_scale(groups))
    assert probes.score_batch(groups[:1]) == [[UNTRIED] * 3]
    probes.fit = replace(probes.fit, q=SKETCHES[0])
    for sketches, (first, other, same) in zip(probes.reader.sketches(groups), probes.q(groups), strict=True):
        assert first == same != other and not sketches[0].equal(sketches[2])


def stored(run, name=PROBES_FILE):
    return load_file(Run(run).latest() / name)


@pytest.mark.slow
def test_a_run_learns_its_prm_and_resumes_exactly(tmp_path):
    train(tmp_path / "whole", *ONLINE, "budget.iterations=3")
    for iterations in (1, 3):
        train(tmp_path / "resumed", *ONLINE, f"budget.iterations={iterations}")
    for name in (PROBES_FILE, "actor.safetensors"):
        both = (stored(tmp_path / run, name) for run in ("whole", "resumed"))
        torch.testing.assert_close(*both, rtol=0, atol=0, equal_nan=True)
    rows = read_metrics(tmp_path / "resumed")
    assert rows[-1]["critic/trust"] + rows[-1]["prm/online_trust"] > 0 < rows[-1]["candidates/fresh"]
    assert not any("method/changed" in row for row in rows)
    assert api.evaluate(tmp_path / "whole", ["eval.best_of=2", "eval.episodes=2"])["episodes"] == 2


@pytest.mark.slow
def test_labels_give_the_prm_a_head_start(tmp_path):
    train(tmp_path / "collect", *ONLINE, "algorithm.name=collect", "prm.name=none")
    assert main(["label", str(tmp_path / "collect"), "--by", "solver", "--out", str(tmp_path / "labels")]) == 0
    for name, more in (("cold", []), ("helped", [f"prm.labels={tmp_path}/labels"])):
        train(tmp_path / name, *ONLINE, *more, "tasks.max_steps=2", "budget.iterations=1")
    cold, helped = (read_metrics(tmp_path / name)[-1]["prm/online_trust"] for name in ("cold", "helped"))
    assert cold == 0 and helped > 0.5
    assert math.isnan(stored(tmp_path / "helped")["evidence.returns"][0])  # a label is no return


def test_a_baseline_can_have_the_same_prm_and_reuse_old_episodes(tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr("coach.algorithms.base.update_actor", lambda *given: sizes.append(len(given[2])) or {})
    train(tmp_path, *ONLINE, "algorithm={name: grpo, group: 2, reuse: 1}", "tasks.max_steps=2")
    assert sizes == [12, 24] and "prm/online_trust" in read_metrics(tmp_path)[-1]
    assert stored(tmp_path)["evidence.returns"].isnan().tolist() == [True] * 24
