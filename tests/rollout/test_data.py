import gzip
import json
import math
import tracemalloc
from contextlib import suppress
from io import StringIO

import pyarrow.parquet
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from stand_ins.androidcontrol import FORMS, GOAL, SIZE, episode_row, png, write_forms, write_tfrecord

from prm.tables import read_table
from rollout import AskUser, Back, Finish, InputError, Key, LongPress, OpenApp, Swipe, Tap, Type, Wait
from rollout.actions import Action, action_to_json, scroll
from rollout.data import matches, read_demonstrations, rows
from rollout.data.androidcontrol import read_index
from rollout.data.rows import read_rows
from rollout.data.values import read_action

SAMPLES = ROOT.parent / "shared" / "samples"
SHOWN = [OpenApp("Planner"), Tap(30, 150), Type("oat [milk]"), scroll("down", *SIZE), Back()]
TABLE = """instruction,image,action,label,episode,step,executed
Buy milk,a.png,tap 30 150,1,one,1,
Buy milk,a.png,back,0,one,1,yes
Buy milk,b.png,"type milk, 2",0.5,one,2,
"""
JSON = st.recursive(
    st.none() | st.integers() | st.text(), lambda x: st.lists(x) | st.dictionaries(st.text(), x), max_leaves=5
)


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    return write_forms(tmp_path_factory.mktemp("forms"))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_demonstrations(forms, form):
    first, second = read_demonstrations(forms[form])
    assert [step.action for step in first.steps] == [step.action for step in second.steps] == SHOWN
    assert [step.screen.image().getpixel((0, 0))[0] for step in first.steps] == [0, 40, 80, 120, 160]
    assert {step.instruction for step in first.steps} == {GOAL}
    assert form == "gui-r1" or (second.name, second.steps[2].name) == ("episode_8", "episode_8_screenshot_2")
    assert "r1" in form or first.steps[2].thought == "Do step 2"


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs the public re-exports")
def test_the_public_samples_load(tmp_path):
    records = json.loads((SAMPLES / "androidcontrol-uir1.json").read_text())
    Image.new("1", (1440, 3120)).save(tmp_path / "stand-in.png")
    for name in [*(record["image"] for record in records), *(f"episode_140_screenshot_{n}.png" for n in range(3))]:
        (tmp_path / name).symlink_to("stand-in.png")
    steps = [s for e in read_demonstrations(SAMPLES / "androidcontrol-uir1.json", tmp_path) for s in e.steps]
    assert len(steps) == len(records) and steps[1].action == Tap(1027, 209)
    (atlas,) = read_demonstrations(SAMPLES / "androidcontrol-osatlas.jsonl", tmp_path)
    assert [step.action for step in atlas.steps] == [OpenApp("PocketBook"), LongPress(156, 849), Tap(1368, 271)]
    assert {step.name for step in atlas.steps} < read_index(SAMPLES / "androidcontrol-osatlas-index.txt")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{"episode_id": 3, "goal": "x", "actions": [', "is not valid JSON"),
        ("7", "must be a JSON object"),
        ('{"a": ' + "[" * 100_000, "limit of nesting"),
        ({"goal": None}, '"goal" is missing'),
        ({"actions": None}, "is no demonstration"),
        ({"actions": 3}, "3 should be a list"),
        ({"actions": [{"action_type": "fly"}]}, '"fly" is not an action'),
        ({"actions": [{"action_type": "click", "x": 1}]}, "needs 2 numbers"),
        ({"actions": [{"action_type": "click", "x": 900, "y": 1}]}, "off the screenshot, which is 100x200"),
        ({"actions": [{"x": 1}]}, '"action_type" is missing'),
        ({"actions": [{"action_type": "input_text"}]}, "type has no text"),
        ({"episode_id": 1}, "episode_1 is on an earlier row too"),
        ({"episode_id": math.nan}, '"episode_id" is NaN'),
        ({"step_instructions": ["One"]}, "do not pair up"),
        ({"screenshots_b64": ["AAAA"]}, "5 actions and only 1 screenshots"),
        ({"screenshots_b64": ["AAAA"] * 6}, "not a whole PNG"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_row_names_its_file_and_line(tmp_path, row, message):
    bad = row if isinstance(row, str) else json.dumps(episode_row(3) | row)
    (tmp_path / "steps.jsonl").write_text(f"{json.dumps(episode_row(1))}\n\n{bad}\n")
    with pytest.raises(InputError, match=rf"steps\.jsonl:3: .*{message}"):
        list(read_demonstrations(tmp_path / "steps.jsonl"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-30], "record [12]: is damaged"),
        (lambda data: gzip.compress(gzip.decompress(data)[:-9]), "record 2: is damaged"),
        (lambda data: gzip.compress(b"\xff" * 20), "record 1: is over the limit"),
        (gzip.decompress, "not a whole gzip TFRecord"),
    ],
)
def test_a_damaged_shard_is_named(tmp_path, damage, message):
    write_tfrecord(shard := tmp_path / "shard", (1, 2))
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(InputError, match=message):
        list(read_demonstrations(shard))


@given(st.lists(st.dictionaries(st.text(), JSON, max_size=3), max_size=5), st.booleans(), st.integers(1, 40))
def test_json_streams_whole_wherever_its_chunks_end(records, as_array, chunk):
    text = json.dumps(records, indent=1) if as_array else "".join(json.dumps(record) + "\n" for record in records)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "CHUNK", chunk)
        found = list(rows._json_objects(StringIO(text), "file"))
    assert [record for _, record in found] == records
    assert [line for line, _ in found] == [
        n for n, s in enumerate(text.split("\n"), 1) if s.startswith(" {" if as_array else "{")
    ]


