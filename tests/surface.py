"""All that a user's program may rely on, one fact on each line. `make reference` adds what is new to the list."""

import dataclasses
import importlib
import inspect
from pathlib import Path
from typing import Literal, get_args, get_origin

from coach.algorithms.registry import ALGORITHMS, CUSTOM, RecipeSchema
from coach.cli import build_parsers
from coach.config.comparison import ComparisonOptions
from coach.config.fields import Section
from coach.grounding.routing import BUILT_IN as GROUNDERS
from coach.recipe.loading import SHIPPED, TINY_MODELS
from coach.studies import resources, studyfile
from prm.plugins import BUILT_IN as PRMS
from rollout import devices, formats
from rollout.devices.android import handset, taskfile
from rollout.devices.browser import taskfile as web
from rollout.llm.options import EndpointOptions
from rollout.model import source
from rollout.plugins import find_plugin
from rollout.worker.__main__ import build_parser
from rollout.worker.server import build_app
from rollout.worker.wire import METHODS

MODULES = (
    *("coach.api", "coach.algorithms", "prm", "rollout"),
    *("rollout.data", "rollout.devices", "rollout.devices.browser", "rollout.devices.phone", "rollout.formats"),
)
PROMISED = Path(__file__).with_name("surface.txt")
BUILT_BY_US = ("Toolkit",)  # users get one, and never construct it


def arguments(name, function):
    for place, each in enumerate(p for p in inspect.signature(function).parameters.values() if p.name != "self"):
        by_place = each.kind is each.POSITIONAL_OR_KEYWORD
        optional = each.default is not each.empty or each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        yield f"{name}({f'{place}: ' * by_place}{each.name}{'=' * optional})"


def python_names():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            yield full
            if inspect.isfunction(value):
                yield from arguments(full, value)
            elif inspect.isclass(value) and not issubclass(value, Exception):
                if name not in BUILT_BY_US and not getattr(value, "_is_protocol", False):
                    yield from arguments(full, value.__init__)
                fields = [each.name for each in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
                for member in {*dir(value), *fields, *inspect.get_annotations(value)}:
                    if not member.startswith("_"):
                        yield f"{full}.{member}"
                        if inspect.isfunction(method := getattr(value, member, None)):
                            yield from arguments(f"{full}.{member}", method)


def flags():
    parsers = {f"coach.{name}": parser for name, parser in build_parsers()[1].items()}
    for module, parser in (parsers | {"rollout.worker": build_parser()}).items():
        assert importlib.util.find_spec(module)
        for action in parser._actions:
            for flag in action.option_strings or [action.dest.upper()]:
                yield from (f"python -m {module} {flag} {choice}".strip() for choice in ("", *(action.choices or ())))


def keys(prefix, model):
    for name, field in model.model_fields.items():
        yield f"{prefix}{name}"
        if get_origin(field.annotation) is Literal:
            yield from (f"{prefix}{name}={choice}" for choice in get_args(field.annotation))
        if isinstance(field.default, Section) and name != "algorithm":
            yield from keys(f"{prefix}{name}.", type(field.default))


def settings():
    yield from keys("recipe ", RecipeSchema)
    for name, entry in ALGORITHMS.items():
        yield from keys(f"recipe {name} algorithm.", entry.config)
        yield from [f"recipe {name} algorithm.name={name}"] * (name != CUSTOM)
    yield from (f"recipe extends={path.stem}" for path in (*SHIPPED.glob("*.yaml"), *TINY_MODELS.glob("*.yaml")))
    yield from (f"recipe model.name={name}" for name in (*source.SHIPPED, *source.UNTRAINED))
    yield from (f"recipe prm.name={name}" for name in PRMS)
    for section, built_in in (("device", devices.BUILT_IN), ("format", formats.BUILT_IN), ("grounder", GROUNDERS)):
        for name in built_in:
            yield f"recipe {section}.name={name}"
            taken = inspect.signature(find_plugin("", name, built_in)).parameters.values()
            yield from (f"recipe {name} {section}.args.{each.name}" for each in taken if each.kind != each.VAR_KEYWORD)
    yield from keys("recipe adb device.args.", handset.HandsetOptions)
    yield from keys("recipe llm args.", EndpointOptions)
    for prefix, model in (("", taskfile.TaskFile), ("tasks.", taskfile.TaskEntry), ("tasks.check.", taskfile.Check)):
        yield from keys(f"task file {prefix}", model)
    for prefix, model in (("", web.TaskFile), ("tasks.", web.TaskEntry), ("tasks.check.", web.Check)):
        yield from keys(f"browser task file {prefix}", model)
    yield from (f"study {key}" for key in studyfile.STUDY_KEYS)
    yield from (f"study {section}.{kind}" for section in ("resources", "per_run") for kind in resources.KINDS)
    yield from keys("study compare.", ComparisonOptions)
    yield from (f"worker {each.canonical}" for each in build_app(None, "").router.resources())
    yield from (f"worker method {name}" for name in METHODS)


def surface():
    return sorted({*python_names(), *flags(), *settings()})


if __name__ == "__main__":
    kept = PROMISED.read_text().splitlines()  # so that what has gone still fails the test
    PROMISED.write_text("\n".join(sorted({*kept, *surface()})) + "\n")
