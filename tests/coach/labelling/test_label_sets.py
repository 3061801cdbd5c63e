"""What a label set is tied to, what it records, and what its commands may overwrite."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT
from PIL import Image

from coach.cli import main
from coach.labelling import making
from coach.labelling.contents import model_digest
from coach.labelling.settings import recorded
from prm import read_labels

STORED = ROOT / "tests" / "stored" / "v1"
ROWS = "instruction,image,action,label\nGo,1.png,back,1\nGo,1.png,home,0\n"
PRM = "def score(state, candidates, table='', token=''): return [1.0] * len(candidates)\n"
BY_PRM = "label ssma --by prm prm.name=mine.py:score prm.args.table=table.txt --out set"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    shutil.copytree(STORED / "ssma", tmp_path / "project" / "ssma")
    monkeypatch.chdir(tmp_path / "project")
    Image.new("RGB", (96, 224), "red").save("1.png")
    for name, text in {"rows.csv": ROWS, "mine.py": PRM, "table.txt": "1"}.items():
        Path(name).write_text(text)


@pytest.fixture
def refused(capsys):
    def run(command):
        capsys.readouterr()
        assert main(command.split()) == 2
        return capsys.readouterr().err

    return run


def works(command):
    return main(command.split()) == 0


def replace(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "names", [{"manifest.json": '{"version": 1, "files": []}'}, {".labelling": "", "labels.jsonl": "mine"}]
)
def test_somebody_elses_folder_is_left_as_it_was(refused, names):
    Path("other").mkdir()
    for name, text in names.items():
        Path("other", name).write_text(text)
    before = files("other")
    assert "not a label set" in refused("label rows.csv --out other") and files("other") == before


def test_lines_added_by_hand_are_not_cut_off(refused):
    assert works("label rows.csv --out set")
    Path("set/labels.jsonl").write_text(text := Path("set/labels.jsonl").read_text() * 2)
    assert "has been edited" in refused("label rows.csv --out set") and Path("set/labels.jsonl").read_text() == text


def test_mistakes_are_drawn_only_over_an_earlier_drawing(refused):
    assert works("label rows.csv --split test --out set")
    check, before = "check_prm set prm.name=mine.py:score --mistakes", Path("1.png").read_bytes()
    assert "already exists" in refused(f"{check} 1.png") and Path("1.png").read_bytes() == before
    assert works(f"{check} wrong.png") and works(f"{check} wrong.png")


@pytest.mark.parametrize(
    ("command", "change", "named"),
    [
        ("label rows.csv --out set", lambda: Image.new("RGB", (96, 224)).save("1.png"), "rows.csv"),
        ("label rows.csv --out set", lambda: replace("rows.csv", "home,0", "home,1"), "rows.csv"),
        (BY_PRM, lambda: replace("ssma/episodes/000001.jsonl", '"instruction": "', '"instruction": "Do '), "in ssma"),
        (BY_PRM, lambda: replace("mine.py", "1.0", "0.0"), "content of prm.name has changed"),
        (BY_PRM, lambda: replace("table.txt", "1", "2"), "content of prm.args.table has changed"),
    ],
)
def test_a_renamed_project_resumes_and_changed_content_is_named(tmp_path, monkeypatch, refused, command, change, named):
    assert works(command) and str(tmp_path).encode() not in b"".join(files("set").values())
    before = Path("set/labels.jsonl").read_bytes()
    monkeypatch.chdir((tmp_path / "project").rename(tmp_path / "renamed"))
    assert works(command)
    change()
    assert named in refused(command) and Path("set/labels.jsonl").read_bytes() == before


def test_changed_weights_are_named(refused):
    Path("steps.csv").write_text("instruction,image,action\nGo,1.png,back\n")
    shutil.copytree(ROOT / "rollout" / "model" / "tiny_phone", "model")
    assert model_digest("model") == model_digest("tiny-phone")
    assert works(command := "label steps.csv --using phone model.name=./model --out set")
    weights = Path("model/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert "content of model.name has changed" in refused(command)
    assert "other collection.max_tokens" in refused(f"{command} collection.max_tokens=20")


def test_an_accepted_change_is_recorded(capsys):
    assert works(BY_PRM)
    replace("mine.py", "1.0", "0.0")
    assert works(f"{BY_PRM} --accept-changes") and "changed after 4 episodes: prm.name" in capsys.readouterr().out
    assert works(BY_PRM)


def test_correcting_the_prm_that_stopped_it_resumes(monkeypatch):
    monkeypatch.setattr(making, "AT_ONCE", 1)
    fails_later = "1 / (not any(file.stat().st_size for file in Path('set').glob('*.jsonl')))"
    Path("mine.py").write_text("from pathlib import Path\n" + PRM.replace("1.0", fails_later))
    assert main(BY_PRM.split()) == 1 and len(list(read_labels("set"))) == 1
    Path("mine.py").write_text(PRM)
    assert works(BY_PRM) and len(list(read_labels("set"))) == 4


def test_a_set_of_the_first_release_resumes_elsewhere_and_loses_its_paths(refused):
    shutil.copytree(STORED / "labels", "set")
    lines = Path("set/labels.jsonl").read_bytes()
    assert "other --by" in refused("label ssma --by outcome --out set")
    shutil.copytree("ssma", "other")
    Path("other/episodes/000001.jsonl").unlink()
    assert "than those now in other" in refused("label other --by solver --out set")
    assert works("label ssma --by solver --out set") and Path("set/labels.jsonl").read_bytes() == lines
    assert "/runs" not in Path("set/manifest.json").read_text()


def test_a_manifest_holds_no_arguments_and_no_folders():
    args = {"token": "hunter2", "note": "hunter2", "base_url": "http://inside", "file": "/home/ann/a.txt"}
    kept = recorded({"prm.parts": [{"name": "/home/ann/mine.py:score", "args": args}]})
    assert list(kept) == ["prm.parts.0.name", "prm.parts.0.args.note", "prm.parts.0.args.file"]
    assert "hunter2" not in json.dumps(kept) and "ann" not in json.dumps(kept)


def test_a_score_outside_0_to_1_becomes_no_label(refused):
    replace("ssma/episodes/000001.jsonl", '"score": 0.0', '"score": 3.0')
    assert "3" in refused("label ssma --by outcome --out set")


@pytest.mark.parametrize("words", ["--using phone", "seed=1", "--candidates 8", "--only table.txt"])
def test_what_a_file_of_labels_has_no_use_for_is_refused(refused, words):
    assert "has no effect" in refused(f"label rows.csv {words} --out set") and not Path("set").exists()
