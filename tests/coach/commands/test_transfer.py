import json

import pytest
from helpers import benchmark, train

from coach.cli import main
from coach.commands.transfer import transferred_gain


def results(*successes):
    return [{"success": success, "episodes": 400} for success in successes]


def test_the_share_is_the_other_devices_gain_over_the_own():
    share = transferred_gain(results(0.4, 0.9), results(0.2, 0.4))["carried_over"]
    # The two gains have standard errors of 0.029 and 0.032, which gives the share one of 0.067.
    assert share["value"] == pytest.approx(0.4) and share["interval"] == pytest.approx([0.27, 0.53], abs=0.015)
    assert transferred_gain(results(0.4, 0.42), results(0.2, 0.4))["carried_over"] is None


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("run"), "actor.lr=3e-2", "budget.iterations=1")  # enough to break it
    return folder


@pytest.mark.slow
def test_the_start_and_the_checkpoint_are_both_tested(run, tmp_path, capsys):
    (other := tmp_path / "other.yaml").write_text("device: {args: {popups: 0.5}}\ntasks: {train: chat.mute_chat}")
    assert main(["transfer", str(run), "--to", str(other), "eval.episodes=12", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    own, away = report["tests"]["own"], report["tests"]["other"]
    assert own["before"]["success"] > own["after"]["success"] and report["carried_over"] is None
    assert (own["after"]["device"]["args"], away["after"]["device"]["args"]) == ({}, {"popups": 0.5})
    assert list(away["after"]["templates"]) == ["chat.mute_chat"] and not report["same_templates"]
    assert main(["transfer", str(run), "device.args.popups=0.1", "eval.episodes=2"]) == 0
    assert "phone (other)" in capsys.readouterr().out
    assert main(["transfer", str(run), "eval.episodes=2"]) == 2
    assert "is the run's own" in capsys.readouterr().err


def test_it_runs_through_adb_at_another_size(run, adb):
    report = benchmark("transfer", run, "--episodes", 4)
    assert report["same_templates"] and report["tests"]["other"]["before"]["episodes"] == 4
