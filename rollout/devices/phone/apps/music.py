"""Entertainment: songs, playlists and radio. Held out from the warm start."""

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
    form,
    go,
    menu,
    pick,
    picker,
    unused,
)
from rollout.devices.phone.words import GENRES, NUMBERS, SONGS


def populate(rng: Random) -> Data:
    return {
        "songs": {
            name: {"stars": rng.choice(NUMBERS[:5]), "like": False, "queue": False} for name in rng.sample(SONGS, 7)
        },
        "lists": {name: [] for name in rng.sample(GENRES, 3)},
        "playing": None,
    }


app = App("music", "entertainment", ("songs", "lists", "radio"), populate, held_out=True)


def _song_rows(names: list[str]) -> list[Control]:
    return [Control(name, go("song", name), go("song_menu", name)) for name in names]


@app.screen
def songs(data: Data) -> Page:
    return Page("songs", _song_rows(list(data["songs"])), corner=Control("search", go("search")))


@app.screen
def search(data: Data) -> Page:
    return Page("search", _song_rows(list(data["songs"])), field=True)


@app.screen
def song(data: Data, name: str) -> Page:
    record = data["songs"][name]
    return Page(
        name,
        [Control("stars", value=record["stars"]), Control("saved", value=record["like"])],
        [Control("play", [Put(("playing",), name)]), Control("like", [Put(("songs", name, "like"), True)])],
    )


@app.screen
def song_menu(data: Data, name: str) -> Page:
    return menu(name, Control("add", go("add", name)), Control("queue", [Put(("songs", name, "queue"), True), Close()]))


@app.screen
def add(data: Data, name: str) -> Page:
    stored = data["lists"]
    return picker("add", stored, lambda title: [Put(("lists", title), sorted({*stored[title], name})), Close(2)])


@app.screen
def lists(data: Data) -> Page:
    rows = [Control(title, go("playlist", title)) for title in data["lists"]]
    return Page("lists", rows, corner=Control("new", go("new_list")))


@app.screen
def playlist(data: Data, title: str) -> Page:
    return Page(title, _song_rows(data["lists"][title]))


@app.screen
def new_list(data: Data) -> Page:
    return form("new", "save", Put(("lists", TYPED), []), Close())


@app.screen
def radio(data: Data) -> Page:
    return Page("radio", [Control(name, [Put(("playing",), name)], value=data["playing"] == name) for name in GENRES])


def _listed(name: str, title: str) -> Goal:
    return Goal(("lists", title), [name], ("songs", f"hold {name}", "add", title))


@app.task(steps=5)
def play_song(apps: Data, rng: Random) -> Chore:
    name = pick(rng, apps["music"]["songs"])
    return Chore(f"Play the song {name}", [Goal(("playing",), name, ("songs", name, "play"))])


@app.task(steps=4)
def play_radio(apps: Data, rng: Random) -> Chore:
    name = rng.choice(GENRES)
    return Chore(f"Put on {name} radio", [Goal(("playing",), name, ("radio", name))])


@app.task(steps=4)
def ask_stars(apps: Data, rng: Random) -> Chore:
    name = pick(rng, apps["music"]["songs"])
    stars = apps["music"]["songs"][name]["stars"]
    return Chore(f"How many stars has the song {name}?", question=Question({"stars": stars}, ("songs", name)))


@app.task(steps=6)
def add_to_list(apps: Data, rng: Random) -> Chore:
    name, title = pick(rng, apps["music"]["songs"]), pick(rng, apps["music"]["lists"])
    return Chore(f"Add the song {name} to my {title} list", [_listed(name, title)])


@app.task(steps=6)
def new_playlist(apps: Data, rng: Random) -> Chore:
    title = unused(rng, GENRES, apps["music"]["lists"])
    return Chore(
        f"Make a music list for {title}", [Goal(("lists", title), [], ("lists", "new", f"type {title}", "save"))]
    )


@app.task(steps=8)
def list_and_like(apps: Data, rng: Random) -> Chore:
    name, title = pick(rng, apps["music"]["songs"]), pick(rng, apps["music"]["lists"])
    liked = Goal(("songs", name, "like"), True, ("songs", name, "like"))
    return Chore(f"Add the song {name} to my {title} list and like it", [_listed(name, title), liked])