def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak(steps):
        records = [
            {"image": f"episode_{n // 5}_screenshot_{n % 5}", "gt": "back", "task": "x" * 500} for n in range(steps)
        ]
        (tmp_path / "steps.json").write_text(json.dumps(records))
        tracemalloc.start()
        assert sum(1 for _ in rows.read_rows(tmp_path / "steps.json")) == steps
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(10_000) < 1.5 * peak(1000)


@pytest.mark.parametrize(
    ("words", "action"),
    [
        ("tap 30 150", Tap(30, 150)),
        ("Click(x=30, y=150.2)", Tap(30, 150)),
        ("tap 50% 100%", Tap(50, 199)),
        ("long press 3,4", LongPress(3, 4)),
        ("swipe 1 2 3 4", Swipe(1, 2, 3, 4)),
        ("SCROLL Down", scroll("down", *SIZE)),
        ('type "Back 2 (home)"', Type("Back 2 (home)")),
        ("type Text Mom back", Type("Text Mom back")),
        ("type (a) or (b)", Type("(a) or (b)")),
        ('type "a" or "b"', Type('"a" or "b"')),
        ("type [draft]", Type("[draft]")),
        ("type('milk')", Type("milk")),
        ("type_text milk", Type("milk")),
        ("ask User name?", AskUser("User name?")),
        ("swipe from (1, 2) to (3, 4)", Swipe(1, 2, 3, 4)),
        ("swipe x1=1 y1=2 x2=3 y2=4", Swipe(1, 2, 3, 4)),
        ("tap x30 y150", Tap(30, 150)),
        ("wait 2", Wait(2)),
        ("open app Clock", OpenApp("Clock")),
        ("open\xa0app Clock", OpenApp("Clock")),
        ("open  app Clock", OpenApp("Clock")),
        ("key Enter", Key("enter")),
        ("press_back", Back()),
        ("wait", Wait()),
        ("finish 7", Finish("7")),
        ("ask Which seat?", AskUser("Which seat?")),
    ],
)
def test_actions_are_read_as_people_type_them(words, action):
    assert read_action(words, SIZE) == action


@given(st.from_type(Action).filter(lambda action: 0 <= getattr(action, "seconds", 0) < math.inf), st.text())
def test_stored_actions_read_back_and_other_text_is_an_action_or_an_error(action, noise):
    assert read_action(json.dumps(action_to_json(action)), SIZE) == action
    for verb in ("", "tap ", "scroll ", "swipe "):
        with suppress(InputError), rows.Row("here", {}).reading():
            assert isinstance(read_action(verb + noise, SIZE), Action)


