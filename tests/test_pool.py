import math
from dataclasses import replace

import pytest
from helpers import phone_state

from coach.logs import episode_metrics
from coach.schema import Tasks
from coach.tasks import TaskSet
from rollout import Back, Candidate, Finish, Home, InputError, Outcome, Task
from rollout.devices import check_device
from rollout.devices.phone import Phone
from rollout.pool import collect
from rollout.store import EpisodeStore

TASKS = [Task("shop.buy", seed) for seed in range(5)]
LIMITS = {"shop.buy": 14}


def solving(turns):
    return [
        (Candidate("right", turn.device.lesson().moves[0].action, (1, 2), (-0.5, -1.5)), Candidate("?", None))
        for turn in turns
    ]


def test_episodes_do_not_depend_on_the_number_of_devices():
    one, three = (collect([Phone() for _ in range(count)], TASKS, LIMITS, solving, 0) for count in (1, 3))
    assert one.episodes == three.episodes and [episode.task for episode in one.episodes] == TASKS
    assert all(episode.success and episode.end == "finished" for episode in one.episodes)
    assert (one.usage.steps, one.usage.resets) == (sum(len(episode.steps) for episode in one.episodes), 5)


def test_an_invalid_reply_uses_a_step_and_never_reaches_the_device():
    played = collect(
        [Phone(crashes=1)], TASKS[:1], LIMITS, lambda turns: [(Candidate("?", None), Candidate("", Home()))], 0
    )
    assert (played.episodes[0].end, len(played.episodes[0].steps), played.usage.steps) == ("out_of_steps", 14, 0)


@pytest.mark.parametrize("method", ["reset", "step", "judge", "nan"])
def test_a_fault_is_never_a_reward(method):
    broken = Phone()
    setattr(broken, method, lambda *_: 1 / 0)
    if method == "nan":
        broken.judge = lambda: Outcome(math.nan)
    episodes = collect([broken, Phone()], TASKS[:2], LIMITS, solving, 0).episodes
    assert (episodes[0].end, episodes[0].outcome) == ("faulted", None) and episodes[0].fault
    metrics = episode_metrics(episodes)
    assert (metrics["train/success"], metrics["train/episodes"], metrics["train/faults"]) == (1, 1, 1)
    with pytest.raises(InputError, match="Phone"):
        check_device(broken)


def test_half_a_score_is_kept_but_is_no_success():
    phone = Phone()
    phone.judge = lambda: Outcome(0.5)
    (episode,) = collect([phone], TASKS[:1], LIMITS, lambda turns: [(Candidate("", Finish()),)], 0).episodes
    assert episode.outcome.score == 0.5 and not episode.success


def test_many_invalid_replies_bring_a_warning_with_examples(caplog):
    assert episode_metrics(collect([Phone()], TASKS[:1], LIMITS, solving, 0).episodes)["train/invalid_rate"] == 0.5
    assert "50% of replies do not parse, such as '?'" in caplog.text


def test_stored_episodes_come_back_whole(tmp_path):
    episodes = collect([Phone(), Phone(crashes=0.3)], TASKS, LIMITS, solving, 0).episodes
    store = EpisodeStore(tmp_path)
    store.write(3, episodes)
    loaded = store.read(3)
    assert loaded == episodes and {episode.end for episode in loaded} == {"finished", "faulted"}
    assert loaded[0].steps[2].state.screenshot.tobytes() == episodes[0].steps[2].state.screenshot.tobytes()
    assert loaded[0].steps[0].chosen.log_probs == (-0.5, -1.5)
    index = tmp_path / "000003.jsonl"
    index.write_text(index.read_text().replace('{"version": 1', '{"version": 2'))
    with pytest.raises(InputError, match="format version 2"):
        store.read(3)
    store.delete(3)
    assert not list(tmp_path.iterdir())


def test_a_prm_that_draws_on_the_screenshot_harms_nobody():
    state = replace(phone_state(), history=(Candidate("back", Back()),))
    before = state.screenshot.tobytes()
    state.screenshot.paste("red", (0, 0, 50, 50))
    assert state.screenshot.tobytes() == before


def test_training_validation_and_test_share_no_task():
    tasks = TaskSet(Tasks(train="shop.*"), Phone().templates())
    splits = [tasks.for_training(0, 1, 2000), *(tasks.for_evaluation(split, 2000) for split in ("validation", "test"))]
    assert len({task for split in splits for task in split}) == 6000
    assert len(tasks.train) == 6 and "shop.tour" not in tasks.train
