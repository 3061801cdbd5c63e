import json
from collections import defaultdict
from itertools import product
from random import Random

import pytest
from stand_ins.replies import FORMAT

from rollout import AskUser, Back, DeviceFault, Finish, Home, LongPress, Swipe, Tap, Task, Type
from rollout.devices import check_device
from rollout.devices.phone import Phone
from rollout.devices.phone.apps import APPS
from rollout.devices.phone.device import SPARE_STEPS
from rollout.devices.phone.icons import icon
from rollout.devices.phone.words import WORDS

TEMPLATES = [template for template in Phone(named=True).templates() if template.split != "tour"]


def solve(phone, limit=40):
    actions = []
    while len(actions) < limit and not (actions and isinstance(actions[-1], Finish)):
        actions.append(phone.lesson().moves[0].action)
        phone.step(actions[-1])
    return actions


def tap(phone, word):
    return next(drill.action for drill in phone.lesson().drills if drill.thought == word)


def started(template, seed=0, **options):
    phone = Phone(**options)
    phone.reset(Task(template, seed))
    return phone


def random_action(rng):
    x, y = rng.randrange(-5, 101), rng.randrange(-5, 229)
    typed = Type(rng.choice(["milk", "mum", " ", "你好\n", "price"]))
    return rng.choice([*[Tap(x, y)] * 8, LongPress(x, y), LongPress(x, y), Swipe(x, y, 48, 112), typed, Back()])


def test_the_phone_keeps_the_device_contract():
    assert check_device(Phone()).screenshot.size == (96, 224)


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda template: template.name)
def test_solver_solves_50_seeds_and_none_is_solved_at_reset(template):
    lengths = []
    for seed in range(50):
        phone = started(template.name, seed)
        idle = phone.clone()
        idle.step(Finish())
        assert phone.judge().score == idle.judge().score == 0
        lengths.append(len(solve(phone)))
        assert phone.judge().success
    assert max(lengths) == template.max_steps - SPARE_STEPS - (template.split == "told")  # it has room to ask


def test_templates_cover_what_a_phone_needs():
    phones = [started(template.name, seed) for template in TEMPLATES for seed in range(2)]
    solutions = [solve(phone) for phone in phones]
    steps = [template.max_steps - SPARE_STEPS for template in TEMPLATES]
    assert len(TEMPLATES) >= 35 and (min(steps), max(steps)) == (2, 12)
    assert len({app.category for app in APPS.values()}) == 7
    assert {template.difficulty for template in TEMPLATES} == {"easy", "medium", "hard"}
    assert {type(a) for actions in solutions for a in actions} == {
        Tap,
        LongPress,
        Swipe,
        Type,
        Back,
        Home,
        AskUser,
        Finish,
    }
    assert {template.app for template in TEMPLATES if template.split == "held_out_app"} == {"school", "music"}


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda template: template.name)
def test_solver_recovers_from_random_play_and_labels_its_own_moves(template):
    for seed in range(4):
        phone, rng = started(template.name, seed, popups=0.1), Random(seed)
        for _ in range(25):
            action = random_action(rng)
            trial = phone.clone()
            trial.step(action)
            data = trial.snapshot()
            if phone.approves(action):
                assert not trial.judge().side_effects
            if data["apps"] == data["apps_at_start"]:
                phone = trial
        assert phone.approves(phone.lesson().moves[0].action)
        solve(phone)
        assert phone.judge().success


def test_the_named_suite_says_each_app_and_holds_out_only_moves_that_training_shows():
    plain, moves = Phone(), defaultdict(set)
    for template, seed in product(TEMPLATES, range(6)):
        phone, task = started(template.name, seed, named=True), Task(template.name, seed)
        said, usual = phone.observe().instruction, plain.reset(task).instruction
        assert said == f"In {' and '.join(template.apps)}, {usual[0].lower()}{usual[1:]}"
        moves[template.split] |= set(map(type, solve(phone)))
    assert moves["held_out_template"] | moves["held_out_app"] <= moves["train"]
    held = [sum(each.split == "held_out_template" for each in own) for own in (plain.templates(), TEMPLATES)]
    assert held == [5, 20]


def test_labels_approve_any_shortest_way_and_nothing_else():
    phone = started("chat.mute_chat")
    assert not phone.approves(tap(phone, "shop")) and not phone.approves(Finish())
    phone.step(tap(phone, "shop"))
    assert phone.approves(Back()) and phone.approves(Home())
    assert not phone.approves(tap(phone, "cart"))


def test_a_side_effect_is_named_and_fails_the_task():
    phone = started("settings.ask_battery")
    phone.step(tap(phone, "settings"))
    phone.step(tap(phone, "wifi"))
    solve(phone)
    assert phone.judge().side_effects == ("settings.switches.wifi",) and not phone.judge().success


@pytest.mark.parametrize(
    ("answer", "right"),
    [("{day} {gate}", True), (" {DAY}, {gate}.", True), ("{gate} {day}", False), ("{day} 1 2 3 4 5 6 7 8 9", False)],
)
def test_the_answer_sheet_takes_one_value_per_field(answer, right):
    phone = started("travel.ask_departure")
    fields = phone.snapshot()["job"]["question"]["fields"]
    phone.step(Finish(answer.format(**fields, DAY=fields["day"].upper())))
    assert phone.judge().success == right


