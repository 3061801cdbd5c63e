"""Prints reference.md from the recipe's schema: make reference"""

import json
from collections.abc import Iterator

from pydantic.fields import FieldInfo

from coach.algorithms.registry import ALGORITHMS, RecipeSchema
from coach.config.fields import Section
from coach.config.keys import under
from coach.config.schema import RESUMABLE

HEAD = """# Recipe reference

`make reference` writes this page from `coach/schema.py`. [Recipes](recipes.md) has the rules for writing one. \
A key marked * may change when a run [resumes](runs.md#resuming).
"""
COLUMNS = "| Key | Default | Range | Meaning |\n|---|---|---|---|"
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<", "max_length": "length ≤"}
PAGES = {
    **{"model": "models", "format": "formats", "grounder": "planner", "device": "devices", "user": "planner"},
    **{"split": "generalisation", "curriculum": "generalisation", "data": "continual", "continual": "continual"},
    **{"collection": "workers", "sglang": "sglang", "cluster": "cluster", "prm": "prm", "judge": "judges"},
    **{"grader": "judges", "algorithm": "algorithm", "audit": "algorithm", "eval": "runs", "storage": "storage"},
}


def row(key: str, field: FieldInfo) -> str:
    assert field.description, f"{key} has no description"
    value = None if field.is_required() else field.default
    default = "" if value is None else f"`{value if isinstance(value, str) else json.dumps(value)}`"
    bounds = [
        f"{sign} {getattr(rule, name):,.10g}"
        for rule in field.metadata
        for name, sign in BOUNDS.items()
        if getattr(rule, name, None) is not None
    ]
    return f"| `{key}`{'*' * under(key, RESUMABLE)} | {default} | {', '.join(bounds)} | {field.description} |"


def table(name: str, section: type[Section], without: tuple[str, ...] = ()) -> Iterator[str]:
    yield COLUMNS
    yield from (row(f"{name}.{key}", field) for key, field in section.model_fields.items() if key not in without)


def page() -> Iterator[str]:
    plain = {name: field for name, field in RecipeSchema.model_fields.items() if not isinstance(field.default, Section)}
    yield from (HEAD, COLUMNS, "| `extends` | | | A recipe to build on: a file or a shipped name. |")
    yield from (row(name, field) for name, field in plain.items())
    for name, field in RecipeSchema.model_fields.items():
        if name not in plain:
            yield f"\n## [`{name}`]({PAGES[name]}.md)\n" if name in PAGES else f"\n## `{name}`\n"
            if name != "algorithm":
                yield from table(name, type(field.default))
                continue
            yield f"`algorithm.name` chooses among these. The default is `{field.default.name}`."
            for kind, entry in ALGORITHMS.items():
                yield f"\n### `{kind}`\n\n{entry.summary}\n"
                yield from table(name, entry.config, without=("name",))


if __name__ == "__main__":
    print("\n".join(page()))