@pytest.mark.parametrize(
    ("action", "shown", "same"),
    [
        (Tap(30, 163), Tap(30, 150), True),
        (Tap(30, 165), Tap(30, 150), False),
        (LongPress(30, 150), Tap(30, 150), False),
        (Swipe(5, 90, 9, 10), scroll("down", *SIZE), True),
        (scroll("up", *SIZE), scroll("down", *SIZE), False),
        (Type("Oat milk please"), Type("oat milk"), True),
        (Type("rye bread"), Type("oat milk"), False),
        (OpenApp("clock "), OpenApp("Clock"), True),
        (Finish("done"), Finish(), True),
        (Finish("8"), Finish("7"), False),
        (Back(), Finish(), False),
    ],
)
def test_matching(action, shown, same):
    assert matches(action, shown, SIZE) is same


def load_table(folder, text, name="labels.csv"):
    for index, image in enumerate(("a.png", "b.png")):
        (folder / image).write_bytes(png(index))
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(read_table(folder / name))


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "My labels, May\n\n" + TABLE.replace("\nBuy milk,b", "\n,,,\n\nBuy milk,b"),
        TABLE.replace(",", ";")
        .replace("; 2", ", 2")
        .replace("0.5", "0,5")
        .replace("instruction;image", "Instruction; IMAGE "),
        TABLE.replace(",", "\t").replace("\t 2", ", 2").replace("\t1\tone", "\tTRUE\tone").replace("0.5", "50%"),
        TABLE.replace("a.png", "C:\\shots\\a.png").replace("0.5", "5e-1"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    ((first, second),) = [episode.steps for episode in load_table(tmp_path, text)]
    labels = [(label.candidate.action, label.value, label.source) for label in (*first.labels, *second.labels)]
    source = "file:labels.csv"
    assert labels == [(Tap(30, 150), 1, source), (Back(), 0, source), (Type("milk, 2"), 0.5, source)]
    assert [earlier.action for earlier in second.state.history] == [Back()]


def test_a_row_of_json_lines_may_name_its_source_and_split(tmp_path):
    row = {"instruction": "Go", "image": "a.png", "action": {"action_type": "wait"}, "label": False}
    (episode,) = load_table(tmp_path, json.dumps(row | {"source": "review", "split": "Val"}), "labels.jsonl")
    (label,) = episode.steps[0].labels
    assert (label.candidate.action, label.value, label.source, episode.split) == (Wait(), 0, "review", "validation")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("0.5", "5"), r'csv:4: "label" is 5'),
        (TABLE.replace("0.5", "nan"), r'csv:4: "label" is nan'),
        (TABLE.replace("0.5", "perhaps"), r'csv:4: "label" is "perhaps"'),
        (TABLE.replace(",0,", ",,"), r'csv:3: "label" is missing'),
        (TABLE.replace("b.png", "c.png"), r"csv:4: there is no screenshot c\.png"),
        (TABLE.replace("30 150", "0.3 0.75"), "csv:2: .*looks like shares"),
        (TABLE.replace("one,2", "one,0"), "csv:4: its step is out of order"),
        (TABLE.replace("one,1,yes", "two,1,yes"), 'csv:4: the episode "one" already ended'),
        (TABLE.replace("yes", "yes,extra"), "csv:3: has more cells"),
        (TABLE.replace("executed", "split").replace("yes", "test"), "csv:3: the task .* is in two splits"),
        (TABLE.replace("yes", '"yes'), "csv:3: a quote does not close"),
        (TABLE.replace("one,1,\n", 'one,1,"\n').replace("yes", 'yes"'), "csv:2: a quote does not close"),
        (TABLE.replace("one,1,yes", "1,yes"), "csv:3: has 6 of the header's 7 cells"),
        (TABLE.replace("executed", "Label"), 'the column "label" is repeated'),
        (TABLE.replace("back", "click 30 150"), r"csv:3: contradicts .*csv:2"),
        (TABLE.replace("yes", ""), "csv:2: no row says which action led to the next screen"),
        (TABLE.replace("one,1,\n", "one,1,1\n"), r"csv:3: is executed, and so is .*csv:2"),
        (TABLE.replace("one,2", ",2"), 'csv:4: "episode" is blank'),
        (TABLE.replace("one,2", "one,"), 'csv:4: "step" is missing'),
        (TABLE.replace("one", "NaN"), 'csv:2: "episode" is NaN'),
        (TABLE.replace("one", "#DIV/0!"), 'csv:2: "episode" is #DIV/0!'),
        (TABLE.replace("b.png", "other/b.png"), r"csv:4: there is no screenshot other/b\.png"),
        (TABLE.replace("30 150", "button 2 at 30"), "csv:2: .*should be only numbers"),
        (TABLE.replace("30 150", "y=30 x=50"), "csv:2: .*x before y"),
        (TABLE.replace("back", "type"), "csv:3: type has no text"),
        (TABLE.replace("back", "back twice"), "csv:3: back cannot take"),
        (TABLE.replace("action", "move"), "has no header"),
        (TABLE.encode("utf-16"), "is not UTF-8"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_bad_table_names_its_line_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_table(tmp_path, text)


def test_rows_on_one_line_are_not_one_episode(tmp_path):
    (tmp_path / "a.png").write_bytes(png(0))
    (tmp_path / "rows.json").write_text(json.dumps([{"image": "a.png", "gt": "back", "task": t} for t in "AB"]))
    assert [len(each.steps) for each in read_demonstrations(tmp_path / "rows.json")] == [1, 1]


def test_a_cell_may_span_lines(tmp_path):
    (episode,) = load_table(tmp_path, TABLE.replace("Buy milk", '"Buy\nmilk"'))
    assert [step.state.instruction for step in episode.steps] == ["Buy\nmilk"] * 2


def test_every_bad_row_is_listed_at_once(tmp_path):
    good = '{"instruction": "Go", "image": "a.png", "action": "back", "label": 1}'
    mistakes = {
        '"episode" is NaN': good.replace("}", ', "episode": NaN}'),
        "is not valid JSON": good[:-9],
        'the key "label" is repeated': good.replace("}", ', "label": 0}'),
        'the key "image" is repeated': good.replace("}", ', "Image": "b.png"}'),
        "Give text": good.replace('"Go"', '["Go"]'),
        "is off the screenshot": good.replace('"back"', '{"kind": "Tap", "x": 900, "y": 1}'),
        'Finish takes no "text"': good.replace('"back"', '{"kind": "Finish", "text": "7"}'),
        '"label" is 3': good.replace("1}", "3}"),
    }
    with pytest.raises(InputError) as raised:
        load_table(tmp_path, "\n".join([good, *mistakes.values(), good]), "labels.jsonl")
    for number, (cause, line) in enumerate(zip(mistakes, sorted(str(raised.value).splitlines()), strict=True), 2):
        assert f"labels.jsonl:{number}: " in line and cause in line


@pytest.mark.parametrize("read", [read_table, read_demonstrations])
def test_the_list_of_bad_rows_states_its_limit(tmp_path, read):
    (tmp_path / "rows.csv").write_text("instruction,image,action,label\n" + "Go,gone.png,back,1\n" * 500)
    with pytest.raises(InputError, match="past the limit of 100 that are listed") as raised:
        list(read(tmp_path / "rows.csv"))
    assert str(raised.value).count("there is no screenshot") == 100


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["1,1,1", "2,1,1", "1,2,1"], 'csv:4: the episode "1" already ended'),
        (["1,2,1", "1,1,1"], "csv:3: its step is out of order"),
        (["1,1,1", "1,2,0"], "csv:3: is labelled bad"),
    ],
)
def test_a_table_of_demonstrations_is_held_to_the_same_rules(tmp_path, rows, message):
    (tmp_path / "a.png").write_bytes(png(0))
    lines = ["episode,step,label,instruction,image,action", *(f"{row},Go,a.png,back" for row in rows)]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=message):
        list(read_demonstrations(tmp_path / "rows.csv"))


def test_a_parquet_page_that_fails_its_checksum_is_refused(tmp_path):
    path, table = tmp_path / "rows.parquet", pyarrow.table({"action": ["tap 10 20"]})
    pyarrow.parquet.write_table(table, path, compression="none", write_page_checksum=True, write_statistics=False)
    path.write_bytes(path.read_bytes().replace(b"tap 10", b"tap 90"))
    with pytest.raises(InputError, match="checksum"):
        list(read_rows(path))


@pytest.mark.parametrize("seconds", ["-1", "NaN", "1e999"])
def test_a_wait_needs_a_real_length(seconds):
    with pytest.raises(ValueError, match="no length of time"):
        read_action(f'{{"kind": "Wait", "seconds": {seconds}}}', SIZE)
