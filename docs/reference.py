"""Prints reference.md from the recipe's schema, the built-in plug-ins and the commands' parsers: make reference"""

import argparse
import importlib
import inspect
import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from coach.algorithms.registry import ALGORITHMS, RecipeSchema
from coach.cli import build_parsers
from coach.config.fields import Section, under
from coach.config.schema import LEARNING_RATES, RESUMABLE
from coach.grounding.routing import BUILT_IN as GROUNDERS
from rollout import devices, formats
from rollout.devices.android.handset import HandsetOptions
from rollout.llm.options import EndpointOptions
from rollout.plugins import find_plugin
from rollout.worker.__main__ import build_parser

HEAD = """# Reference

`make reference` writes this page.

It lists the [recipe keys](#recipe-keys), the [plug-in arguments](#plug-in-arguments), the \
[command flags](#command-flags) and the [Python names](#python-names).

## Recipe keys

A key marked * may change when a run [resumes](commands.md#resume).
"""
COLUMNS = "| Key | Default | Range | Meaning |\n|---|---|---|---|"
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<", "max_length": "length ≤"}
PAGES = {
    **{"model": "models", "format": "formats", "grounder": "planner", "device": "devices", "user": "planner"},
    **{"split": "generalisation", "curriculum": "generalisation", "data": "continual", "continual": "continual"},
    **{"collection": "devices", "sglang": "cluster", "cluster": "cluster", "prm": "prm", "judge": "judges"},
    **{"grader": "judges", "algorithm": "algorithm", "audit": "troubleshooting", "eval": "commands"},
    **{"storage": "storage"},
}
PLUGINS = {"device": devices.BUILT_IN, "format": formats.BUILT_IN, "grounder": GROUNDERS}
# The plug-ins that take **options, and the table that lists those.
MORE_ARGUMENTS = {"adb": "adb options", "androidlab": "adb options", "endpoint": "Endpoint options"}
OPTIONS: dict[str, type[BaseModel]] = {"adb options": HandsetOptions, "Endpoint options": EndpointOptions}
MODULES = (
    *("coach.api", "coach.algorithms", "rollout", "rollout.devices", "rollout.devices.browser"),
    *("rollout.devices.phone", "rollout.formats", "rollout.data", "prm"),
)
ARGUMENT_COLUMNS = "| Argument | Default |\n|---|---|"


def shown(value: Any) -> str:
    if value is None or value == "":
        return ""
    if isinstance(value, str) and "\n" in value:
        return "Built in"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def row(key: str, field: FieldInfo) -> str:
    assert field.description, f"{key} has no description"
    default = "" if field.is_required() else shown(field.default)
    bounds = [
        f"{sign} {getattr(rule, name):,.10g}"
        for rule in field.metadata
        for name, sign in BOUNDS.items()
        if getattr(rule, name, None) is not None
    ]
    star = "*" * under(key, (*RESUMABLE, *LEARNING_RATES))
    return f"| `{key}`{star} | {default} | {', '.join(bounds)} | {field.description} |"


def table(name: str, section: type[Section], without: tuple[str, ...] = ()) -> Iterator[str]:
    yield COLUMNS
    yield from (row(f"{name}.{key}", field) for key, field in section.model_fields.items() if key not in without)


def recipe_keys() -> Iterator[str]:
    plain = {name: field for name, field in RecipeSchema.model_fields.items() if not isinstance(field.default, Section)}
    yield from (COLUMNS, "| `extends` | | | A recipe to build on: a file or a shipped name. |")
    yield from (row(name, field) for name, field in plain.items())
    for name, field in RecipeSchema.model_fields.items():
        if name not in plain:
            yield f"\n### [`{name}`]({PAGES[name]}.md)\n" if name in PAGES else f"\n### `{name}`\n"
            if name != "algorithm":
                yield from table(name, type(field.default))
                continue
            yield f"`algorithm.name` chooses among these. The default is `{field.default.name}`."
            for kind, entry in ALGORITHMS.items():
                yield f"\n#### `{kind}`\n\n{entry.summary}\n"
                yield from table(name, entry.config, without=("name",))


def plugin(section: str, name: str, built: type) -> Iterator[str]:
    yield f"\n### `{section}.name: {name}`\n"
    if described := inspect.getattr_static(built, "__init__").__doc__:
        yield inspect.cleandoc(described) + "\n"
    yield ARGUMENT_COLUMNS
    for each in inspect.signature(built).parameters.values():
        if each.kind is each.VAR_KEYWORD:
            more = MORE_ARGUMENTS[name]
            yield f"| Others | See [{more}](#{more.lower().replace(' ', '-')}) |"
        else:
            yield f"| `{each.name}` | {'Required' if each.default is each.empty else shown(each.default)} |"


def plugin_arguments() -> Iterator[str]:
    yield "\n## Plug-in arguments\n\nEach goes under its section's `args`, as in `device.args.width=128`."
    for section, built_in in PLUGINS.items():
        for name in built_in:
            yield from plugin(section, name, find_plugin(section, name, built_in))
    for title, options in OPTIONS.items():
        yield from (f"\n### {title}\n", ARGUMENT_COLUMNS)
        for name, field in options.model_fields.items():
            yield f"| `{name}` | {'Required' if field.is_required() else shown(field.default)} |"


def flag(action: argparse.Action) -> str:
    value = "{" + ",".join(action.choices) + "}" if action.choices else action.metavar or action.dest.upper()
    names = ", ".join(action.option_strings)
    written = names if action.nargs == 0 else f"{names} {value}".strip()
    return f"| `{written}` | {(action.help or '') % vars(action)} |"


def command_flags() -> Iterator[str]:
    yield "\n## Command flags"
    parsers = {f"coach.{name}": parser for name, parser in build_parsers()[1].items()}
    for module, parser in (parsers | {"rollout.worker": build_parser()}).items():
        yield f"\n### `python -m {module}`\n\n| Argument | Meaning |\n|---|---|"
        yield from (
            flag(action) for action in parser._actions if action.dest != "help" and action.help != argparse.SUPPRESS
        )


def python_names() -> Iterator[str]:
    yield "\n## Python names\n\n| Module | `__all__` |\n|---|---|"
    for module in MODULES:
        yield f"| `{module}` | {', '.join(f'`{name}`' for name in importlib.import_module(module).__all__)} |"


if __name__ == "__main__":
    print("\n".join([HEAD, *recipe_keys(), *plugin_arguments(), *command_flags(), *python_names()]))
