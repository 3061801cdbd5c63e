"""python -m coach.record: a person demonstrates tasks in a browser page."""

import argparse
import shlex
from contextlib import suppress
from functools import partial
from pathlib import Path

from coach.checks.precheck import precheck
from coach.recipe.unused import refuse_unused
from coach.storage.origins import Origin, find_origin
from coach.storage.runs import Run
from rollout.io.paths import typed_path
from rollout.llm.meter import metering
from rollout.pool import Actor
from rollout.pool.handle import DeviceHandle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", metavar="RUN_OR_RECIPE", help="names the device, and the policy that you can take over from")
    add("overrides", nargs="*", default=[], metavar="key.path=value", help="changes to the recipe")
    add("--out", type=typed_path, default=Path("runs", "recorded"), metavar="DIR", help="default: runs/recorded")
    add("--port", type=int, default=0, help="where to serve, on this machine only (default: a free port)")


def run(arguments: argparse.Namespace) -> int:
    origin, out = find_origin(arguments.target, arguments.overrides), Run(arguments.out)
    recipe = origin.recipe
    refuse_unused(origin.trained_with, recipe, "record")
    precheck(recipe)

    from coach.collection.devices import format_needs_elements, open_pool
    from coach.pages.serving import HOST, listen
    from coach.recording.recorder import Recorder
    from coach.recording.server import serve
    from coach.storage.played import open_for_episodes

    async def record(handle: DeviceHandle) -> None:
        recorder = Recorder(recipe, handle, out, partial(_load_actor, origin))
        print(f"Serving the recorder at http://{HOST}:{listener.getsockname()[1]}/\nPress Ctrl-C to stop.", flush=True)
        await serve(recorder, listener)

    one = recipe.device.model_copy(update={"count": 1})
    with listen(arguments.port) as listener, metering(*recipe.budget.judge_caps), suppress(KeyboardInterrupt):
        open_for_episodes(out)
        with open_pool(one, elements=format_needs_elements(recipe)) as pool:
            pool.on_each(record)
    folder = shlex.quote(str(out.folder))
    print(f"\n{len(out.episodes.batches())} episodes are in {folder}. To learn from them, set data.train={folder}")
    return 0


def _load_actor(origin: Origin) -> Actor:
    from coach.commands.play import load_actor  # which imports torch

    return load_actor(origin)
