import subprocess
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollout import InputError
from rollout.devices.android.taskfile import fill_command, read_tasks

CLEAN = """tasks:
  - name: café
    instruction: Set it to {level}
    max_steps: 10
    cases: [{level: 010}, {level: on}, {level: 1e3}, {level: null}]
    check:
      shell: cat level
      equals: "{level}"
"""


def read(tmp_path, content):
    path = tmp_path / "tasks.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_tasks(path)


def test_values_stay_as_they_were_typed(tmp_path):
    (task,) = read(tmp_path, CLEAN).tasks
    assert [task.values(seed)["level"] for seed in range(5)] == ["010", "on", "1e3", "null", "010"]
    assert not task.seeded and read(tmp_path, CLEAN.replace("to {level}", "to {seed}")).tasks[0].seeded


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        "# My tasks\n---\n\n" + CLEAN.replace("max_steps", "Max-Steps").replace("tasks:", "TASKS:"),
        CLEAN.replace("10\n", "10.0\n    setup:\n") + "apps:\nversion: 1",
        CLEAN.replace("  shell:", "- shell:"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "1: is empty"),
        ("- name: a", 'expected lines of "key: value"'),
        ("tasks:", '"tasks" is empty'),
        ("version: 2\nother: 1", "format version 2"),
        (CLEAN.replace("max_steps", "max_step"), '4: unknown key "max_step". Did you mean "max_steps"'),
        (CLEAN.replace("steps: 10", "steps: ten"), "4: max_steps is 'ten'"),
        (CLEAN.replace("    instruction: Set it to {level}\n", ""), '2: "instruction" is missing'),
        (CLEAN.replace("to {level}", "to {lvl}"), "{lvl}, which no case gives"),
        (CLEAN.replace('"{level}"', '"{levle}"'), '{levle}, which no case gives. Did you mean "level"'),
        (CLEAN.replace("cat level", "awk '{print}' {levl}"), "{levl}, which no case gives"),
        (CLEAN.replace("{level: on}", "{other: on}"), "same names"),
        (CLEAN.replace('"{level}"', "{level}"), "8: equals is .*Quote text"),
        (CLEAN.replace("shell:", "answer:"), "6: equals, contains and matches test a shell"),
        (CLEAN.replace('equals: "{level}"', "ui: {text: a}"), "exactly one of"),
        (CLEAN.replace('equals: "{level}"', "matches: ("), "no regular expression"),
        (CLEAN + "    solution: fly()", "fly is no action"),
        (CLEAN + CLEAN.removeprefix("tasks:\n"), '9: "café" is repeated'),
        (CLEAN.replace("café", "a b"), "Use only letters"),
        (CLEAN.encode("latin-1"), "Save it as UTF-8"),
        ("tasks: !!python/object/apply:os.getcwd []", "not a plain value"),
        ("tasks: " + "[" * 100, "nested past the limit"),
        ("tasks: &a [*a]", "past the limit"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, content, message):
    with pytest.raises(InputError, match=f"tasks.yaml:.*{message}"):
        read(tmp_path, content)


@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text(":-[]{}\n '\"&*!a1", max_size=4))
def test_any_damage_gives_tasks_or_a_message(tmp_path_factory, start, length, patch):
    with suppress(InputError):
        assert read(tmp_path_factory.getbasetemp(), CLEAN[:start] + patch + CLEAN[start + length :]).tasks


@given(st.text("'\"\\$`(); &|*{}v\né"), st.sampled_from(["a{v}b", "'a{v}b'", '"a{v}b"', "'a'{v}\"b\""]))
def test_a_value_stays_text_in_a_real_shell_however_it_is_quoted(value, word):
    command = fill_command(f"printf %s {word} '{{other}}' ${{v}}", {"v": value})
    assert subprocess.check_output(["sh", "-c", command], text=True, env={}) == f"a{value}b{{other}}"
