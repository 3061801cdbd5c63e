import sys

import pytest
from helpers import TESTS, outcome, read_metrics, train
from hypothesis import given
from hypothesis import strategies as st

from rollout import Back, Finish, InputError, Tap, Task, Template, Type
from rollout.devices import check_device, load_device
from rollout.devices.gym.success import Ending, SuccessRule
from rollout.errors import ScoreFault

LAMP, HALVES = "stand_ins.gym_envs:Lamp-v0", "stand_ins.gym_envs:Halves-v0"
MAPPED = {"id": HALVES, "instruction": "Go up", "actions": f"{TESTS}/stand_ins/gym_envs.py:half"}
TASK = Task("Lamp-v0", 5)

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")


def gym(**args):
    return load_device("gymnasium", {"id": LAMP} | args)


def test_actions_arrive_as_json_and_success_comes_from_the_info():
    device = gym()
    first = check_device(device, TASK, elements=True)
    assert device.templates() == [Template("Lamp-v0", 3)] and first.info == {"seed": 5}
    assert (first.instruction, first.screenshot.getpixel((0, 0)), first.elements[0].text) == ("Go", (5, 5, 5), "Lamp")
    assert outcome(device, TASK, Type('é"'), Tap(3, 4)).success and not outcome(device, TASK, Tap(3, 200)).success
    assert device._env.unwrapped.got[1:3] == [
        '{"kind": "Type", "text": "é\\"", "enter": false}',
        '{"kind": "Tap", "x": 3, "y": 4}',
    ]
    device.reset(TASK)
    assert [device.step(Back()).done for _ in range(3)] == [False, False, True] and device.judge().score == 0


def test_a_function_maps_actions_and_an_array_gets_its_instruction():
    device, task = gym(**MAPPED), Task("Halves-v0", 0)
    assert device.reset(task).instruction == "Go up"
    assert device.step(Back()).refused == "the environment has no Back" and not device.step(Finish()).refused
    assert outcome(device, task, Tap(0, 0)).success and device._env.unwrapped.got == [0]


def test_a_file_with_both_the_environment_and_its_mapping_runs_once(tmp_path, monkeypatch):
    (tmp_path / "own_env.py").write_text("from stand_ins.gym_envs import *\nSEEN = []\nnote = SEEN.append")
    monkeypatch.syspath_prepend(tmp_path)
    outcome(gym(id="own_env:Lamp-v0", actions=f"{tmp_path}/own_env.py:note"), TASK, Back())
    assert [Back()] == sys.modules.pop("own_env").SEEN


def test_rewards_count_only_when_they_are_scaled():
    for scale, paid in ((0, 0), (0.1, -0.05)):
        (device := gym(reward_scale=scale)).reset(TASK)
        assert device.step(Back()).reward == paid


@pytest.mark.parametrize(
    ("rule", "scores"),
    [("reward > 0", [1, 0]), ("Return>=4", [0, 0]), ("terminated", [1, 1]), ("info.more.points == 7", [1, 0])],
)
def test_a_rule_decides(rule, scores):
    device = gym(success=rule, kwargs={"key": "won"})
    assert [outcome(device, TASK, Back(), Tap(0, y)).score for y in (0, 200)] == scores


def test_an_end_without_the_key_is_no_silent_failure():
    with pytest.raises(ScoreFault, match=r"ended without info\.is_success.*device\.args\.success"):
        outcome(gym(kwargs={"key": "won"}), TASK, Tap(0, 0))


@given(st.text() | st.from_regex(r"(reward|return|info\.a|terminated) ?[<>=]{0,2} ?[-0-9.enaif]{0,4}", fullmatch=True))
def test_any_rule_is_refused_or_gives_a_share(text):
    try:
        rule = SuccessRule(text)
    except InputError:
        return
    assert rule.score(Ending(2, 3, True, {"a": True})) in (0, 1)


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ({"id": "Nothing-v0"}, r"device\.args\.id: .*module:Name-v0"),
        ({"id": "browsergym/nothing.task"}, r"browsergym"),
        ({"id": HALVES}, r"device\.args\.actions: Halves-v0 takes Discrete\(2\)"),
        ({"success": "reward"}, "is no rule"),
        ({**MAPPED, "instruction": ""}, r"device\.args\.instruction"),
        ({"kwargs": {"observe": lambda pixels: {"rgb": pixels}}}, 'has rgb, and no "screenshot"'),
        ({"instruction": "Go", "kwargs": {"observe": lambda pixels: pixels / 255}}, "is float64 of shape"),
        ({"instruction": "Go", "kwargs": {"observe": lambda pixels: pixels.T}}, r"shape \(3, 96, 224\)"),
    ],
)
def test_a_mistake_names_its_fix(args, problem):
    with pytest.raises(InputError, match=problem):
        check_device(gym(**args))


def test_it_trains(tmp_path):
    train(tmp_path, "device.name=gymnasium", f"device.args.id={LAMP}", "tasks.train=train", "budget.iterations=1")
    assert read_metrics(tmp_path)[-1]["train/episodes"] == 4
