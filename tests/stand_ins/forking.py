"""Runs `python -m MODULE ...` in a process that has torch imported already, which saves most of a short command."""

import multiprocessing
import os
import runpy
import sys
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["coach.training.launch", "coach.commands.evaluate", "transformers.models.qwen3_vl.modeling_qwen3_vl"]
)


def start(arguments, folder, log, env=None):
    """`arguments` are those after `python`. Both output streams go to the file `log`."""
    Path(log).write_text("")
    process = _CONTEXT.Process(target=_run, args=(list(map(str, arguments)), folder, log, dict(env or os.environ)))
    process.start()
    return process


def run(arguments, folder, log, env=None, timeout=300):
    """The exit status and the output."""
    process = start(arguments, folder, log, env)
    process.join(timeout)
    process.kill()
    process.join()
    return process.exitcode, Path(log).read_text()


def _run(arguments, folder, log, env):
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = [str(folder), *filter(None, env.get("PYTHONPATH", "").split(os.pathsep))]
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
