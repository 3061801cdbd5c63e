"""Stands between a parent and one child, so that the child cannot outlive the parent.

Usage: guard.py CORE,CORE COMMAND... A byte on standard input asks the child to save and stop. The end of the input,
which comes however the parent dies, kills it. Only the standard library is imported, so this starts at once.
"""

import os
import signal
import subprocess
import sys
import threading


def main(cores: str, *command: str) -> int:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, map(int, cores.split(",")))  # all that the child starts inherits it
    signal.signal(signal.SIGTERM, lambda *_: None)  # a scheduler signals every process, and the child needs time
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError as error:
        sys.exit(f"{command[0]} cannot be run: {error.strerror}.")

    def listen() -> None:
        while os.read(0, 1):
            child.terminate()
        if sys.platform == "win32":
            child.kill()
        else:
            os.killpg(0, signal.SIGKILL)  # with whatever it started, such as a browser

    threading.Thread(target=listen, daemon=True).start()
    status = child.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
