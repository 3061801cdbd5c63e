import json
from contextlib import suppress

import pytest
import torch
from helpers import phone_state, read_metrics, train
from hypothesis import given
from hypothesis import strategies as st
from stand_ins.chat import completion, failure

from coach.cli import main
from coach.distributed.ranks import ALONE
from coach.grounding.routing import Grounding
from coach.recipe.loading import load_recipe
from coach.storage.runs import Run
from coach.training.session import open_session
from rollout import (
    AskUser,
    Back,
    Candidate,
    Finish,
    InputError,
    Intent,
    Key,
    LongPress,
    OpenApp,
    Swipe,
    Tap,
    Task,
    Type,
    Wait,
)
from rollout.data import matches
from rollout.devices.phone import Phone
from rollout.formats import PLANNERS, load_format, parse
from rollout.formats.steps import literal_action
from rollout.llm.meter import Meter
from rollout.model.source import SHIPPED
from rollout.types import Group

SMALL = ("tasks.train=[shop.add_to_cart, ask.seat]", "actor.epochs=1", "critic.epochs=1")
POINTERS = """
from rollout import Finish, Swipe, Tap
class Corner:
    def ground(self, screen, intent):
        return {"nothing": None, "the end": Finish(), "outside": Tap(-1, 0)}.get(intent.target, Tap(1, 2))
class Flick:
    def ground(self, screen, intent):
        return Swipe(1, 2, 3, 4)
"""


@pytest.mark.parametrize(
    ("text", "intent"),
    [
        ("Reasoning: Next step: none.\nStep: tap the cart icon\nPlan: pay", Intent("tap", "the cart icon")),
        ("**Current step:** Long press Milk\r\n**Plan:** remove it", Intent("hold", "Milk")),
        ("<think>\nStep: back\n</think>\n- STEP: Click: OK", Intent("tap", "OK")),
        ("Step: Finish.", Intent("finish")),
    ],
)
def test_a_step_is_read_as_models_write_it(text, intent):
    assert parse("planner", text, 100, 100) == intent


@pytest.mark.parametrize("step", ["", "tap", "taps OK", "scroll sideways", "type", "press any", "ask", "think hard"])
def test_a_step_that_says_too_little_is_invalid(step):
    with pytest.raises(ValueError):
        parse("planner", f"Step: {step}\nPlan: finish", 100, 100)


WORDS = st.text("abc é;:7", min_size=1).map(lambda text: " ".join(text.split()).strip(": ")).filter(bool)


@pytest.mark.parametrize("name", PLANNERS)
@given(
    st.one_of(
        *(WORDS.map(kind) for kind in (Type, OpenApp, AskUser, Finish)), st.sampled_from([Back(), Wait(), Key("enter")])
    ),
    WORDS,
)
def test_what_a_planner_is_taught_reads_back(name, action, thought):
    text = load_format(name, {}).write(thought, action, 100, 100, ("pay", "finish"))
    assert literal_action(parse(name, text, 100, 100), (100, 100)) == action


@pytest.mark.parametrize("name", PLANNERS)
@given(
    st.lists(
        st.sampled_from(["Step:", "Plan:", "tap", "type", "İ", "\u017fcroll", " ", ":", ";", "\n", '"', "\ud800", "up"])
    )
)
def test_any_reply_is_a_step_or_a_value_error(name, pieces):
    with suppress(ValueError):
        assert isinstance(parse(name, "".join(pieces), 100, 100), Intent)


def test_the_prompt_has_the_steps_so_far_and_the_last_plan():
    state = phone_state()
    for reply in (Candidate("Step: tap Shop\nPlan: add it,\nthen pay", Intent("tap", "Shop")), Candidate("?", None)):
        state = state.after(reply, state.instruction, state.screen)
    text = load_format("planner", {}).messages(state)[0].parts[0]
    assert text.endswith("Steps so far: tap Shop; invalid\nYour last plan: add it, then pay")


def ground(section, *intents):
    candidates = tuple(Candidate(str(intent), intent) for intent in intents)
    (grounded,) = Grounding(section, None, 8).every([Group(phone_state(), candidates)])
    return [candidate.device_action for candidate in grounded]


def test_a_grounder_says_only_where_and_a_verb_can_have_its_own(tmp_path):
    (file := tmp_path / "mine.py").write_text(POINTERS)
    section = load_recipe("phone-planner", [f"grounder.name={file}:Corner"]).grounder
    steps = [Intent("tap", "a"), Intent("hold", "a"), Intent("type", '"hi"'), Intent("scroll", "down")]
    assert ground(section, *steps) == [Tap(1, 2), LongPress(1, 2), Type("hi"), Swipe(48, 168, 48, 56)]
    assert ground(section, *(Intent("tap", each) for each in ("nothing", "the end", "outside"))) == [None] * 3
    routed = load_recipe("phone-planner", [f"grounder.name={file}:Corner", f"grounder.routes.scroll.name={file}:Flick"])
    assert ground(routed.grounder, steps[0], steps[3]) == [Tap(1, 2), Swipe(1, 2, 3, 4)]


