"""The arguments of `coach view`. Every command imports this file, so the rest is imported on use."""

import argparse

from coach.viewer.filters import OUTCOMES, Filters
from rollout.errors import InputError
from rollout.io.paths import typed_path

DEFAULT_LIMIT = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=typed_path, metavar="RUN", help="a run folder, which may still be training")
    add("--html", type=typed_path, metavar="FILE", help="write one self-contained page instead of serving")
    add("--port", type=int, help="where to serve, on this machine only (default: a free port)")
    add("--task", default="", metavar="NAME", help="a template, or a pattern such as 'shop.*'")
    add("--outcome", default="", choices=OUTCOMES, help="only episodes that ended this way")
    add("--iterations", default="", metavar="RANGE", help="such as 5, 3-8 or 10-")
    add("--limit", type=int, metavar="N", help=f"with --html: keep the newest N episodes (default: {DEFAULT_LIMIT})")


def run(arguments: argparse.Namespace) -> int:
    _check(arguments)
    filters = Filters(arguments.task, arguments.outcome, arguments.iterations)

    from coach.viewer.catalog import Catalog

    catalog = Catalog.of(arguments.run, waits=not arguments.html)
    if arguments.html:
        from coach.viewer.standalone import write_page

        print(write_page(catalog, filters, arguments.limit or DEFAULT_LIMIT, arguments.html))
    else:
        from coach.viewer.server import serve

        serve(catalog, filters, arguments.port or 0)
    return 0


def _check(arguments: argparse.Namespace) -> None:
    port, limit = arguments.port, arguments.limit
    if port is not None and arguments.html:
        raise InputError("--port: --html writes a file and serves nothing. Give only one of them.")
    if limit is not None and not arguments.html:
        raise InputError("--limit: the server shows every episode. Add --html FILE, or leave --limit out.")
    if limit is not None and limit < 1:
        raise InputError(f"--limit {limit}: would keep no episode. Give 1 or more.")
