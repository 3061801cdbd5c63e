import json

import pytest
from helpers import collect, phone_state, solving, train
from stand_ins.chat import completion, failure

from coach.collection.judging import open_user
from coach.config.devices import UserConfig
from coach.storage.runs import Run
from rollout import AskUser, Candidate, DeviceFault, Finish, InputError, Task
from rollout.devices.phone import Phone, solver
from rollout.formats import load_format
from rollout.worker.wire import METHODS

TOPICS = ("stars", "colour", "text", "seat")
QUESTION = (Candidate("", AskUser("Which\none?")),)


@pytest.mark.parametrize("topic", TOPICS)
def test_the_solver_asks_only_where_the_preference_is_left_open(topic):
    episodes = collect([Phone()], [Task(f"{kind}.{topic}", n) for n in range(5) for kind in ("ask", "told")], solving)
    assert all(episode.success for episode in episodes)
    for asking, told in zip(episodes[::2], episodes[1::2], strict=True):
        start, preference = told.steps[0].state.instruction.split(": ")
        assert asking.asked and not told.asked and len(asking.steps) == len(told.steps) + 1
        assert asking.steps[0].state.instruction == start
        assert asking.last_state.instruction == f"{start}\nQ: {topic}\nA: {preference}"


@pytest.mark.parametrize("topic", TOPICS)
@pytest.mark.parametrize("asks_afterwards", [False, True])
def test_a_lucky_guess_is_no_success(topic, asks_afterwards):
    phone = Phone()
    phone.reset(Task(f"ask.{topic}", 1))
    while (action := solver.next_move(phone.snapshot() | {"must_ask": False}, (96, 224)).action) != Finish():
        phone.step(action)
    for action in [AskUser("?")] * asks_afterwards + [Finish()]:
        phone.step(action)
    assert not phone.judge().success and not phone.judge().side_effects


def test_a_needless_question_wastes_a_step_and_never_reaches_the_device():
    class Deaf(Phone):
        def step(self, action):
            assert not isinstance(action, AskUser)
            return super().step(action)

    (episode,) = collect([Deaf()], [Task("told.seat", 0)], lambda turns: [QUESTION], max_steps=2)
    assert episode.end == "out_of_steps" and episode.last_state.instruction.endswith(
        "\nQ: Which one?\nA: up to you" * 2
    )
    phone = Phone()
    for kind, approved in (("told", False), ("ask", True)):
        phone.reset(Task(f"{kind}.seat", 0))
        assert phone.approves(AskUser("?")) == approved


def test_what_is_unsaid_crosses_a_workers_wire():
    seen, codec = Phone().reset(Task("ask.seat", 0)), METHODS["reset"][1]
    assert codec.load(json.loads(json.dumps(codec.dump(seen)))).unsaid == seen.unsaid in ("window", "aisle")


@pytest.mark.parametrize("name", ["ui-tars", "ui-tars-1.5", "qwen2.5-vl", "qwen3-vl"])
def test_a_pretrained_format_asks_only_if_the_recipe_lets_it(name):
    silent, asking, question = load_format(name, {}), load_format(name, {"asks": True}), AskUser("Which 'seat'?")
    text = asking.write("Unclear.", question, 1080, 2400)
    assert asking.parse(text, 1080, 2400) == question
    assert asking.messages(phone_state()) != silent.messages(phone_state())
    with pytest.raises(ValueError, match="no action"):
        silent.parse(text, 1080, 2400)


def test_a_chat_model_plays_the_user_and_its_failure_is_a_fault(chat):
    user = open_user(UserConfig(name="llm", args={"base_url": chat.url, "model": "m", "retries": 0}))
    chat.script = [completion("<think>Hm.</think> The window."), completion(""), failure(500)]
    assert user("Pick a seat", "window", "Which?") == "The window."
    asked = json.loads(chat.requests[0]["messages"][1]["content"])
    assert asked == {"task": "Pick a seat", "your_preferences": "window", "question": "Which?"}
    for _ in range(2):
        with pytest.raises(DeviceFault, match="the simulated user failed"):
            user("Pick a seat", "window", "Which?")


def test_training_asks_the_recipes_user(chat, tmp_path):
    user = ("user.name=llm", f"user.args={{base_url: '{chat.url}', model: m, retries: 0}}")
    chat.script, chat.answer = [failure(500)], lambda request: completion("By the wing.")
    overrides = (*user, "algorithm.name=sft", "algorithm.slips=0", "tasks.train=ask.seat", "budget.iterations=1")
    with pytest.raises(InputError, match="user: on a trial question"):
        train(tmp_path, *overrides)
    train(tmp_path, *overrides)
    assert all(e.steps[-1].state.instruction.endswith("A: By the wing.") for e in Run(tmp_path).episodes.read(1))