def test_snapshots_survive_json_and_clones_are_independent():
    phone = started("shop.buy")
    phone.step(tap(phone, "shop"))
    screen, stored = phone.observe().screenshot, json.dumps(phone.snapshot())
    solve(phone.clone())
    assert json.dumps(phone.snapshot()) == stored
    other = Phone()
    other.restore(json.loads(stored))
    assert other.observe().screenshot == screen
    solve(other)
    assert other.judge().success
    with pytest.raises(ValueError, match="version 2"):
        other.restore(json.loads(stored) | {"version": 2})


def test_injected_data_is_no_side_effect():
    phone = started("chat.mute_chat")
    phone.inject(("shop", "points"), "0")
    solve(phone)
    assert phone.judge().success and phone.snapshot()["apps"]["shop"]["points"] == "0"


def test_layout_varies_with_the_seed():
    assert len({tap(started("shop.buy", seed), "shop") for seed in range(40)}) >= 10


@pytest.mark.parametrize("size", [(32, 32), (100, 217), (1080, 2400)])
def test_any_resolution_works(size):
    phone = started("chat.add_contact", width=size[0], height=size[1])
    solve(phone)
    assert phone.judge().success and phone.observe().screenshot.size == size


def test_every_word_has_its_own_icon():
    assert len({icon(word, 20).tobytes() for word in WORDS}) == len(WORDS)


def test_the_guessing_demonstrator_offers_every_button():
    phone = started("shop.add_to_cart")
    while phone.lesson().moves[0].thought != "add":
        phone.step(phone.lesson().moves[0].action)
    assert {move.thought for move in phone.lesson(guess=True).moves} == {"add", "save", "rate"}


def test_faults_happen_on_request():
    for options in ({"crashes": 1}, {"hangs": 1, "hang_seconds": 0.001}):
        with pytest.raises(DeviceFault):
            started("shop.buy", **options).step(Home())
    phone = started("shop.buy", dropped_taps=1)
    phone.step(tap(phone, "shop"))
    assert phone.snapshot()["app"] is None


def test_elements_come_only_when_wanted_and_change_no_pixel():
    plain, read = Phone(), Phone()
    read.show_elements(True)
    before, after = (phone.reset(Task("shop.buy", 0)) for phone in (plain, read))
    assert before.elements is None and before.screenshot == after.screenshot
    assert {element.text for element in after.elements} == set(APPS)


@pytest.mark.parametrize("options", [{}, {"popups": 0.3}, {"swapped": 1}, {"width": 100, "height": 231}], ids=str)
def test_every_template_is_solved_by_naming_elements(options):
    size = (options.get("width", 96), options.get("height", 224))
    for template in TEMPLATES:
        phone, action = started(template.name, **options), None
        phone.show_elements(True)
        elements = phone.observe().elements
        for _ in range(60):
            reply = FORMAT.write("", phone.lesson().moves[0].action, *size, elements)
            elements = phone.step(action := FORMAT.parse(reply, *size, elements=elements)).elements
            if isinstance(action, Finish):
                break
        assert phone.judge().success, template.name


def test_elements_are_the_words_that_are_drawn_where_they_are_drawn():
    rng, elements_of, roles = Random(0), {}, set()
    for template in TEMPLATES[::3]:
        phone = started(template.name, popups=0.1, swapped=0.3)
        phone.show_elements(True)
        for _ in range(40):
            seen = phone.step(phone.lesson().moves[0].action if rng.random() < 0.6 else random_action(rng))
            assert elements_of.setdefault(seen.screenshot.tobytes(), seen.elements) == seen.elements
            assert [e.box[1::-1] for e in seen.elements] == sorted(e.box[1::-1] for e in seen.elements)
            roles |= {element.role for element in seen.elements}
    assert roles == {"text", "button", "tab", "field", "switch", "list"}


def test_what_is_scrolled_away_behind_a_dialog_or_past_a_fields_end_is_not_listed():
    phone = Phone()
    phone.show_elements(True)

    def touch(word, how=Tap):
        return phone.step(how(*next(e for e in phone.observe().elements if e.text == word).centre)).elements

    phone.reset(Task("settings.tour", 0))
    touch("settings")
    hour = next(element.text for element in touch("alarms") if element.description)
    assert {element.text for element in touch(hour, LongPress)} == {hour, "delete", "snooze", "edit"}
    phone.step(Back())
    title, scrolling, *rows = touch("new")
    assert (title.text, scrolling.state, len(rows)) == ("new", ("scrollable",), 5)
    assert phone.step(Swipe(48, 180, 48, 40)).elements[2:] != rows
    phone.reset(Task("chat.send_message", 0))
    while not isinstance(action := phone.lesson().moves[0].action, Type):
        phone.step(action)
    assert [e.text for e in phone.step(Type("x" * 50)).elements if e.role == "field"] == ["x" * 24]
