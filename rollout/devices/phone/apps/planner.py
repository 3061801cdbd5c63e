"""Productivity: a to-do list and notes."""

from random import Random

from rollout.devices.phone.apps.shop import in_cart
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
    confirmation,
    form,
    go,
    menu,
    pick,
    picker,
    unused,
)
from rollout.devices.phone.words import CHORES, COLOURS, TOPICS


def populate(rng: Random) -> Data:
    return {
        "todo": dict.fromkeys(rng.sample(CHORES, 7), False),
        "notes": {
            name: {"colour": rng.choice(COLOURS), "pin": False, "archive": False} for name in rng.sample(TOPICS, 4)
        },
    }


app = App("planner", "productivity", ("todo", "notes", "archive"), populate)


@app.screen
def todo(data: Data) -> Page:
    rows = [Control(name, [Put(("todo", name), not done)], value=done) for name, done in data["todo"].items()]
    return Page("todo", rows, corner=Control("new", go("new_todo")))


@app.screen
def new_todo(data: Data) -> Page:
    return form("new", "save", Put(("todo", TYPED), False), Close())


@app.screen
def notes(data: Data) -> Page:
    return Page("notes", _note_rows(data, archived=False))


@app.screen
def archive(data: Data) -> Page:
    return Page("archive", _note_rows(data, archived=True))


def _note_rows(data: Data, archived: bool) -> list[Control]:
    shown = [name for name, note in data["notes"].items() if note["archive"] == archived]
    return [Control(name, go("note", name), go("note_menu", name)) for name in shown]


@app.screen
def note(data: Data, name: str) -> Page:
    record = data["notes"][name]
    return Page(
        name,
        [Control("saved", value=record["colour"])],
        [
            Control("colour", go("colour", name)),
            Control("rename", go("rename", name)),
            Control("archive", [Put(("notes", name, "archive"), not record["archive"]), Close()]),
        ],
    )


@app.screen
def note_menu(data: Data, name: str) -> Page:
    return menu(
        name, Control("pin", [Put(("notes", name, "pin"), True), Close()]), Control("delete", go("delete", name))
    )


@app.screen
def delete(data: Data, name: str) -> Page:
    return confirmation("delete", Put(("notes", name), None), Close(2))


@app.screen
def colour(data: Data, name: str) -> Page:
    return picker("colour", COLOURS, lambda shade: [Put(("notes", name, "colour"), shade), Close()])


@app.screen
def rename(data: Data, name: str) -> Page:
    return form("rename", "save", Put(("notes", name), None), Put(("notes", TYPED), data["notes"][name]), Close(2))


def on_list(name: str) -> Goal:
    return Goal(("todo", name), False, ("todo", "new", f"type {name}", "save"), app="planner")


@app.task(steps=4)
def tick_todo(apps: Data, rng: Random) -> Chore:
    name = pick(rng, apps["planner"]["todo"])
    return Chore(f"Mark {name} as done", [Goal(("todo", name), True, ("todo", name))])


@app.task(steps=5)
def add_todo(apps: Data, rng: Random) -> Chore:
    name = unused(rng, CHORES, apps["planner"]["todo"])
    return Chore(f"Remind me about {name}", [on_list(name)])


@app.task(steps=6)
def delete_note(apps: Data, rng: Random) -> Chore:
    name = pick(rng, apps["planner"]["notes"])
    return Chore(
        f"Get rid of the {name} note", [Goal(("notes", name), None, ("notes", f"hold {name}", "delete", "confirm"))]
    )


@app.task(steps=6)
def colour_note(apps: Data, rng: Random) -> Chore:
    name = pick(rng, apps["planner"]["notes"])
    shade = unused(rng, COLOURS, [apps["planner"]["notes"][name]["colour"]])
    return Chore(
        f"Make the {name} note {shade}", [Goal(("notes", name, "colour"), shade, ("notes", name, "colour", shade))]
    )


@app.task(steps=10)
def list_and_shop(apps: Data, rng: Random) -> Chore:
    name = pick(rng, apps["shop"]["products"], cart=False)
    return Chore(f"List {name} as a todo, then shop for it", [on_list(name), in_cart(name)])


@app.task(steps=7, held_out=True)
def rename_note(apps: Data, rng: Random) -> Chore:
    records = apps["planner"]["notes"]
    old, new = pick(rng, records), unused(rng, TOPICS, records)
    route = ("notes", old, "rename", f"type {new}", "save")
    goals = [Goal(("notes", new), records[old], route), Goal(("notes", old), None, route)]
    return Chore(f"Rename the {old} note to {new}", goals)
