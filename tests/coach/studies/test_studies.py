import itertools
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from filelock import FileLock, Timeout
from helpers import QUICK, wait_for
from hypothesis import given, settings
from hypothesis import strategies as st

from coach.cli import main
from coach.config.addresses import identity
from coach.distributed.processes import usable_cores
from coach.recipe.loading import SHIPPED
from coach.storage.comparisons import read_options
from coach.studies import progress, runner, studyfile, values
from coach.studies.forecast import Track, seconds_left
from coach.studies.plan import plan_study, remarks
from coach.studies.resources import DEFAULT_DEVICE, Need, Resources, allot
from coach.studies.trials import Position
from rollout.errors import InputError

STUDY = """\
recipe: phone
overrides: {actor.lr: 1e-5, budget: {iterations: 2}}
seeds: [1, 2]
resources: {cores: 1}
compare: {target: 0.8}
arms:
  ssma: {}
  sssa:
    overrides: {algorithm.candidates: 1}
"""
A, B = "http://127.0.0.1:7100", "http://127.0.0.1:7101"  # nothing connects to them

# Leaves what a trainer leaves, in a tenth of a second. Files beside it make it wait or fail.
STAND_IN = """
import fcntl, json, os, signal, sys, time, yaml
from pathlib import Path
here, text, run = Path(__file__).parent, Path(sys.argv[1]).read_text(), Path(sys.argv[3])
recipe, stops = yaml.safe_load(text), []
signal.signal(signal.SIGTERM, lambda *_: stops.append(1))
(run / "checkpoints").mkdir(parents=True, exist_ok=True)
(run / "recipe.yaml").write_text(text)
fcntl.flock(lock := open(run / ".lock", "w"), fcntl.LOCK_EX)
cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
seen = {"run": f"{run.parent.name}/{run.name}", "recipe": recipe, "cores": cores}
seen |= {name: os.environ[name] for name in ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")}
with open(here / "starts", "a") as file:
    file.write(json.dumps(seen) + "\\n")
if (here / f"fail-{run.parent.name}").exists():
    sys.exit("bar 1%\\rbar 2%\\nthe device caught fire")
while (here / "deaf").exists() or ((here / "hold").exists() and not stops):
    time.sleep(0.01)
row = {"version": 1, "iteration": 1 if stops else recipe["budget"]["iterations"], "device_steps": 50, "seconds": 1}
(run / "checkpoints" / f"{row['iteration']:06}").mkdir(exist_ok=True)
(run / "metrics.jsonl").write_text(json.dumps(row) + "\\n")
(run / "summary.json").write_text(json.dumps(row | {"finished": not stops, "best_success": 0.5}))
sys.exit(143 if stops else 0)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    Path("study.yaml").write_text(STUDY)
    return tmp_path


@pytest.fixture
def compared(folder, monkeypatch):
    """Trains with the stand-in, and collects the runs of each comparison."""
    (folder / "stand_in.py").write_text(STAND_IN)
    monkeypatch.setattr(runner, "TRAIN", (sys.executable, str(folder / "stand_in.py")))
    monkeypatch.setattr(runner, "POLL_SECONDS", 0.01)
    calls = []

    def report(runs, out, options):
        calls.append([run.relative_to(out).as_posix() for run in runs])
        return "the table"

    monkeypatch.setattr("coach.commands.compare.report", report)
    return calls


@pytest.fixture
def held(compared):
    """A runner in a process of its own, whose first run is under way."""
    Path("hold").touch()
    code = (
        "import sys; from coach.cli import main; from coach.studies import runner\n"
        f"runner.TRAIN = {runner.TRAIN}; sys.exit(main(['study', 'study.yaml', 'seeds=1']))"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(starts, process)
            yield process
        finally:
            process.kill()


def study(*arguments):
    return main(["study", "study.yaml", *arguments])


def starts(key="run"):
    lines = Path("starts").read_text().splitlines() if Path("starts").exists() else []
    return [json.loads(line)[key] for line in lines]


def plan(text=STUDY, *typed, folder=Path()):
    (folder / "study.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return plan_study(folder / "study.yaml", typed, folder / "out")


def meaning(planned):
    return [(t.name, t.recipe, t.need) for t in planned.trials], planned.resources, planned.options


def is_free(lock):
    with suppress(Timeout), FileLock(lock, timeout=0):
        return True
    return False


def test_layers_and_order(folder):
    (folder / "sub").mkdir()
    (folder / "mine.yaml").write_text("extends: phone\nactor: {kl: 0.7, rank: 2, lr: 1, batch: 1}")
    text = """
