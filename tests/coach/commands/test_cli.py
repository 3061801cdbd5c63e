import json
import re
from contextlib import chdir

import pytest
from filelock import FileLock
from helpers import QUICK, ROOT, read_metrics

from coach.cli import main


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        "class Short:\n    def score(self, state, candidates):\n        return [1]\n\nclass Empty:\n    pass\n"
    )
    (tmp_path / "broken.py").write_text("import no_such_package\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train phon", 'no recipe file phon.* Did you mean "phone"'),
        ("train phone actor.rl=1", r'override "actor.rl=1": unknown key'),
        ("train phone prm.name=lerned", 'prm.name: .* Did you mean "learned"'),
        ("train phone prm.name=absent.py:A", "prm.name: there is no file .*absent.py"),
        ("train phone prm.name=broken.py:A", r"prm.name: cannot import .*no_such_package.*broken.py:1"),
        ("train phone prm.name=mine.py:Shrot", 'Did you mean "Short"'),
        ("train phone prm.name=mine.py:Short", "Short.score gave 1 rewards; return 4"),
        ("train phone prm.name=mine.py:Empty", "Add score"),
        ("train phone prm.name=mine.py:Short prm.args.k=1", "prm.args: .*'k'.* takes: no arguments"),
        ("train phone device.name=mine.py:Empty", "device.name: .* is not a device"),
        ("train phone device.args.popups=2", "device.args.popups is 2. It should be less than or equal to 1"),
        ("train phone tasks.train=shop.bye", 'tasks.train: .* Did you mean "shop.buy"'),
        ("train phone model.name=./absent", "model.name: there is no folder"),
        ("train phone model.name=.", "model.name: cannot load"),
        ("train phone model.name=untrained-smolvlm", '"learned" needs a PRM.*prm.name=none'),
        ("train phone --out .", "holds files that are not a run"),
        ("train phone --out mine.py/run", "is not a folder"),
        ("train phone --dry-run format.name=x tasks.train=y prm.name=z", "format.name.*\n.*tasks.train.*\n.*prm.name"),
        ("train phone device.addresses=127.0.0.1:7100", "is no URL.*http://127.0.0.1:7100"),
        ("train phone device.addresses=ftp://host", "is no worker's address"),
        ("train phone device.addresses=http://localhost:1,http://127.0.0.1:1/", "is listed twice"),
        ("train phone device.addresses=http://me:secret@host", "holds a password"),
        ("train phone device.addresses=http://127.0.0.1:1 device.args.width=64", "workers ignore device.args"),
        ("train adb device.count=2", "2 devices need 2 addresses"),
        ("train warm-start-policy collection.mode=async", "sft runs only in lockstep"),
        ("train phone format.name=ui-tars format.args.prompt=Hello", "Put {instruction}"),
        ("evaluate .", "is not a run"),
        ("evaluate runs/absent", "runs/absent: there is no run of that name"),
        ("evaluate miniwob", "has to be trained first"),
        ("export absent out", "absent: there is no such folder"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(tmp_path, capsys, arguments, message):
    assert main(arguments.split()) == 2
    assert re.search(message, capsys.readouterr().err)
    assert {path.name for path in tmp_path.iterdir()} <= {"mine.py", "broken.py", "__pycache__"}


def test_a_dry_run_prints_the_recipe_and_trains_nothing(tmp_path, capsys):
    assert main(["train", "phone", "--dry-run", "seed=7"]) == 0
    assert "seed: 7" in capsys.readouterr().out and not (tmp_path / "runs").exists()


def test_train_evaluate_export(tmp_path, capsys):
    assert main(["train", "phone", *QUICK]) == 0
    assert re.search(r"train success \d+%, device steps \d+", capsys.readouterr().err)
    assert main(["evaluate", "runs/phone", "eval.episodes=3", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["episodes"] == 3 and report["checkpoint"].endswith("000002") and report["max_steps"]
    assert main(["evaluate", "runs/phone/checkpoints/000012"]) == 2
    assert "The run has kept: 000001, 000002." in capsys.readouterr().err
    with chdir("runs/phone/checkpoints"):
        assert main(["evaluate", "000012"]) == 2
        assert "The run has kept: 000001, 000002." in capsys.readouterr().err
        assert main(["train", "phone", "--dry-run"]) == 0
    assert main(["export", "runs/phone", "merged", "--merge"]) == 0
    assert main(["evaluate", "phone", "model.name=merged", "eval.episodes=2"]) == 0
    with FileLock("runs/phone/.lock"):
        assert main(["train", "phone", *QUICK]) == 2
    assert "another trainer" in capsys.readouterr().err


def test_an_untrained_model_evaluates(capsys):
    assert main(["evaluate", "phone", "model.name=untrained-qwen2.5-vl", "eval.episodes=2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["success"] == 0


@pytest.mark.slow
def test_a_recipe_can_train_its_own_starting_model(tmp_path):
    (tmp_path / "first.yaml").write_text(
        "extends: warm-start-policy\ncollection.episodes: 2\nbudget.iterations: 1\neval.episodes: 0"
    )
    assert main(["train", "phone", *QUICK, "model.name=first.yaml", "prm.name=none", "tasks.max_steps=2"]) == 0
    trained, untrained = (
        (tmp_path / "runs/phone" / folder / "model.safetensors").read_bytes() for folder in ("model", "start/model")
    )
    assert trained != untrained


@pytest.mark.slow
def test_the_example_device_trains(tmp_path):
    device = ROOT / "examples" / "custom_device.py"
    quick = [override for override in QUICK if not override.startswith("tasks")]
    assert main(["train", "phone", *quick, f"device.name={device}:RedSquare", "tasks=null", "prm.name=none"]) == 0
    row = read_metrics(tmp_path / "runs" / "phone")[-1]
    assert (row["train/episodes"], row["train/faults"]) == (4, 0) and "actor/loss" in row
