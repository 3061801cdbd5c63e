import json
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest
from helpers import read_metrics, train
from stand_ins import meter
from stand_ins.meter import FLAWS, SECRET, Meter, display
from stand_ins.workers import Worker

from coach import api
from coach.cli import main
from prm import check_prm, read_labels
from prm.plugins import load_prm, open_caller
from prm.scoring import PRMPart, Rewards
from rollout import Back, Candidate, DeviceFault, Finish, InputError, Tap, Task, Type
from rollout.devices.base import approves
from rollout.hosting.isolated import IsolatedDevice
from rollout.model.backbone import Backbone
from rollout.pool import Job, Limits, Pool
from rollout.store import EpisodeStore
from rollout.types import Group, steps_of
from rollout.worker.client import RemoteDevice

METER = f"{meter.__file__}:Meter"
ON_METER = (f"device.name={METER}", "tasks.train=count", "budget.iterations=1", "algorithm.rounds=1")
SCRIPT = (Type("milk", at=(5, 5)), None, Tap(5, 5), Finish())


@pytest.fixture(scope="module")
def worker():
    with Worker(METER) as worker:
        yield worker


@pytest.fixture(params=["thread", "process", "worker"])
def build(request):
    if request.param == "worker":
        return partial(RemoteDevice, request.getfixturevalue("worker").url)
    return Meter if request.param == "thread" else partial(IsolatedDevice, METER, {})


def scripted(turns):
    actions = [SCRIPT[len(turn.state.history)] for turn in turns]
    return [(Candidate(str(action), action),) for action in actions]


def play(build, template="count", elements=True):
    with Pool({"meter": build}, Limits(retries=0), elements=elements) as pool:
        assert not pool.start()
        return pool.collect([Job(Task(template, 0), len(SCRIPT), scripted, 0)])[0][-1]


def test_all_three_cross_and_elements_only_when_asked_for(build):
    episode = play(build)
    assert [step.state.elements for step in episode.steps] == [display(count) for count in (0, 1, 1, 2)]
    assert episode.last_state.elements == display(2)
    assert [step.reward for step in episode.steps] == [0.75, 0, 1, 0]
    assert episode.info == {"secret": SECRET, "calls": [], "count": 0, "array": [1, 1]}
    assert [step.info.get("count") for step in episode.steps] == [1, None, 2, 2]
    unasked = play(build, elements=False)  # a worker's device is the one that the last trainer asked
    assert unasked.steps[0].reward == 0.75 and not any(step.state.elements for step in unasked.steps)


def test_typing_in_a_field_is_two_device_steps():
    episode = play(Meter)
    assert episode.steps[0].info["calls"] == [repr(Tap(5, 5)), repr(Type("milk"))]
    assert episode.device_steps == len(episode.steps[-1].info["calls"]) == 4


def test_typing_in_a_field_is_labelled_after_its_tap():
    class Labels(Meter):
        def approves(self, action):
            return action == Type("milk") and self.count == 1

        def snapshot(self):
            return self.count

        def restore(self, count):
            self.count = count

    (device := Labels()).reset(Task("count", 0))
    assert [approves(device, Type("milk", at=at)) for at in ((5, 5), (5, 200), None)] == [True, False, False]


