import math
import threading
from dataclasses import replace

import pytest
from helpers import collect, phone_state, solving, wait_for
from PIL import Image

from coach.collection.fleet import Fleet
from coach.config.tasks import TasksConfig
from coach.storage.metrics import episode_metrics, invalid_replies
from coach.tasks.taskset import TaskSet
from rollout import Back, Candidate, DeviceFault, Finish, Home, InputError, Outcome, Screen, Task, Template
from rollout.devices import check_device
from rollout.devices.phone import Phone
from rollout.io.png import encode_png, open_png
from rollout.pool import Job, Limits, Pool
from rollout.store import EpisodeStore

TASKS = [Task("shop.buy", seed) for seed in range(5)]


def test_episodes_depend_on_neither_the_number_of_devices_nor_their_timing():
    one = collect([Phone()], TASKS, solving)
    three = collect([Phone(step_seconds=n / 1000) for n in range(3)], TASKS, solving, lockstep=False)
    assert one == three and [episode.task for episode in one] == TASKS
    assert all(episode.success and episode.end == "finished" for episode in one)
    assert all(episode.device_steps == len(episode.steps) for episode in one)


def test_an_invalid_reply_uses_a_step_and_never_reaches_the_device():
    (episode,) = collect([Phone(crashes=1)], TASKS[:1], lambda turns: [(Candidate("?", None), Candidate("", Home()))])
    assert (episode.end, len(episode.steps), episode.device_steps) == ("out_of_steps", 14, 0)


@pytest.mark.parametrize("method", ["reset", "step", "judge", "nan"])
def test_a_fault_is_never_a_reward(method):
    broken = Phone()
    setattr(broken, method, lambda *_: 1 / 0)
    if method == "nan":
        broken.judge = lambda: Outcome(math.nan)
    episodes = collect([broken, Phone()], TASKS[:2], solving)
    assert (episodes[0].end, episodes[0].outcome) == ("faulted", None) and episodes[0].fault
    metrics = episode_metrics(episodes)
    assert (metrics["train/success"], metrics["train/episodes"], metrics["train/faults"]) == (0.5, 1, 1)
    assert metrics["train/best_case"] == 1
    with pytest.raises(InputError, match="Phone"):
        check_device(broken)


def test_half_a_score_is_kept_but_is_no_success():
    phone = Phone()
    phone.judge = lambda: Outcome(0.5)
    (episode,) = collect([phone], TASKS[:1], lambda turns: [(Candidate("", Finish()),)])
    assert episode.outcome.score == 0.5 and not episode.success


def test_invalid_replies_are_counted_and_quoted():
    episodes = collect([Phone()], TASKS[:1], solving)
    assert episode_metrics(episodes)["train/invalid_rate"] == 0.5 and invalid_replies(episodes) == ["?"]


def test_stored_episodes_come_back_whole(tmp_path):
    episodes = collect([Phone(), Phone(crashes=0.3)], TASKS, solving)
    store = EpisodeStore(tmp_path)
    store.write(3, episodes)
    loaded = store.read(3)
    assert loaded == episodes and {episode.end for episode in loaded} == {"finished", "faulted"}
    assert loaded[0].steps[2].state.screenshot.tobytes() == episodes[0].steps[2].state.screenshot.tobytes()
    assert loaded[0].steps[2].state.earlier_screens == tuple(step.state.screen for step in episodes[0].steps[:2])
    assert loaded[0].steps[0].chosen.log_probs == (-0.5, -1.5)
    index = tmp_path / "000003.jsonl"
    index.write_text(index.read_text().replace('{"version": 2', '{"version": 3'))
    with pytest.raises(InputError, match="format version 3"):
        store.read(3)
    store.delete(3)
    assert not list(tmp_path.iterdir())


def test_a_prm_that_draws_on_the_screenshot_harms_nobody():
    state = replace(phone_state(), history=(Candidate("back", Back()),))
    before = state.screenshot.tobytes()
    state.screenshot.paste("red", (0, 0, 50, 50))
    assert state.screenshot.tobytes() == before


def test_training_validation_and_test_share_no_task():
    tasks = TaskSet(TasksConfig(train="shop.*"), Phone().templates())
    splits = [tasks.for_training(0, 1, 2000), *(tasks.for_evaluation(split, 2000) for split in ("validation", "test"))]
    assert len({task for split in splits for task in split}) == 6000
    assert len(tasks.train) == 6 and "shop.tour" not in tasks.train


def test_a_benchmark_is_tested_on_its_own_instances_and_never_trained_on_them():
    (drawn,) = TaskSet(TasksConfig(), [Template("a", 1)]).for_training(0, 1, 1)
    templates = [
        Template("a", 9, test_seeds=(drawn.seed, 7)),
        Template("b", 2, seeded=False),
        Template("c", 1, split="x"),
    ]
    tasks = TaskSet(TasksConfig(eval="*", train_steps=4), templates)
    assert [task.seed for task in tasks.for_evaluation("test", 7) if task.template == "a"] == [drawn.seed, 7, 1_000_006]
    assert drawn not in tasks.for_training(0, 1, 1)
    assert tasks.overlap() == {"templates": ["a", "b"], "tasks": ["b"]}
    assert (tasks.train_steps, tasks.max_steps["a"]) == ({"a": 4, "b": 2, "c": 1}, 9)


