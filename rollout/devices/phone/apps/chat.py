"""Communication: messages, contacts and calls."""

from random import Random

from rollout.devices.phone.apps.planner import on_list
from rollout.devices.phone.toolkit import (
    TYPED,
    App,
    Chore,
    Close,
    Control,
    Data,
    Goal,
    Page,
    Put,
    Question,
    confirmation,
    form,
    go,
    menu,
    pick,
    picker,
    unused,
)
from rollout.devices.phone.words import CHORES, CITIES, PEOPLE, REPLIES


def _contact(city: str) -> Data:
    return {"city": city, "mute": False, "pin": False, "block": False, "call": False}


def populate(rng: Random) -> Data:
    return {"people": {name: _contact(rng.choice(CITIES)) for name in rng.sample(PEOPLE, 5)}, "sent": {}}


app = App("chat", "communication", ("chats", "people", "calls"), populate)


@app.screen
def chats(data: Data) -> Page:
    return Page("chats", [Control(name, go("thread", name), go("chat_menu", name)) for name in data["people"]])


@app.screen
def thread(data: Data, name: str) -> Page:
    messages = [Control(text) for text in data["sent"].get(name, [])]
    return Page(
        name, messages, [Control("write", go("write", name)), Control("call", [Put(("people", name, "call"), True)])]
    )


@app.screen
def write(data: Data, name: str) -> Page:
    return form("write", "send", Put(("sent", name), [*data["sent"].get(name, []), TYPED]), Close())


@app.screen
def chat_menu(data: Data, name: str) -> Page:
    flags = [Control(flag, [Put(("people", name, flag), True), Close()]) for flag in ("mute", "pin")]
    return menu(name, *flags, Control("block", go("block", name)))


@app.screen
def block(data: Data, name: str) -> Page:
    return confirmation("block", Put(("people", name, "block"), True), Close(2))


@app.screen
def people(data: Data) -> Page:
    rows = [Control(name, go("person", name)) for name in data["people"]]
    return Page("people", rows, corner=Control("new", go("new_person")))


@app.screen
def person(data: Data, name: str) -> Page:
    return Page(name, [Control(fact, value=data["people"][name][fact]) for fact in ("city", "mute", "block")])


@app.screen
def new_person(data: Data) -> Page:
    return form("new", "next", *go("new_city", TYPED))


@app.screen
def new_city(data: Data, name: str) -> Page:
    return picker("city", CITIES, lambda city: [Put(("people", name), _contact(city)), Close(2)])


@app.screen
def calls(data: Data) -> Page:
    return Page("calls", [Control(name) for name, contact in data["people"].items() if contact["call"]])


def _message(name: str, text: str) -> Goal:
    return Goal(("sent", name), [text], ("chats", name, "write", f"type {text}", "send"))


@app.task(steps=4)
def mute_chat(apps: Data, rng: Random) -> Chore:
    name = pick(rng, apps["chat"]["people"])
    return Chore(
        f"Silence the chat with {name}", [Goal(("people", name, "mute"), True, ("chats", f"hold {name}", "mute"))]
    )


@app.task(steps=4)
def ask_city(apps: Data, rng: Random) -> Chore:
    name = pick(rng, apps["chat"]["people"])
    city = apps["chat"]["people"][name]["city"]
    return Chore(f"Where does {name} live?", question=Question({"city": city}, ("people", name)))


@app.task(steps=6)
def send_message(apps: Data, rng: Random) -> Chore:
    name, text = pick(rng, apps["chat"]["people"]), rng.choice(REPLIES)
    return Chore(f"Say {text} to {name}", [_message(name, text)])


@app.task(steps=5)
def block_contact(apps: Data, rng: Random) -> Chore:
    name = pick(rng, apps["chat"]["people"])
    goal = Goal(("people", name, "block"), True, ("chats", f"hold {name}", "block", "confirm"))
    return Chore(f"Stop {name} from reaching me", [goal])


@app.task(steps=8)
def add_contact(apps: Data, rng: Random) -> Chore:
    name, city = unused(rng, PEOPLE, apps["chat"]["people"]), rng.choice(CITIES)
    goal = Goal(("people", name), _contact(city), ("people", "new", f"type {name}", "next", city))
    return Chore(f"Add a contact {name} from {city}", [goal])


@app.task(steps=11, held_out=True)
def message_and_list(apps: Data, rng: Random) -> Chore:
    name, text = pick(rng, apps["chat"]["people"]), rng.choice(REPLIES)
    chore = unused(rng, CHORES, apps["planner"]["todo"])
    return Chore(f"Say {text} to {name}, then remind me about {chore}", [_message(name, text), on_list(chore)])
