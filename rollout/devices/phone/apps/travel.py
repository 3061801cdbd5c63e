"""Travel: flights, hotels and booked trips."""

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
    confirmation,
    go,
    pick,
    picker,
    unused,
)
from rollout.devices.phone.words import CITIES, DAYS, NUMBERS

SEATS = ("window", "aisle")


def _trip(data: Data, city: str, day: str) -> Data:
    return {"day": day, "gate": data["gates"][city], "seat": None, "checkin": False}


def populate(rng: Random) -> Data:
    data: Data = {"gates": {city: rng.choice(NUMBERS) for city in rng.sample(CITIES, 7)}, "stays": {}, "watched": {}}
    data["trips"] = {city: _trip(data, city, rng.choice(DAYS)) for city in list(data["gates"])[:3]}
    return data


app = App("travel", "travel", ("flights", "hotels", "trips"), populate)


@app.screen
def flights(data: Data) -> Page:
    return Page("flights", [Control(city, go("flight", city)) for city in data["gates"]])


@app.screen
def flight(data: Data, city: str) -> Page:
    return Page(
        city,
        [Control("saved", value=city in data["watched"]), Control("trips", value=city in data["trips"])],
        [Control("book", go("day", city)), Control("watch", [Put(("watched", city), True)])],
    )


@app.screen
def day(data: Data, city: str) -> Page:
    return picker("day", DAYS, lambda when: go("book", city, when))


@app.screen
def book(data: Data, city: str, when: str) -> Page:
    return confirmation("book", Put(("trips", city), _trip(data, city, when)), Close(2))


@app.screen
def hotels(data: Data) -> Page:
    return Page("hotels", [Control(city, go("nights", city), value=data["stays"].get(city)) for city in data["gates"]])


@app.screen
def nights(data: Data, city: str) -> Page:
    return picker("nights", NUMBERS[:5], lambda count: [Put(("stays", city), count), Close()])


@app.screen
def trips(data: Data) -> Page:
    return Page("trips", [Control(city, go("trip", city)) for city in data["trips"]])


@app.screen
def trip(data: Data, city: str) -> Page:
    return Page(
        city,
        [Control(fact, value=data["trips"][city][fact]) for fact in ("day", "gate")],
        [
            Control("checkin", [Put(("trips", city, "checkin"), True), Close()]),
            Control("seat", go("seat", city)),
            Control("delete", go("delete", city)),
        ],
    )


@app.screen
def seat(data: Data, city: str) -> Page:
    return picker("seat", SEATS, lambda side: [Put(("trips", city, "seat"), side), Close()])


@app.screen
def delete(data: Data, city: str) -> Page:
    return confirmation("delete", Put(("trips", city), None), Close(2))


def _new_flight(data: Data, rng: Random) -> tuple[str, str, Goal]:
    city, when = unused(rng, list(data["gates"]), data["trips"]), rng.choice(DAYS)
    return city, when, Goal(("trips", city), _trip(data, city, when), ("flights", city, "book", when, "confirm"))


def _stay(city: str, count: str) -> Goal:
    return Goal(("stays", city), count, ("hotels", city, count))


@app.task(steps=7)
def book_flight(apps: Data, rng: Random) -> Chore:
    city, when, goal = _new_flight(apps["travel"], rng)
    return Chore(f"Fly me to {city} on {when}", [goal])


@app.task(steps=6)
def book_hotel(apps: Data, rng: Random) -> Chore:
    city, count = pick(rng, apps["travel"]["gates"]), rng.choice(NUMBERS[1:5])
    return Chore(f"Stay in {city} for {count} nights", [_stay(city, count)])


@app.task(steps=6)
def cancel_trip(apps: Data, rng: Random) -> Chore:
    city = pick(rng, apps["travel"]["trips"])
    return Chore(f"Call off my trip to {city}", [Goal(("trips", city), None, ("trips", city, "delete", "confirm"))])


@app.task(steps=6)
def choose_seat(apps: Data, rng: Random) -> Chore:
    city, side = pick(rng, apps["travel"]["trips"]), rng.choice(SEATS)
    return Chore(f"Sit by the {side} to {city}", [Goal(("trips", city, "seat"), side, ("trips", city, "seat", side))])


@app.task(steps=4)
def ask_departure(apps: Data, rng: Random) -> Chore:
    city = pick(rng, apps["travel"]["trips"])
    fields = {fact: apps["travel"]["trips"][city][fact] for fact in ("day", "gate")}
    return Chore(f"Which day and gate for {city}?", question=Question(fields, ("trips", city)))


@app.task(steps=12, held_out=True)
def book_holiday(apps: Data, rng: Random) -> Chore:
    (city, when, goal), count = _new_flight(apps["travel"], rng), rng.choice(NUMBERS[1:5])
    return Chore(f"Fly me to {city} on {when} and stay for {count} nights", [goal, _stay(city, count)])
