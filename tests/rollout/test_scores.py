import math
from contextlib import closing

import numpy as np
import pytest
from helpers import LIGHT, QUICK, collect
from stand_ins.workers import Worker

from coach.cli import main
from rollout import Candidate, Episode, Finish, InputError, Outcome, Task
from rollout.devices import check_device
from rollout.devices.phone import Phone
from rollout.hosting.isolated import IsolatedDevice
from rollout.store import EpisodeStore
from rollout.worker.client import RemoteDevice

TASK = Task("shop.buy", 0)


def scored(score):
    phone = Phone()
    phone.judge = lambda: Outcome(score)
    return collect([phone], [TASK], lambda turns: [(Candidate("", Finish()),)])[0]


@pytest.fixture
def gym(tmp_path):
    (tmp_path / "gym.py").write_text(
        "from rollout import Outcome\nfrom rollout.devices.phone import Phone\n"
        "class Gym(Phone):\n    def judge(self):\n        return Outcome(3.0)\n"
    )
    return f"{tmp_path / 'gym.py'}:Gym"


@pytest.mark.parametrize("score", [3.0, 1.001, -1, math.nan, math.inf, "1", None])
def test_a_score_outside_0_to_1_is_a_fault_that_names_the_device_and_the_fix(score):
    episode = scored(score)
    assert episode.outcome is None and not episode.success
    assert f"the judge of d0 gave the score {score!r}; return one from 0 to 1" in episode.fault


@pytest.mark.parametrize("score", [1, True, np.float32(1), np.True_])
def test_any_kind_of_1_is_a_success(score):
    assert (episode := scored(score)).success and type(episode.outcome.score) is float


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_nothing_starts_if_the_trial_episode_shows_such_a_score(gym, tmp_path, capsys, command):
    out = ["--out", str(tmp_path / "run")] * (command == "train")
    assert main([command, LIGHT, *QUICK, "eval.episodes=2", f"device.name={gym}", *out]) == 2
    assert "Gym.judge gave the score 3.0" in capsys.readouterr().err and not (tmp_path / "run").exists()


@pytest.mark.slow
def test_it_is_refused_from_another_process_and_from_a_worker(gym):
    with closing(IsolatedDevice(gym, {})) as device, pytest.raises(InputError, match=r"Gym\.judge gave the score 3"):
        check_device(device)
    with Worker(gym) as worker, closing(RemoteDevice(worker.url)) as device, pytest.raises(InputError, match="score 3"):
        check_device(device)


@pytest.mark.slow
def test_one_such_worker_among_sound_ones_stops_the_run(gym, capsys):
    with Worker(gym) as wrong, Worker("phone") as sound:
        served = ["device.args=null", "device.count=2", f"device.addresses={sound.url},{wrong.url}"]
        assert main(["evaluate", LIGHT, *QUICK, "eval.episodes=2", *served]) == 2
    assert f"{wrong.url}: " in capsys.readouterr().err


def test_a_stored_episode_keeps_such_a_score_and_is_no_success(tmp_path):
    (store := EpisodeStore(tmp_path)).write(1, [Episode(TASK, (), "finished", Outcome(each)) for each in (3.0, -1.0)])
    assert [(each.outcome.score, each.success) for each in store.read(1)] == [(3, False), (-1, False)]
