import shlex
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollout import InputError
from rollout.devices.android.quoting import UnsafeValue, fill_command
from rollout.devices.android.taskfile import read_tasks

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
        (CLEAN.replace("1e3", "a b").replace("cat level", "eval {level}"), '2: {level} cannot be kept as text.*"eval"'),
        (CLEAN + "secrets: {level: LEVEL}", "names both a secret and another value"),
        (CLEAN.replace("to {level}", "to {pin}") + "secrets: {pin: PIN}", "{pin} is a secret"),
        (CLEAN + "secrets: {pin: hunter2}", "9: each secret needs a name and an environment variable"),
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


AWKWARD = ("Buy  milk", "$(echo RAN)", "`echo RAN`", "it's", 'a"b\\"', "\\", "\\\\$x\\`", "*", "", ") ; # (", "2")


@pytest.mark.slow
@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    "command",
    [
        'printf %s "$(printf %s {v})"',
        'printf %s "$( (printf %s "$(printf %s \'{v}\')") )"',
        'printf %s "`printf %s {v}`"',
        'x=`printf %s "{v}"`; printf %s "$x"',
        'printf %s "$none{v}"',
        "printf %s {v}>&1 # it's {v}",
        "# don't\nprintf %s {v}",
        "cat <<END\n{v}\nEND",
        "cat <<-'END' | cat\n\t{v}\n\tEND",
        'cat <<END\n$(printf %s "{v}")\nEND',
        "cat >/dev/null <<END\nit's\nEND\nprintf %s {v}",
        "sh -c 'printf %s {v}'",
        "env sh -ec \"printf %s '{v}'\" 2>&1",
        "sh -c 'sh -c \"printf %s {v}\"'",
        "sh -c 'printf %s \"$1\"' sh {v}",
    ],
)
def test_a_value_stays_text_wherever_it_stands(shell, command):
    for value in AWKWARD:
        said = subprocess.check_output([shell, "-c", fill_command(command, {"v": value})], text=True)
        assert said.removesuffix("\n") == value


def test_a_script_for_su_is_quoted_once_for_each_shell():
    for start in ("su -c", "su 0 sh -c", "su root -c"):
        assert shlex.split(shlex.split(fill_command(start + " 'cat {v}'", {"v": "a 'b"}))[-1]) == ["cat", "a 'b"]


@pytest.mark.parametrize(
    "command",
    [
        "eval echo {v}",
        "echo echo {v} | sh > out",
        "echo echo {v} | su 0 2>&1",
        'x={v}; sh -c "echo $x"',
        "su -c echo {v}",
        "echo $(( {v} + 1 ))",
        "echo ${x:-{v}}",
        "[ {v} -eq 1 ]",
        "cat <<END\n{v}\nEND",
        "echo '{v}",
    ],
)
def test_a_value_that_cannot_stay_text_is_refused_unless_it_is_plain(command):
    with pytest.raises(UnsafeValue, match=r"^\{v\} cannot be kept as text"):
        fill_command(command, {"v": "a\nEND\necho RAN"})
    assert "12" in fill_command(command, {"v": "12"})


def test_every_bad_task_is_listed_at_once_without_its_commands(tmp_path):
    bad = "".join(f"  - {{name: t{n}, instruction: Go, setup: [{{login hunter2: now}}]}}\n" for n in range(30))
    with pytest.raises(InputError) as refused:
        read(tmp_path, f"tasks:\n{bad}  - {{name: T0, instruction: Go}}")
    lines = str(refused.value).splitlines()
    assert len(lines) == 31 and "is repeated" in lines[-1] and "hunter2" not in str(lines)