def test_a_large_screenshot_is_held_as_the_png_that_it_came_in():
    image = Phone(width=540, height=1200).observe().screenshot
    png = encode_png(image)
    screen = Screen.of(open_png(png))
    assert screen.source is png and screen == Screen.of(image) and screen.image().tobytes() == image.tobytes()
    assert Screen.of(open_png(png).rotate(180)).image().tobytes() == image.rotate(180).tobytes()


@pytest.mark.parametrize("damage", [lambda png: png[:-40], lambda png: b"", lambda png: png[:60] + b"?" + png[61:]])
def test_a_damaged_screenshot_is_a_fault(damage):
    with pytest.raises(DeviceFault, match="corrupt"):
        open_png(damage(encode_png(Image.effect_noise((20, 20), 50))))


class Scripted(Phone):
    """Calls `before(method, task)` first, which may raise or block."""

    def __init__(self, before):
        super().__init__()
        self.before = before

    def reset(self, task):
        self.task = task
        self.before("reset", task)
        return super().reset(task)

    def step(self, action):
        self.before("step", self.task)
        return super().step(action)


def failing(times):
    failures = iter(range(times))

    def before(method, task):
        if method == "reset" and next(failures, None) is not None:
            raise DeviceFault("no reset")

    return lambda: Scripted(before)


def jobs(count, actor=solving):
    return [Job(Task("chat.mute_chat", seed), 14, actor, 0) for seed in range(count)]


def test_a_step_that_never_returns_is_a_fault_and_the_task_is_tried_on_another_device():
    never = threading.Event()
    devices = {"a": lambda: Scripted(lambda method, _: method == "step" and never.wait()), "b": Phone}
    with Pool(devices, Limits(step=0.5, retries=1)) as pool:
        pool.start()
        ((first, second),) = pool.collect(jobs(1))
    never.set()
    assert (first.device, first.outcome, second.device, second.success) == ("a", None, "b", True)
    assert "step took over 0.5 seconds" in first.fault and Fleet(pool).faults() == {"a": 1}


def test_one_device_recovers_and_another_is_set_aside():
    devices = {"twice": failing(2), "always": failing(10**6)}
    with Pool(devices, Limits(retries=3, quarantine=60), lockstep=True) as pool:
        pool.start()
        played = pool.collect(jobs(12))
    assert all(tries[-1].success and tries[-1].device == "twice" for tries in played)
    assert pool.health["always"].quarantined and not pool.health["twice"].quarantined
    assert (faults := Fleet(pool).faults())["twice"] == 2 and sum(len(tries) - 1 for tries in played) == faults.total()


def test_a_device_comes_back_from_quarantine_after_a_trial():
    with Pool({"a": failing(5)}, Limits(quarantine=0.01)) as pool:
        pool.start()
        played = pool.collect(jobs(5))
    assert [tries[-1].success for tries in played] == [False, False, False, True, True]  # trials took the other two


def test_broken_tasks_are_not_held_against_the_device_and_retries_are_bounded():
    def before(method, task):
        assert task.seed in (0, 13)

    with Pool({"a": lambda: Scripted(before)}, Limits(retries=2, quarantine=0.01)) as pool:
        pool.start()
        played = pool.collect(jobs(14))
    assert [len(tries) for tries in played] == [1, *[3] * 12, 1] and played[-1][0].success


def test_a_device_that_starts_late_joins_in():
    ready = threading.Event()

    def late():
        assert ready.is_set(), "not yet"
        return Phone()

    with Pool({"late": late, "prompt": Phone}, Limits(quarantine=0.01)) as pool:
        assert "not yet" in str(pool.start()["late"])
        ready.set()
        wait_for(lambda: not pool.health["late"].quarantined)
        assert {tries[-1].device for tries in pool.collect(jobs(2))} == {"late", "prompt"}


def test_a_slow_device_holds_up_no_other_and_waiting_screens_are_batched():
    held, sizes, together = threading.Event(), [], threading.Barrier(4)

    def before(method, task):
        if method == "reset" and task.seed < 4:
            together.wait()
        if task.seed == 0:
            held.wait()

    def actor(turns):
        sizes.append(len(turns))
        if len(sizes) == 1:
            wait_for(lambda: len(pool._waiting) + len(turns) == 3)
        return solving(turns)

    with Pool({str(n): lambda: Scripted(before) for n in range(4)}, Limits()) as pool:
        pool.start()
        slow, *others = pool.submit(jobs(10, actor))
        assert all(result.result(60)[-1].success for result in others) and not slow.done()
        held.set()
        assert slow.result(60)[-1].success and max(sizes) > 1


def test_lockstep_batches_do_not_depend_on_timing_even_with_faults():
    def batches(delays):
        seen = []

        def actor(turns):
            seen.append([turn.seed for turn in turns])
            return solving(turns)

        collect([Phone(step_seconds=d, reset_seconds=d, crashes=0.05) for d in delays], TASKS * 2, actor, retries=1)
        return seen

    assert batches([0, 0.002, 0.004]) == batches([0.004, 0, 0.001])


def test_an_error_in_the_policy_reaches_the_caller_and_is_no_device_fault():
    with pytest.raises(ZeroDivisionError):
        collect([Phone()], TASKS, lambda turns: 1 / 0)
