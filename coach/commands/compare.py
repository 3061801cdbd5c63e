"""The compare command. numpy and the rest are imported only once it runs, as every command loads this file."""

import argparse
import json
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from coach.config.comparison import ComparisonOptions, flag_of
from rollout.errors import InputError, refusal
from rollout.io.files import replacing
from rollout.io.paths import typed_path

FILES = {"html": "write a self-contained page", "csv": "write the curves' points", "pdf": "write the curves as charts"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=typed_path, metavar="RUN", help="a run, or a folder that holds runs")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    for kind, purpose in FILES.items():
        parser.add_argument(f"--{kind}", type=typed_path, metavar="FILE", help=purpose)
    parser.add_argument(
        "--target", metavar="X", help="validation success to reach (default: the study's, or the runs' budget.success)"
    )
    parser.add_argument(
        "--label-steps", metavar="N", help="also charge N device steps to arms that use pretraining labels"
    )
    parser.add_argument("--latency", metavar="S", help="seconds per device step in the projection (default: 2)")
    parser.add_argument("--devices", metavar="N", help="devices side by side in the projection (default: 1)")
    parser.add_argument("--subject", metavar="ARM", help="the arm to set against the baselines (default: the ssma arm)")


def run(arguments: argparse.Namespace) -> int:
    from coach.storage.comparisons import check_output

    options = _read_options(arguments)
    files = {kind: path for kind in FILES if (path := getattr(arguments, kind))}
    if len({os.path.realpath(path) for path in files.values()}) < len(files):
        raise InputError(f"--{', --'.join(files)}: two of them name the same file. Give each its own.")
    for kind, path in files.items():
        check_output(path, kind)

    figures, text = _compare(arguments.runs, options, _command(arguments.argv[1:]), files)
    print(json.dumps(figures) if arguments.json else text)
    for path in files.values():
        print(f"Wrote {path}.", file=sys.stderr)
    return 0


def report(runs: Sequence[Path], folder: Path, options: ComparisonOptions) -> str:
    """Writes comparison.json, .html, .csv and .pdf into `folder`, and returns the table."""
    from coach.storage.comparisons import check_study_files, study_files

    check_study_files(folder)
    paths = [Path(os.path.relpath(path)) for path in runs]  # the files get committed
    flags = [f"{flag_of(name)}={value}" for name, value in options.model_dump(exclude_defaults=True).items()]
    return _compare(paths, options, _command([*map(str, paths), *flags]), study_files(folder))[1]


def _compare(
    paths: Sequence[Path], options: ComparisonOptions, command: str, files: Mapping[str, Path]
) -> tuple[Any, str]:
    """Writes the files, and returns the figures and their text."""
    from coach.comparison import analysis, charts, records, stages, wording

    if records.has_stages(paths):
        if given := [flag_of(name) for name in options.model_dump(exclude_unset=True)]:
            raise InputError(f"{', '.join(given)}: runs with stages are not raced to a target. Leave that out.")
        figures, curves = stages.compare_stages(records.read_records(paths)[0], command), None
    else:
        comparison = analysis.compare(paths, options, command)
        figures, curves = comparison.figures, charts.build_charts(comparison) if files else []
    for kind, path in files.items():
        _write(path, _render(kind, figures, curves))
    return figures, (stages if curves is None else wording).render_text(figures)


def _render(kind: str, figures: Any, curves: Any) -> bytes:
    """Runs with stages have no curves."""
    from coach.comparison import drawing, exports, heatmaps, page  # matplotlib, which a table need not wait for

    if kind == "json":
        return f"{json.dumps(figures, indent=2)}\n".encode()
    if kind == "pdf":
        return heatmaps.render_pdf(figures) if curves is None else drawing.render_pdf(curves)
    if kind == "csv":
        return (heatmaps.render_csv(figures) if curves is None else exports.render_csv(curves)).encode()
    return (heatmaps.render_page(figures) if curves is None else page.render_page(figures, curves)).encode(
        errors="replace"
    )


def _read_options(arguments: argparse.Namespace) -> ComparisonOptions:
    given = {name: value for name in ComparisonOptions.model_fields if (value := getattr(arguments, name)) is not None}
    if given.get("target", "").endswith("%"):
        with suppress(ValueError):  # the model refuses it below
            given["target"] = round(float(given["target"][:-1]) / 100, 10)
    try:
        return ComparisonOptions.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        fix = " Give a share such as 0.8, or a percentage such as 80%." if name == "target" else ""
        raise InputError(refusal([flag_of(name)], {**problem, "input": getattr(arguments, name)}) + fix) from error


def _write(path: Path, content: bytes) -> None:
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_bytes(content)
            return
        with replacing(Path(os.path.realpath(path))) as partial:
            partial.write_bytes(content)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}. Choose another place.") from error


def _command(words: Sequence[str]) -> str:
    return shlex.join(["python", "-m", "coach.compare", *words])
