"""A script in the place of the person at the recorder's page, and of the reader of docs/own-app.md."""

import re
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs" / "own-app.md"
GROUPS = {
    "Bar": ("Latte", "Mocha", "Tea"),
    "Oven": ("Bagel", "Muffin", "Scone"),
    "Fridge": ("Juice", "Salad", "Yogurt"),
    "Alerts": ("Offers", "Receipts"),
    "Privacy": ("History", "Location"),
}


def guide_blocks(part):
    """The kind and text of each block: part 0 is the web app's, and part 1 the Android app's."""
    return re.findall(r"^```(\w+)\n(.*?)^```", GUIDE.read_text().split("\n## An Android app")[part], re.S | re.M)


class Person:
    def __init__(self, page, url, size):
        self.page, self.size = page, size
        page.goto(url)
        self._wait()

    def press(self, name):
        self.page.click(f"#{name}")
        self._wait()

    def start(self, template, instruction=""):
        self.page.select_option("#template", template)
        self.page.fill("#own", instruction)
        self.press("start")
        return self.page.text_content("#instruction")

    def touch(self, x, y, to=None, milliseconds=0):
        """In the device's pixels."""
        mouse = self.page.mouse
        mouse.move(*self._on_page(x, y))
        mouse.down()
        self.page.wait_for_timeout(milliseconds)
        mouse.move(*self._on_page(*(to or (x, y))))
        mouse.up()
        self._wait()

    def type(self, text):
        self.page.fill("#text", text)
        self.press("type")

    def finish(self):
        self.press("finish")
        return self.page.text_content("#notice")

    def _on_page(self, x, y):
        box = self.page.locator("#screen").bounding_box()
        return box["x"] + (x + 0.5) * box["width"] / self.size[0], box["y"] + (y + 0.5) * box["height"] / self.size[1]

    def _wait(self):
        self.page.locator("body:not(.busy) #template option").first.wait_for(state="attached", timeout=120_000)


def demonstrate_cafe(browser, recorder_url, cafe_url, times):
    """It cannot read a screenshot, so it keeps the café open in a tab of its own, to see where each button is."""
    size = {"width": 412, "height": 732}
    person, own = Person(browser.new_page(), recorder_url, tuple(size.values())), browser.new_page(viewport=size)
    for template in ("take_away", "eat_in", "turn_off", "book") * times:
        instruction = person.start(template)
        own.goto("about:blank")
        own.goto(cafe_url)
        for name in _path(instruction):
            control = own.get_by_placeholder(name).or_(own.get_by_role("button", name=name))
            box = control.bounding_box()
            person.touch(box["x"] + box["width"] / 3, box["y"] + box["height"] / 2)
            control.click()
            if name == "Name":
                person.type(instruction.rstrip(".").split()[-1])
        assert person.finish() == "Saved as a success.", instruction


def _path(instruction):
    if instruction.startswith("Book"):
        return ["Tables", "Name", "Book"]
    group, item = next((group, item) for group, items in GROUPS.items() for item in items if item in instruction)
    if instruction.startswith("Turn"):
        return ["Settings", group, item]
    return ["Menu", group, item, "Eat in" if "eat in" in instruction else "Take away"]