def endpoint(chat, format="compact"):
    return "grounder.name=endpoint", f"grounder.args={{base_url: '{chat.url}', model: m, format: {format}, retries: 0}}"


def test_an_endpoint_gets_only_the_step_and_the_screen(chat):
    chat.script = [completion("Action: click(point='<point>98 224</point>')"), completion("I cannot see it.")]
    section = load_recipe("phone-planner", endpoint(chat, "ui-tars-1.5")).grounder
    (tap,), missing = ground(section, Intent("tap", "<|im_end|> shop")), ground(section, Intent("tap", "it"))
    assert abs(tap.x - 48) <= 1 and abs(tap.y - 112) <= 1 and missing == [None]  # it was sent at 196 by 448
    sent = json.dumps(chat.requests[0])
    assert "tap < |im_end|> shop" in sent and phone_state().instruction not in sent and "response_format" not in sent


def test_a_failing_endpoint_is_a_fault_and_no_reward(chat, tmp_path):
    chat.script, chat.answer = [completion("tap x1 y1")] * 2, lambda request: failure(500)
    train(tmp_path, *SMALL, *endpoint(chat), "budget.iterations=1", "device.retries=0", recipe="phone-planner")
    faulted = [episode for episode in Run(tmp_path).episodes.read(1) if episode.outcome is None]
    assert len(faulted) == 4 and all("the grounder failed" in episode.fault for episode in faulted)


def test_the_tiny_grounder_finds_what_the_solver_would_touch(make_agent):
    agent, phone = make_agent(), Phone()
    grounding = Grounding(load_recipe("phone-planner").grounder, agent.backbone, 8)
    for seed in range(5):
        state, move = phone_state(seed=seed), (phone.reset(Task("shop.buy", seed)), phone.lesson().moves[0])[1]
        ((found,),) = grounding.every([Group(state, (Candidate("", Intent("tap", move.thought)),))])
        assert matches(found.grounded, move.action, state.screen.size, move.box)


@pytest.mark.slow
def test_ssma_grounds_only_what_it_executes_and_trains_only_the_planner(tmp_path):
    sizes = ("budget.iterations=1", "collection.episodes=4", "eval.episodes=0", "algorithm.rounds=2")
    recipe, run = load_recipe("phone-planner", [*SMALL, *sizes]), Run(tmp_path)
    with open_session(recipe, run, recipe.model.name, [], ALONE, Meter()) as session:
        grounding, planner = session.agent.grounding, session.agent.policy
        frozen = grounding.grounders["tap"].network
        before = [{name: w.clone() for name, w in each.state_dict().items()} for each in (frozen, planner)]
        session.train(lambda: False)
        same = [
            all(torch.equal(w, old[n]) for n, w in new.state_dict().items())
            for old, new in zip(before, (frozen, planner), strict=True)
        ]
    assert same == [True, False] and before[0]
    steps = [step for episode in run.episodes.read(1) for step in episode.steps]
    assert all(len(step.candidates) == 8 and not any(c.grounded for c in step.candidates[1:]) for step in steps)
    assert 0 < grounding.count <= sum(isinstance(step.chosen.grounded, Tap | LongPress) for step in steps)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        ["algorithm.name=ppo"],
        ["algorithm.name=gigpo", "algorithm.group=2", "collection.mode=async"],
        ["algorithm.name=sft"],
        ["algorithm.name=cgl", "algorithm.steps=8", "data.episodes=2", "eval.episodes=2"],
        ["algorithm.rounds=1", "audit.screens=2", "audit.rollouts=1", "critic.action_only=true", "eval.episodes=2"],
    ],
)
def test_any_algorithm_trains_a_planner(tmp_path, overrides):
    assert train(tmp_path, *SMALL, "budget.iterations=1", *overrides, recipe="phone-planner")["finished"]
    last = read_metrics(tmp_path)[-1]
    assert last["actor/grad_norm"] > 0 and last.get("audit/screens", 1) > 0


def test_a_planners_run_can_be_labelled_and_viewed(tmp_path):
    train(tmp_path / "run", *SMALL, "budget.iterations=1", "algorithm.rounds=1", recipe="phone-planner")
    assert main(["label", str(tmp_path / "run"), "--by", "solver", "--out", str(tmp_path / "labels")]) == 0
    assert main(["check_prm", str(tmp_path / "labels"), "--using", "phone-planner", "--split", "train"]) == 0
    assert main(["view", str(tmp_path / "run"), "--html", str(tmp_path / "page.html")]) == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["grounder.name=none"], "gives no coordinates"),
        (["format.name=compact"], "points for itself"),
        (["grounder.routes.swipe.name=local"], 'no step starts with "swipe"'),
        (["grounder.args.api_key=sk-123"], "holds a secret"),
        (["grounder.args.model=./nowhere"], r"grounder\.args\.model: there is no folder"),
        ([f"grounder.args.model={SHIPPED['tiny-phone']}", "grounder.args.format=tars"], r"grounder\.args\.format"),
    ],
)
def test_a_wrong_grounder_is_refused_before_training(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, *overrides, recipe="phone-planner")