recipe: ../mine.yaml
overrides: {actor: {rank: 3, lr: 2, batch: 2}}
seeds: [5, 1]
arms:
  a: {overrides: {actor.lr: 3, actor.batch: 3}, seeds: [5, 1, 9]}
  b: {recipe: phone}
"""
    trials = plan(text, "actor.batch=4", folder=folder / "sub").trials
    assert [trial.name for trial in trials] == ["a/seed-5", "b/seed-5", "a/seed-1", "b/seed-1", "a/seed-9"]
    actors = [trial.recipe.actor for trial in trials[:2]]
    assert [(a.kl, a.rank, a.lr, a.batch) for a in actors] == [(0.7, 3, 3, 4), (0.15, 3, 2, 4)]
    typed = plan(text, "seeds=7", "compare.target=0.5", "resources.cores=1", folder=folder / "sub")
    assert [trial.name for trial in typed.trials] == ["a/seed-7", "b/seed-7"]
    assert (typed.options.target, len(typed.resources.cores)) == (0.5, 1)


@pytest.mark.parametrize("path", sorted((SHIPPED / "studies").glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_studies_load_by_name(path, folder, monkeypatch):
    monkeypatch.setattr(values, "usable_cores", lambda: tuple(range(256)))
    monkeypatch.setattr("coach.studies.plan._check_start", lambda trial: None)  # some need a start trained first
    assert plan_study(studyfile.find_study(path.stem.upper().replace("-", "_")), [], folder / "out").trials


@pytest.mark.parametrize(
    "saved",
    [
        STUDY.replace("\n", "\r\n").encode("utf-8-sig"),
        STUDY.encode("utf-16"),
        STUDY.replace("[1, 2]", "1, 2").replace("1e-5", "0.00001").replace("ssma: {}", "ssma:"),
        STUDY.replace("seeds", "Seeds").replace("overrides", "OVERRIDES") + "Per-Run: {Cores: '1'}\nversion: 1",
        STUDY.replace("resources: {cores: 1}", "resources.cores: 1").replace("[1, 2]", "1; 2"),
    ],
    ids=range(5),
)
def test_a_file_as_people_save_it(saved, folder):
    assert meaning(plan(saved)) == meaning(plan(STUDY))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds:", "seed:", 'yaml:3: unknown key "seed". Did you mean "seeds"'),
        ("[1, 2]", "[1, 1]", "yaml:3: seeds lists 1 twice"),
        ("[1, 2]", "1-3", "yaml:3: seeds is '1-3'.* like \\[1, 2, 3"),
        ("[1, 2]", "[]", "yaml:3: seeds is empty"),
        ("target: 0.8", "subject: smma", 'yaml:5: .* no arm "smma". Did you mean "ssma"'),
        ("[1, 2]", "", 'yaml:3: "seeds" has no value'),
        ("[1, 2]", str(list(range(501))), "limit of 1000 runs"),
        ("  ssma: {}\n", "".join(f"  a{n}:\n" for n in range(100)), "yaml:6: has 101 arms, past the limit of 100"),
        ("ssma:", "../up:", "yaml:7: '../up' cannot name"),
        ("ssma:", "comparison.csv:", "cannot name"),
        ("ssma:", "SSSA:", "one folder on some disks"),
        ("ssma: {}", "ssma: {actor.lr: 1}", 'yaml:7: .* go under "overrides"'),
        ("actor.lr", "seed", 'yaml:2: .* Use "seeds"'),
        ("recipe: phone", "recipe: fone", 'yaml:1: there is no recipe .* "phone"'),
        ("recipe: phone", "version: 2", "yaml:1: has format version 2"),
        ("recipe: phone", "", 'yaml:7: arm "ssma" has no recipe'),
        ("target", "targit", 'yaml:5: unknown key "compare.targit". Did you mean "target"'),
        ("cores: 1", "cores: 99999", "yaml:4: resources.cores is 99999"),
        ("cores: 1", f"devices: [{A}, 'http://LOCALHOST:7100/']", "yaml:4: .* twice"),
        ("ssma: {}", "ssma: {per_run: {cores: 2}}", "yaml:7: per_run.cores is 2, and the study has 1"),
        ("ssma: {}", "ssma: {per_run: {cores: 0}}", "yaml:7: per_run.cores .* equal to 1"),
        ("ssma: {}", "ssma: {recipe: androidworld}", "yaml:7: .* cuda, and no GPU"),
    ],
    ids=range(22),
)
def test_mistakes_name_their_place(old, new, message, folder):
    with pytest.raises(InputError, match=message):
        plan(STUDY.replace(old, new))


def test_all_problems_are_listed_once(compared, capsys):
    assert study("--arms", "SSMA", "seeds=1") == 0
    Path("study.yaml").write_text(STUDY.replace("1e-5", "1e-4").replace("0.8", "8").replace("candidates", "candidate"))
    assert study() == 2
    told = capsys.readouterr().err
    for part in ("yaml:5: compare.target", "yaml:9: unknown key", "yaml:7: runs/study/ssma/seed-1", "actor.lr: 1e-05"):
        assert told.count(part) == 1
    assert starts() == ["ssma/seed-1"]


def test_gpu_ids_stay_within_a_clusters_grant(folder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    assert plan(STUDY, "resources.gpus=[1]").resources.gpus == ("6",)
    with pytest.raises(InputError, match="more than there are"):
        plan(STUDY, "resources.gpus=3")


def test_a_recipes_own_devices_are_not_shared(folder):
    planned = plan(STUDY, f"device.addresses={A}")
    assert "take turns" in " ".join(remarks(planned))
    assert len(list(allot([trial.need for trial in planned.trials], Resources(cores=(0, 1)), []))) == 1
    assert plan(STUDY, "device.name=adb").trials[0].need.named == (DEFAULT_DEVICE,)
    Path("start.yaml").write_text(f"device.addresses: {B}")
    assert plan(STUDY, "model.name=start.yaml").trials[0].need.named == (B,)
    with pytest.raises(InputError, match=r"not in resources\.devices"):
        plan(STUDY, f"device.addresses={A}", f"resources.devices={B}")
    with pytest.raises(InputError, match="would replace"):
        plan(STUDY, f"device.addresses={A}", f"resources.devices={B}", "per_run.devices=1")


_KEYS = ["recipe", "overrides", "seeds", "resources", "per_run", "compare", "arms", "version"]
_WORDS = [*_KEYS, "cores", "gpus", "devices", "target", "phone", "a", "a.b"]
_TREES = st.recursive(
    st.none() | st.integers(-1, 3) | st.sampled_from(_WORDS) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_WORDS), inner, max_size=3),
    max_leaves=5,
)


@given(st.sampled_from(_KEYS), _TREES, st.sampled_from(["study", "arm", "typed"]))
def test_any_study_is_planned_or_refused(tmp_path_factory, key, value, where):
    content = {"recipe": "phone", "arms": {"a": {key: value} if where == "arm" else {}}}
    content |= {key: value} if where == "study" else {}
    typed = [f"{key}={json.dumps(value)}"] if where == "typed" else []
    with suppress(InputError):
        assert plan(json.dumps(content), *typed, folder=tmp_path_factory.getbasetemp()).trials


@settings(max_examples=25)
@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=5, unique=True), st.sampled_from([",", ", ", " ", "; "]))
def test_seeds_keep_their_order_in_any_spelling(tmp_path_factory, seeds, separator):
    text = f"recipe: phone\narms: {{a: }}\nseeds: {separator.join(map(str, seeds))}"
    assert [trial.recipe.seed for trial in plan(text, folder=tmp_path_factory.getbasetemp()).trials] == seeds


_NAMED = st.sampled_from([(), (), (A,), ("http://localhost:7100/", B), ("serial",), (DEFAULT_DEVICE,)])


@given(st.lists(st.builds(Need, st.integers(1, 3), st.integers(0, 2), st.integers(0, 3), _NAMED)), st.randoms())
def test_no_resource_is_ever_shared_and_every_run_gets_its_turn(waiting, random):
    total, running = Resources((0, 2, 4, 6, 8), ("0", "1", "2"), (A, B, "serial")), []
    while waiting or running:
        started = dict(allot(waiting, total, running))
        running += [(waiting[index], share) for index, share in started.items()]
        waiting = [need for index, need in enumerate(waiting) if index not in started]
        holdings = []
        for need, share in running:
            assert (len(share.cores), len(share.gpus), len(share.devices)) == (need.cores, need.gpus, need.devices)
            devices = ["serial" if name == DEFAULT_DEVICE else identity(name) for name in (*share.devices, *need.named)]
            holdings.append({*share.cores, *share.gpus, *devices})
        assert all(one.isdisjoint(other) for one, other in itertools.combinations(holdings, 2))
        running.pop(random.randrange(len(running)))  # fails if nothing could start


def test_small_runs_overtake_only_with_what_a_waiting_run_does_not_lack():
    total, running = Resources((0, 1, 2), ("0", "1")), [(Need(gpus=1), Resources((0,), ("0",)))]
    assert dict(allot([Need(gpus=2), Need(gpus=1), Need()], total, running)) == {2: Resources((1,))}


def test_time_left(folder):
    first, second, third = plan(STUDY, "seeds=1,2,3", "budget.iterations=100").trials[::2]
    one, two = Resources((0,)), Resources((0, 1))
    assert seconds_left([Track(first, "running")], one) is None
    tracks = [Track(second, "running", Position(10, 500, 20)), Track(third, "waiting")]
    assert seconds_left(tracks, one) == (90 + 100) * 2
    assert seconds_left(tracks, two) == 100 * 2
    assert seconds_left([Track(first, "running", Position(10, 500, 20)), *tracks], two) == (90 + 100) * 2
    assert seconds_left([Track(first, "finished", Position(30, 1500, 60)), *tracks], one) == (20 + 30) * 2
    by_steps = plan(STUDY, "budget.iterations=100", "budget.device_steps=1000").trials[0]
    assert seconds_left([Track(by_steps, "running", Position(10, 500, 20), gained=5, seconds=15)], one) == 10 * 3
    by_hours = plan(STUDY, "budget.iterations=100", "budget.hours=1").trials[0]
    assert seconds_left([Track(by_hours, "running", Position(10, 500, 3000))], one) == 600


@pytest.mark.parametrize(("hours", "finished"), [(1, True), (2, False)])
def test_a_run_that_has_used_its_hours_is_finished_until_they_are_raised(folder, hours, finished):
    trial = plan(STUDY, f"budget.hours={hours}").trials[0]
    trial.run.folder.mkdir(parents=True)
    summary = {"version": 1, "finished": True, "iteration": 1, "wall_seconds": 4000, "end": {"success": 1}}
    trial.run.summary_file.write_text(json.dumps(summary))
    assert trial.finished() == finished


def test_a_dry_run_lists_states_and_writes_nothing(folder, capsys):
    assert study("--dry-run", "--arms", "sssa") == 0
    assert capsys.readouterr().out == "sssa/seed-1  new\nsssa/seed-2  new\n"
    assert not Path("runs").exists()


def test_a_start_that_is_not_trained_yet_is_named_once(folder, capsys):
    assert main(["study", "study.yaml", "model.name=./runs/start", "--arms", "ssma", "--dry-run"]) == 2
    assert capsys.readouterr().err.count(f"there is no folder {folder / 'runs/start'}. Train the start") == 1


def test_a_run_as_the_studys_folder_is_one_problem(folder):
    Path("run/checkpoints").mkdir(parents=True)
    Path("run/recipe.yaml").touch()
    with pytest.raises(InputError, match=r"\A--out run: is a run[^\n]*\Z"):
        plan_study(Path("study.yaml"), [], Path("run"))


def test_runs_get_their_shares(compared, capsys, monkeypatch):
    monkeypatch.setattr(progress, "TERMINAL_SECONDS", 0)
    monkeypatch.setattr(progress, "FILE_SECONDS", 0)
    cores = usable_cores()[:2]
    typed = [f"resources={{cores: {len(cores)}, gpus: [3, 5], devices: [{A}, {B}]}}", "per_run.devices=1", "seeds=1"]
    Path("mine.yaml").write_text("extends: phone\nmodel.threads: 8")
    Path("study.yaml").write_text(STUDY.replace("ssma: {}", "ssma: {per_run: {gpus: 1}}").replace("phone", "mine.yaml"))
    assert study(*typed) == 0
    assert dict(zip(starts(), starts("CUDA_VISIBLE_DEVICES"), strict=True)) == {"ssma/seed-1": "3", "sssa/seed-1": ""}
    assert {tuple(recipe["device"]["addresses"]) for recipe in starts("recipe")} == set([(A,), (B,)][: len(cores)])
    assert [recipe["model"]["threads"] for recipe in starts("recipe")] == [1, 1]
    assert starts("OMP_NUM_THREADS") == ["1", "1"]
    if hasattr(os, "sched_getaffinity"):
        assert {tuple(held) for held in starts("cores")} == {(core,) for core in cores}
    printed = capsys.readouterr()
    assert printed.out == "the table\n"
    assert "0 of 2 finished" in printed.err and "\r" not in printed.err


def test_finished_runs_are_skipped_until_the_budget_is_raised(compared):
    assert study("seeds=1") == study("seeds=1") == study("seeds=1", "--arms", "sssa") == 0
    assert study("seeds=1", "budget.iterations=9", "budget.success=0.5") == 0
    assert len(starts()) == 2
    assert compared[1:3] == [["ssma/seed-1", "sssa/seed-1"], ["sssa/seed-1"]]
    Path("runs/study/sssa/seed-1/checkpoints/000003").mkdir()  # raised, and then killed
    assert [t.finished() for t in plan_study(Path("study.yaml"), ["seeds=1"], Path("runs/study")).trials] == [1, 0]
    assert study("seeds=1", "budget.iterations=9", "budget.success=0.6") == 0
    assert len(starts()) == 4


def test_a_finished_run_goes_on_once_a_test_is_asked_for(compared):
    assert [study("seeds=1", "--arms", "ssma", f"eval.tests={when}") for when in ("none", "end", "end")] == [0] * 3
    assert len(starts()) == 2


@pytest.mark.parametrize(
    "name", ["ssma/seed-1.yaml", "ssma/seed-1.log", *(f"comparison.{end}" for end in ("json", "csv", "pdf", "html"))]
)
def test_a_file_that_is_not_the_studys_is_left_alone(compared, capsys, name):
    (path := Path("runs/study", name)).parent.mkdir(parents=True)
    path.write_text("my notes")
    assert study() == 2 and str(path) in capsys.readouterr().err
    assert path.read_text() == "my notes" and not starts()


def test_a_study_keeps_its_options_for_compare(compared):
    assert study("seeds=1", "--arms", "ssma", "compare.subject=sssa") == 0
    assert read_options(Path("runs/study")).model_dump(exclude_defaults=True) == {"target": 0.8, "subject": "sssa"}


def test_keys_are_obeyed_or_refused(folder):
    assert {trial.need.gpus for trial in plan(STUDY, "resources.gpus=2").trials} == {1}
    for typed, message in ((f"resources.devices={A}", "no run would be handed"), ("model.threads=8", "model.threads")):
        with pytest.raises(InputError, match=message):
            plan(STUDY, typed)
    with pytest.raises(InputError, match=r"yaml:2: compare\.target: runs with stages"):
        plan("recipe: phone-continual\ncompare: {target: 0.8}\narms: {a: }")


def test_a_failed_run_stops_no_other(compared, capsys):
    Path("fail-ssma").touch()
    assert study("seeds=1") == 1
    assert compared == [["sssa/seed-1"]]
    told = "ssma/seed-1 failed with exit status 1. The end of runs/study/ssma/seed-1.log:\n    bar 2%\n    the device"
    assert told in capsys.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_runs_save_and_the_same_command_resumes(number, held, capsys):
    assert study() == 2
    assert "another study is running" in capsys.readouterr().err
    held.send_signal(number)
    assert held.wait(30) == 128 + number
    assert study("--dry-run") == 0
    assert "ssma/seed-1  resumes from iteration 1" in capsys.readouterr().out
    Path("hold").unlink()
    assert study("seeds=1") == 0
    assert starts() == ["ssma/seed-1", "ssma/seed-1", "sssa/seed-1"]


def test_a_second_signal_stops_at_once(held):
    Path("deaf").touch()
    held.terminate()
    next(line for line in held.stderr if "Stopping" in line)
    held.terminate()
    assert held.wait(30) == 143
    wait_for(lambda: is_free("runs/study/ssma/seed-1/.lock"))


def test_no_trainer_outlives_a_killed_runner(held):
    assert not is_free("runs/study/ssma/seed-1/.lock")
    held.kill()
    wait_for(lambda: is_free("runs/study/ssma/seed-1/.lock"))
    Path("hold").unlink()
    assert study("seeds=1") == 0


def test_a_stray_trainer_is_noticed(compared, capsys, monkeypatch):
    monkeypatch.setattr(runner, "DYING_SECONDS", 0)
    Path("runs/study/other/seed-1").mkdir(parents=True)
    with FileLock("runs/study/other/seed-1/.lock"):
        assert study() == 2
    assert "other/seed-1: a trainer is still running" in capsys.readouterr().err


def test_editing_files_mid_study_changes_nothing(compared):
    Path("mine.yaml").write_text("extends: phone\nactor.kl: 0.7")
    planned = plan(STUDY.replace("phone", "mine.yaml"), "seeds=1")
    Path("mine.yaml").write_text("extends: phone\nactor.kl: 0.1")
    assert len(runner.run_queue(planned).finished) == 2
    assert [recipe["actor"]["kl"] for recipe in starts("recipe")] == [0.7, 0.7]


def test_the_runner_imports_no_torch():
    code = "import sys, coach.cli, coach.studies.runner, coach.commands.study; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_real_training_ends_in_a_comparison(folder, capsys):
    typed = [*QUICK, "budget.iterations=1", "eval.episodes=2", "tasks.max_steps=2", "seeds=1", "resources=null"]
    assert study(*typed) == 0
    assert "sssa" in capsys.readouterr().out
    assert Path("runs/study/comparison.json").is_file()
    assert study(*typed) == 0
    assert "Skipping 2 of 2" in capsys.readouterr().err
