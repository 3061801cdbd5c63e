"""Shopping: a store, a cart and a checkout."""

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
    menu,
    pick,
    picker,
)
from rollout.devices.phone.words import NUMBERS, PRODUCTS

ADDRESSES, PAYMENTS = ("house", "work"), ("card", "cash")


def populate(rng: Random) -> Data:
    names = rng.sample(PRODUCTS, 7)
    products = {
        name: {
            "price": rng.choice(NUMBERS),
            "stars": None,
            "saved": False,
            "cart": index < 3,
            "gift": False,
            "amount": "1",
        }
        for index, name in enumerate(names)
    }
    return {"products": products, "order": None, "points": rng.choice(NUMBERS)}


app = App("shop", "shopping", ("store", "cart", "account"), populate)


@app.screen
def store(data: Data) -> Page:
    return Page("store", [Control(name, go("product", name)) for name in data["products"]])


@app.screen
def product(data: Data, name: str) -> Page:
    item = data["products"][name]
    return Page(
        name,
        [Control(fact, value=item.get(fact)) for fact in ("price", "stars", "saved", "cart")],
        [
            Control("add", [Put(("products", name, "cart"), True)]),
            Control("save", [Put(("products", name, "saved"), True)]),
            Control("rate", go("number", name, "stars")),
        ],
    )


@app.screen
def number(data: Data, name: str, fact: str) -> Page:
    return picker(fact, NUMBERS[:5], lambda n: [Put(("products", name, fact), n), Close(1 if fact == "stars" else 2)])


@app.screen
def cart(data: Data) -> Page:
    rows = [
        Control(name, go("product", name), go("cart_menu", name), item["amount"])
        for name, item in data["products"].items()
        if item["cart"]
    ]
    return Page("cart", rows, corner=Control("pay", go("address")))


@app.screen
def cart_menu(data: Data, name: str) -> Page:
    return menu(
        name,
        Control("remove", [Put(("products", name, "cart"), False), Close()]),
        Control("amount", go("number", name, "amount")),
        Control("gift", [Put(("products", name, "gift"), True), Close()]),
    )


@app.screen
def address(data: Data) -> Page:
    return picker("send", ADDRESSES, lambda place: go("payment", place))


@app.screen
def payment(data: Data, place: str) -> Page:
    return picker("pay", PAYMENTS, lambda method: go("checkout", place, method))


@app.screen
def checkout(data: Data, place: str, method: str) -> Page:
    return confirmation("pay", Put(("order",), [place, method]), Close(3))


@app.screen
def account(data: Data) -> Page:
    return Page("account", [Control("points", value=data["points"]), Control("pay", value=bool(data["order"]))])


def in_cart(name: str) -> Goal:
    return Goal(("products", name, "cart"), True, ("store", name, "add"), app="shop")


@app.task(steps=5)
def add_to_cart(apps: Data, rng: Random) -> Chore:
    name = pick(rng, apps["shop"]["products"], cart=False)
    return Chore(f"Put {name} in the cart", [in_cart(name)])


@app.task(steps=4)
def ask_price(apps: Data, rng: Random) -> Chore:
    name = pick(rng, apps["shop"]["products"])
    price = apps["shop"]["products"][name]["price"]
    return Chore(f"What does {name} cost?", question=Question({"price": price}, ("store", name)))


@app.task(steps=5)
def remove_from_cart(apps: Data, rng: Random) -> Chore:
    name = pick(rng, apps["shop"]["products"], cart=True)
    return Chore(
        f"Take {name} out of the cart", [Goal(("products", name, "cart"), False, ("cart", f"hold {name}", "remove"))]
    )


@app.task(steps=6)
def rate_product(apps: Data, rng: Random) -> Chore:
    name, stars = pick(rng, apps["shop"]["products"]), rng.choice(NUMBERS[:5])
    return Chore(
        f"Give {name} {stars} stars", [Goal(("products", name, "stars"), stars, ("store", name, "rate", stars))]
    )


@app.task(steps=11)
def buy(apps: Data, rng: Random) -> Chore:
    name, place, method = pick(rng, apps["shop"]["products"], cart=False), rng.choice(ADDRESSES), rng.choice(PAYMENTS)
    order = Goal(("order",), [place, method], ("cart", "pay", place, method, "confirm"))
    return Chore(f"Add {name} and order to {place} by {method}", [in_cart(name), order])


@app.task(steps=6, held_out=True)
def change_amount(apps: Data, rng: Random) -> Chore:
    name, amount = pick(rng, apps["shop"]["products"], cart=True), rng.choice(NUMBERS[1:5])
    goal = Goal(("products", name, "amount"), amount, ("cart", f"hold {name}", "amount", amount))
    return Chore(f"Set the amount of {name} in the cart to {amount}", [goal])
