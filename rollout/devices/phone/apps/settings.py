"""Tools: switches, the display and alarms."""

from random import Random

from rollout.devices.phone.toolkit import (
    App,
    Chore,
    Close,
    Control,
    Data,
    Goal,
    Page,
    Put,
    Question,
    go,
    menu,
    pick,
    picker,
    unused,
)
from rollout.devices.phone.words import COLOURS, DAYS, NUMBERS

SWITCHES = ("wifi", "data", "nfc")
CHOICES = {"theme": COLOURS, "volume": NUMBERS[:5]}


def populate(rng: Random) -> Data:
    return {
        "switches": {name: rng.random() < 0.5 for name in SWITCHES},
        "battery": rng.choice(NUMBERS),
        "display": {name: rng.choice(options) for name, options in CHOICES.items()},
        "alarms": {hour: {"day": rng.choice(DAYS), "snooze": False} for hour in rng.sample(NUMBERS, 3)},
    }


app = App("settings", "tools", ("system", "display", "alarms"), populate)


@app.screen
def system(data: Data) -> Page:
    rows = [Control(name, [Put(("switches", name), not on)], value=on) for name, on in data["switches"].items()]
    return Page("system", [*rows, Control("battery", value=data["battery"])])


@app.screen
def display(data: Data) -> Page:
    return Page("display", [Control(name, go("choice", name), value=value) for name, value in data["display"].items()])


@app.screen
def choice(data: Data, name: str) -> Page:
    return picker(name, CHOICES[name], lambda value: [Put(("display", name), value), Close()])


@app.screen
def alarms(data: Data) -> Page:
    rows = [Control(hour, hold=go("alarm_menu", hour), value=alarm["day"]) for hour, alarm in data["alarms"].items()]
    return Page("alarms", rows, corner=Control("new", go("new_alarm")))


@app.screen
def alarm_menu(data: Data, hour: str) -> Page:
    return menu(
        hour,
        Control("delete", [Put(("alarms", hour), None), Close()]),
        Control("snooze", [Put(("alarms", hour, "snooze"), True), Close()]),
        Control("edit", go("alarm_day", hour)),
    )


@app.screen
def new_alarm(data: Data) -> Page:
    return picker("new", NUMBERS, lambda hour: go("alarm_day", hour))


@app.screen
def alarm_day(data: Data, hour: str) -> Page:
    return picker("day", DAYS, lambda day: [Put(("alarms", hour), {"day": day, "snooze": False}), Close(2)])


@app.task(steps=2)
def ask_battery(apps: Data, rng: Random) -> Chore:
    return Chore("How much battery is left?", question=Question({"battery": apps["settings"]["battery"]}, ("system",)))


@app.task(steps=3)
def flip_switch(apps: Data, rng: Random) -> Chore:
    name = rng.choice(SWITCHES)
    on = not apps["settings"]["switches"][name]
    return Chore(f"Turn {name} {'on' if on else 'off'}", [Goal(("switches", name), on, ("system", name))])


@app.task(steps=5)
def set_theme(apps: Data, rng: Random) -> Chore:
    shade = unused(rng, COLOURS, [apps["settings"]["display"]["theme"]])
    return Chore(f"Make the phone look {shade}", [Goal(("display", "theme"), shade, ("display", "theme", shade))])


@app.task(steps=7)
def add_alarm(apps: Data, rng: Random) -> Chore:
    hour, day = unused(rng, NUMBERS, apps["settings"]["alarms"]), rng.choice(DAYS)
    goal = Goal(("alarms", hour), {"day": day, "snooze": False}, ("alarms", "new", hour, day))
    return Chore(f"Wake me at {hour} on {day}", [goal])


@app.task(steps=5)
def delete_alarm(apps: Data, rng: Random) -> Chore:
    hour = pick(rng, apps["settings"]["alarms"])
    return Chore(f"Drop the alarm at {hour}", [Goal(("alarms", hour), None, ("alarms", f"hold {hour}", "delete"))])


@app.task(steps=6, held_out=True)
def move_alarm(apps: Data, rng: Random) -> Chore:
    hour = pick(rng, apps["settings"]["alarms"])
    day = unused(rng, DAYS, [apps["settings"]["alarms"][hour]["day"]])
    goal = Goal(("alarms", hour, "day"), day, ("alarms", f"hold {hour}", "edit", day))
    return Chore(f"Move the alarm at {hour} to {day}", [goal])
