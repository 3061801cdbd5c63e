"""The suite for models that read. Instructions name their apps, and more templates are held out.

Those use only the moves of the training templates, on controls that no training template needs.
"""

from random import Random

from rollout.devices.phone.toolkit import Chore, Data, Goal, Question, TaskKind, pick, unused
from rollout.devices.phone.words import NUMBERS


def naming(apps: list[str], instruction: str) -> str:
    return f"In {' and '.join(apps)}, {instruction[0].lower()}{instruction[1:]}"


def _flag(steps: int, wording: str, records: str, flag: str, route: str, **wanted: bool) -> TaskKind:
    """Sets a flag of one record. `records` is as "shop.products", and "{}" stands for the record's name."""
    app, kind = records.split(".")

    def write(apps: Data, rng: Random) -> Chore:
        name = pick(rng, apps[app][kind], **wanted)
        return Chore(wording.format(name), [Goal((kind, name, flag), True, tuple(route.format(name).split(", ")))])

    return TaskKind(write, steps, held_out=True)


def _fact(steps: int, wording: str, records: str, fact: str, route: str) -> TaskKind:
    """Asks for a fact of one record."""
    app, kind = records.split(".")

    def write(apps: Data, rng: Random) -> Chore:
        name = pick(rng, apps[app][kind])
        question = Question({fact: apps[app][kind][name][fact]}, tuple(route.format(name).split(", ")))
        return Chore(wording.format(name), question=question)

    return TaskKind(write, steps, held_out=True)


def _ask_points(apps: Data, rng: Random) -> Chore:
    return Chore("How many points has my account?", question=Question({"points": apps["shop"]["points"]}, ("account",)))


def _watch_flight(apps: Data, rng: Random) -> Chore:
    city = pick(rng, apps["travel"]["gates"])
    return Chore(f"Watch the flight to {city}", [Goal(("watched", city), True, ("flights", city, "watch"))])


def _set_volume(apps: Data, rng: Random) -> Chore:
    level = unused(rng, NUMBERS[:5], [apps["settings"]["display"]["volume"]])
    return Chore(f"Set the volume to {level}", [Goal(("display", "volume"), level, ("display", "volume", level))])


def _ask_theme(apps: Data, rng: Random) -> Chore:
    question = Question({"theme": apps["settings"]["display"]["theme"]}, ("display",))
    return Chore("Which theme has the display?", question=question)


EXTRA = {
    "shop.save_product": _flag(5, "Save {} for later", "shop.products", "saved", "store, {}, save"),
    "shop.gift_wrap": _flag(5, "Make {} in the cart a gift", "shop.products", "gift", "cart, hold {}, gift", cart=True),
    "shop.ask_points": TaskKind(_ask_points, 3, held_out=True),
    "planner.pin_note": _flag(5, "Pin the {} note", "planner.notes", "pin", "notes, hold {}, pin"),
    "planner.archive_note": _flag(5, "Archive the {} note", "planner.notes", "archive", "notes, {}, archive"),
    "planner.ask_colour": _fact(4, "What colour is the {} note?", "planner.notes", "colour", "notes, {}"),
    "chat.pin_chat": _flag(4, "Pin the chat with {}", "chat.people", "pin", "chats, hold {}, pin"),
    "chat.call_contact": _flag(4, "Call {}", "chat.people", "call", "chats, {}, call"),
    "travel.watch_flight": TaskKind(_watch_flight, 5, held_out=True),
    "travel.check_in": _flag(5, "Check in for my trip to {}", "travel.trips", "checkin", "trips, {}, checkin"),
    "travel.ask_day": _fact(4, "When is my trip to {}?", "travel.trips", "day", "trips, {}"),
    "settings.set_volume": TaskKind(_set_volume, 5, held_out=True),
    "settings.snooze_alarm": _flag(5, "Snooze the alarm at {}", "settings.alarms", "snooze", "alarms, hold {}, snooze"),
    "settings.ask_alarm": _fact(3, "On which day is the alarm at {}?", "settings.alarms", "day", "alarms"),
    "settings.ask_theme": TaskKind(_ask_theme, 3, held_out=True),
}
