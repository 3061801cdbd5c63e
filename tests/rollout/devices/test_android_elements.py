"""Android's UI trees as elements. The trees are made up, in shapes that real apps have."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stand_ins.views import FLAGS, KEYBOARD, SYSTEM, View, as_message, write_dump, write_forest

from rollout import DeviceFault, Element
from rollout.devices.android.dumps import MAX_BYTES, read_dump
from rollout.devices.android.forest import read_forest
from rollout.devices.android.nodes import MAX_DEPTH, MAX_PARTS, read_nodes
from rollout.elements import MAX_ELEMENTS

SIZE = (100, 200)
SCREEN, ROW, LEFT, RIGHT = (0, 0, *SIZE), (0, 0, 100, 20), (0, 0, 40, 20), (80, 0, 100, 20)
NODE = '<node bounds="[0,0][9,9]">'


def screen(*views):
    return View("FrameLayout", SCREEN, children=list(views))


def row(*views, flags="clickable", bounds=ROW, **words):
    return View("LinearLayout", bounds, flags=flags, children=list(views), **words)


def text(words, bounds=LEFT):
    return View("TextView", bounds, words)


def read(*views):
    """From a dump, once the forest is seen to give the same."""
    elements = read_nodes(read_dump(write_dump(screen(*views)).encode()).roots, SCREEN)
    assert read_forest(as_message(write_forest(screen(*views))), SIZE) == elements
    return elements


def said(*views):
    return [(each.role, each.text, each.description, " ".join(each.state)) for each in read(*views)]


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (row(row(text("Zoë <&> 你好 😀"), flags=""), flags=""), ("text", "Zoë <&> 你好 😀", "", "")),
        (text("\u202a555 \xa00100\u202c\n\ue901"), ("text", "555 0100", "", "")),
        (View("ImageView", LEFT, description="Map"), ("image", "", "Map", "")),
        (View("ImageView", LEFT, description="Back", flags="clickable"), ("button", "", "Back", "clickable")),
        (View("ImageButton", LEFT, flags="clickable"), ("button", "", "", "clickable")),
        (
            View("Button", LEFT, "Send", "Send", flags="clickable disabled"),
            ("button", "Send", "", "clickable disabled"),
        ),
        (View("RadioButton", LEFT, "A", flags="clickable checkable checked"), ("radio", "A", "", "clickable checked")),
        (View("View", LEFT, "A", flags="clickable checkable"), ("checkbox", "A", "", "clickable")),
        (View("SeekBar", ROW, description="Volume"), ("slider", "", "Volume", "clickable")),
        (View("Spinner", ROW, flags="clickable", children=[text("Home")]), ("menu", "Home", "", "clickable")),
        (
            View("TabWidget", ROW, children=[row(text("Calls"), flags="selected")]),
            ("tab", "Calls", "", "clickable selected"),
        ),
        (View("ListView", ROW, children=[row(text("a.pdf"), flags="")]), ("button", "a.pdf", "", "clickable")),
        (row(text("Hello"), text("9:30"), flags="long-clickable"), ("text", "Hello, 9:30", "", "")),
        (row(text("Home"), flags="", description="Home"), ("text", "Home", "", "")),
        (row(row(text("Story")), description="Story"), ("button", "Story", "", "clickable")),
        (View("EditText", ROW, "Name", hint="Name"), ("field", "", "Name", "clickable")),
        (
            View("EditText", ROW, " a\nb ", hint="Name", flags="focused"),
            ("field", " a\nb ", "Name", "clickable focused"),
        ),
        (View("EditText", ROW, "ada", children=[text("Name"), text("ada")]), ("field", "ada", "Name", "clickable")),
        (
            View("EditText", ROW, "hunter2", hint="PIN", flags="password"),
            ("field", "*******", "PIN", "clickable password"),
        ),
        (View("EditText", ROW, "••2", flags="password"), ("field", "***", "", "clickable password")),
        (
            View("EditText", ROW, "hunter2", flags="password", children=[text("hunter2")]),
            ("field", "", "", "clickable password"),
        ),
    ],
)
def test_a_view_is_read_as_one_element(view, expected):
    assert said(view) == [expected]


def test_a_row_takes_its_name_from_what_takes_no_tap_itself():
    icon, more = View("ImageView", LEFT, description="Starred"), View("Button", RIGHT, "More", flags="clickable")
    assert said(row(icon, row(text("Ada"), text("Mobile"), flags=""), more), text("End")) == [
        ("button", "Ada, Mobile", "Starred", "clickable"),
        ("button", "More", "", "clickable"),
        ("text", "End", "", ""),
    ]
    crowded = read(row(*(text(str(number)) for number in range(MAX_PARTS + 1))))
    assert [each.text for each in crowded] == [", ".join(map(str, range(MAX_PARTS))), str(MAX_PARTS)]


def test_a_switch_is_its_row_unless_it_takes_taps_itself():
    passive, active = (View("Switch", RIGHT, flags=f"checkable checked {more}") for more in ("", "clickable"))
    assert read(row(text("Wi-Fi"), passive)) == [
        Element("switch", (0, 0, 99, 19), "Wi-Fi", "", ("clickable", "checked"))
    ]
    assert said(row(text("Wi-Fi"), active)) == [
        ("button", "Wi-Fi", "", "clickable"),
        ("switch", "", "Wi-Fi", "clickable checked"),
    ]


def test_a_clickable_page_or_list_does_not_swallow_its_text():
    assert [each.text for each in read(row(text("One"), text("Two"), bounds=SCREEN))] == ["One", "Two"]
    scrolling = View("RecyclerView", ROW, flags="scrollable clickable", children=[text("One")])
    assert said(View("ViewPager", ROW, flags="scrollable", children=[scrolling])) == [
        ("list", "", "", "scrollable"),
        ("text", "One", "", ""),
    ]


def test_the_centre_of_a_control_is_not_on_another_inside_it():
    middle = (30, 0, 60, 20)
    outer, inner = read(row(text("Trip"), View("Button", middle, "Delete", flags="clickable")))
    assert (outer.text, outer.box, inner.text) == ("Trip", (60, 0, 99, 19), "Delete")
    assert said(row(text("Ada"), View("ImageView", middle, flags="clickable"))) == [("button", "Ada", "", "clickable")]


def test_boxes_are_clipped_to_the_screen_and_to_what_scrolls():
    rows = [text("cut", (0, 40, 100, 60)), text("gone", (0, 60, 100, 80))]
    views = [View("ScrollView", (0, 10, 100, 50), flags="scrollable", children=rows), text("wide", (-9, 190, 150, 250))]
    views += [text("empty", (0, 0, 0, 0)), text("off", (100, 0, 200, 9)), View("TextView", ROW, "no", flags="hidden")]
    assert [(each.text, each.box) for each in read(*views)] == [
        ("", (0, 10, 99, 49)),
        ("cut", (0, 40, 99, 49)),
        ("wide", (0, 190, 99, 199)),
    ]


def test_a_forest_gives_the_app_first_and_nothing_of_or_under_the_keyboard():
    app = screen(text("cut", (0, 100, 100, 140)), text("under", (0, 150, 100, 170)))
    keys = View("FrameLayout", (0, 120, 100, 200), children=[View("Button", (0, 120, 9, 130), "q", flags="clickable")])
    forest = as_message(write_forest(app, (KEYBOARD, keys), (SYSTEM, text("9:30"))))
    forest.windows[0].tree.nodes[0].child_ids += [0, 99]  # itself, and a view that has gone
    forest.windows.reverse()
    assert [(each.text, each.box[3]) for each in read_forest(forest, SIZE)] == [("cut", 119), ("9:30", 19)]


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ("", "not XML"),
        ("ERROR: could not get idle state.", "not XML.*could not get idle state"),
        (write_dump(screen(text("cut short")))[:-20], "not XML"),
        ('<hierarchy rotation="0"/>', "no window"),
        ('<hierarchy><node bounds="[0,0][0,0]"/></hierarchy>', "no window"),
        ('<hierarchy><node bounds="[0,0][9,wide]"/></hierarchy>', "has the bounds"),
        (f'<!DOCTYPE a [<!ENTITY b "c">]>{NODE}&b;</node>', "DOCTYPE"),
        (NODE * (MAX_DEPTH + 1), "limit of 200 levels"),
        (NODE + f"{NODE}</node>" * MAX_ELEMENTS, "limit of 10,000 nodes"),
        (" " * (MAX_BYTES + 1), "limit of 8,000,000 bytes"),
    ],
    ids=lambda value: value[:24],
)
def test_what_is_no_screen_is_a_fault(xml, message):
    with pytest.raises(DeviceFault, match=message):
        read_dump(xml.encode())


def test_the_deepest_tree_is_read_and_a_deeper_forest_is_a_fault():
    view = text("deep")
    for _ in range(MAX_DEPTH - 3):
        view = row(view)
    assert [each.text for each in read(view)] == ["deep"]
    with pytest.raises(DeviceFault, match="limit of 200 levels"):
        read_forest(as_message(write_forest(screen(row(row(view))))), SIZE)


def views(words, flags, children):
    kinds = ("View", "TextView", "ImageView", "EditText", "Switch", "ListView", "TabWidget", "SeekBar")
    corner, side = st.integers(-20, 120), st.integers(0, 120)
    bounds = st.builds(lambda x, y, width, height: (x, y, x + width, y + height), corner, corner, side, side)
    chosen = st.lists(st.sampled_from(flags), max_size=3).map(" ".join)
    return st.builds(View, st.sampled_from(kinds), bounds, words, words, words, chosen, children)


def trees(words, flags):
    leaves = views(words, flags, st.just([]))
    return st.recursive(leaves, lambda inner: views(words, flags, st.lists(inner, max_size=4)), max_leaves=8)


def walk(view):
    return [view, *(each for child in view.children for each in walk(child))]


@given(trees(st.text('a <"&\n你', max_size=3), FLAGS))
def test_any_tree_gives_boxes_on_the_screen_and_no_password(tree):
    for view in walk(tree):
        view.text = "secret" if view.has("password") else view.text
    for element in read(tree):
        left, top, right, bottom = element.box
        assert 0 <= left <= right < SIZE[0] and 0 <= top <= bottom < SIZE[1]
        assert "secret" not in element.text + element.description


@given(trees(st.just(""), ("clickable", "long-clickable", "checkable", "selected")))
def test_no_text_on_the_screen_is_lost(tree):
    leaves = [view for view in walk(tree) if not view.children]
    for number, view in enumerate(leaves):
        view.text, view.bounds = f"<{number}>", (0, 10 * number, 50, 10 * number + 10)
    spoken = " ".join(f"{element.text} {element.description}" for element in read(tree))
    assert all(view.text in spoken for view in leaves[:20])