SAYS = {
    **dict.fromkeys(("nan", "huge", "word"), "return a number within 1,000,000 of 0"),
    **dict.fromkeys(("function", "infinite", "list"), "an info that is not JSON"),
    "long": "an info past the limit of 1,000,000",
    "dicts": "return a list of Element",
    "box": "element 0 a wrong box",
    "state": "element 0 a wrong state",
    "many": "past the limit of 10,000",
    "wordy": "past the limit of 2,000,000",
    "none": "gave no elements, which the format or the PRM reads",
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_bad_observation_is_a_fault_that_says_why(flaw):
    episode = play(Meter, flaw)
    assert episode.outcome is None and SAYS[flaw] in episode.fault and len(episode.fault) < 300


@pytest.mark.parametrize("flaw", ["nan", "function"])
def test_a_worker_says_the_same(worker, flaw):
    with closing(RemoteDevice(worker.url)) as remote, pytest.raises(DeviceFault, match=SAYS[flaw]):
        remote.reset(Task(flaw, 0))
        remote.step(Back())


def test_all_three_are_stored_and_read_back(tmp_path):
    episode, store = play(Meter), EpisodeStore(tmp_path)
    store.write(1, [episode])
    for (read,) in (store.read(1), store.keep(2, 0, [episode]), store.kept(2)[0]):
        assert read == episode and (read.last_state, read.info) == (episode.last_state, episode.info)
        assert [step.info for step in read.steps] == [step.info for step in episode.steps]


@pytest.mark.parametrize("mode", ["lockstep", "async"])
def test_a_prm_that_needs_elements_gets_them_and_no_model_gets_info(tmp_path, monkeypatch, mode):
    seen, prompts = [], Backbone.prompts
    monkeypatch.setattr(Backbone, "prompts", lambda self, states: seen.extend(states) or prompts(self, states))
    mix = f"prm={{name: mix, parts: [learned, {meter.__file__}:reads, {meter.__file__}:counted]}}"
    train(tmp_path, *ON_METER, mix, f"collection.mode={mode}")
    steps = steps_of(api.read_episodes(tmp_path))
    assert all(step.state.elements for step in steps) and any(step.info.get("secret") for step in steps)
    assert seen and SECRET not in repr(list(map(vars, seen)))
    assert read_metrics(tmp_path)[-1]["prm/unscored_share"] == 0


def test_devices_are_not_asked_for_what_nothing_reads(tmp_path, capsys):
    train(tmp_path / "run", *ON_METER, f"prm.name={meter.__file__}:blind")
    assert read_metrics(tmp_path / "run")[-1]["prm/mean"] == 1
    reads = f"prm.name={meter.__file__}:reads"
    assert main(["label", str(tmp_path / "run"), reads, "--by", "prm", "--out", str(tmp_path / "none")]) == 2
    assert "reads elements, and the episode run 1.0 has none" in capsys.readouterr().err
    assert main(["label", str(tmp_path / "run"), "--by", "outcome", "--out", str(tmp_path / "labels")]) == 0
    assert main(["check_prm", str(tmp_path / "labels"), reads, "--split", "all"]) == 2
    assert "reads elements, and the episode run 1.0 has none" in capsys.readouterr().err


def test_a_device_without_elements_is_refused_before_the_run(tmp_path):
    square = ("device.name=examples/custom_device.py:RedSquare", "tasks.train=square")
    with pytest.raises(InputError, match="gave no elements"):
        train(tmp_path / "run", *square, f"prm.name={meter.__file__}:reads")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["reads", "counted"])
def test_labels_keep_the_elements_that_were_collected_for_a_prm(tmp_path, capsys, name):
    prm, run, labels = f"prm.name={meter.__file__}:{name}", tmp_path / "run", tmp_path / "labels"
    train(run, *ON_METER[:3], prm, "algorithm.name=collect")
    assert main(["label", str(run), "--by", "prm", "--out", str(labels)]) == 0
    steps = [step for episode in read_labels(labels) for step in episode.steps]
    assert [step.state.elements for step in steps] == [step.state.elements for step in steps_of(api.read_episodes(run))]
    assert all(label.candidate == step.chosen for step in steps for label in step.labels) == (name == "counted")
    capsys.readouterr()
    assert main(["check_prm", str(labels), prm, "--split", "all", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["accuracy"] == 1 and report["labels"] > 2 and not report["unscored"]


class Reader:
    def __init__(self):
        self.needs_elements, self.seen = True, []

    def score(self, state, candidates):
        self.seen.append(state.elements)
        return [1] * len(candidates)


def test_screens_that_differ_only_in_their_elements_are_scored_apart():
    state, prm = play(Meter).steps[0].state, Reader()
    groups = [Group(replace(state, elements=display(count)), (Candidate("back", Back()),)) for count in (0, 1, 0)]
    Rewards([PRMPart(open_caller(prm))]).score(groups)
    assert prm.seen == [display(0), display(1)]


def test_check_prm_gives_elements_to_a_prm_that_needs_them():
    check_prm(prm := Reader())
    assert prm.seen[0]


def test_a_need_that_is_declared_on_a_factory_is_not_lost_in_silence(tmp_path):
    (tmp_path / "my.py").write_text("def build(): return object()\nbuild.needs_elements = True")
    with pytest.raises(InputError, match="Set needs_elements on what it returns"):
        load_prm(f"{tmp_path}/my.py:build", {})
