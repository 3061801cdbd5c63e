"""Education: courses, flash cards and grades. Held out from the warm start."""

from random import Random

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
from rollout.devices.phone.words import NUMBERS, SUBJECTS, TOPICS


def populate(rng: Random) -> Data:
    courses = {
        name: {"joined": index < 3, "lesson": "1", "grade": rng.choice(NUMBERS)}
        for index, name in enumerate(rng.sample(SUBJECTS, 7))
    }
    return {"courses": courses, "cards": dict.fromkeys(rng.sample(TOPICS, 3), False)}


app = App("school", "education", ("courses", "cards", "grades"), populate, held_out=True)


@app.screen
def courses(data: Data) -> Page:
    return Page(
        "courses", [Control(name, go("course", name), value=c["joined"]) for name, c in data["courses"].items()]
    )


@app.screen
def course(data: Data, name: str) -> Page:
    record = data["courses"][name]
    return Page(
        name,
        [Control("saved", value=record["joined"]), Control("next", value=record["lesson"])],
        [
            Control("enrol", [Put(("courses", name, "joined"), True)]),
            Control("lesson", go("lesson", name)),
            Control("leave", go("leave", name)),
        ],
    )


@app.screen
def lesson(data: Data, name: str) -> Page:
    return picker("lesson", NUMBERS[:5], lambda number: [Put(("courses", name, "lesson"), number), Close()])


@app.screen
def leave(data: Data, name: str) -> Page:
    return confirmation("leave", Put(("courses", name, "joined"), False), Close())


@app.screen
def cards(data: Data) -> Page:
    rows = [Control(name, hold=go("card_menu", name), value=pinned) for name, pinned in data["cards"].items()]
    return Page("cards", rows, corner=Control("new", go("new_card")))


@app.screen
def card_menu(data: Data, name: str) -> Page:
    return menu(
        name,
        Control("pin", [Put(("cards", name), True), Close()]),
        Control("delete", [Put(("cards", name), None), Close()]),
    )


@app.screen
def new_card(data: Data) -> Page:
    return form("new", "save", Put(("cards", TYPED), False), Close())


@app.screen
def grades(data: Data) -> Page:
    return Page("grades", [Control(name, value=c["grade"]) for name, c in data["courses"].items() if c["joined"]])


def _enrolled(name: str) -> Goal:
    return Goal(("courses", name, "joined"), True, ("courses", name, "enrol"))


def _left(name: str) -> Goal:
    return Goal(("courses", name, "joined"), False, ("courses", name, "leave", "confirm"))


@app.task(steps=5)
def join_course(apps: Data, rng: Random) -> Chore:
    name = pick(rng, apps["school"]["courses"], joined=False)
    return Chore(f"Enrol me in {name}", [_enrolled(name)])


@app.task(steps=3)
def ask_grade(apps: Data, rng: Random) -> Chore:
    name = pick(rng, apps["school"]["courses"], joined=True)
    grade = apps["school"]["courses"][name]["grade"]
    return Chore(f"What is my grade in {name}?", question=Question({"grade": grade}, ("grades",)))


@app.task(steps=6)
def go_to_lesson(apps: Data, rng: Random) -> Chore:
    name, number = pick(rng, apps["school"]["courses"], joined=True), rng.choice(NUMBERS[1:5])
    goal = Goal(("courses", name, "lesson"), number, ("courses", name, "lesson", number))
    return Chore(f"Move {name} to lesson {number}", [goal])


@app.task(steps=6)
def add_card(apps: Data, rng: Random) -> Chore:
    name = unused(rng, TOPICS, apps["school"]["cards"])
    return Chore(
        f"Make a study card for {name}", [Goal(("cards", name), False, ("cards", "new", f"type {name}", "save"))]
    )


@app.task(steps=5)
def delete_card(apps: Data, rng: Random) -> Chore:
    name = pick(rng, apps["school"]["cards"])
    return Chore(
        f"Get rid of the {name} study card", [Goal(("cards", name), None, ("cards", f"hold {name}", "delete"))]
    )


@app.task(steps=10)
def swap_course(apps: Data, rng: Random) -> Chore:
    old, new = (pick(rng, apps["school"]["courses"], joined=joined) for joined in (True, False))
    return Chore(f"Leave {old} and enrol me in {new}", [_left(old), _enrolled(new)])
