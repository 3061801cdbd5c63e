"""Starts real workers, and finds processes that were left behind."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

TESTS = Path(__file__).parents[1]
MARK = "COACH_TEST_MARK"


class Worker:
    def __init__(self, *arguments, port=0, python=sys.executable, paths=(), env=None):
        path = os.pathsep.join(map(str, [*paths, TESTS, TESTS.parent]))
        self.command = [python, "-m", "rollout.worker", *map(str, arguments)]
        self.env, self.port = os.environ | {"PYTHONPATH": path} | (env or {}), port
        self.start()

    def start(self):
        command = [*self.command, "--port", str(self.port)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=self.env)
        with self.process.stdout as announced:
            line = announced.readline()
        assert line.startswith("Serving"), f"the worker exited with {self.process.wait()}"
        self.port = int(line.rpartition(":")[2])
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()


@contextmanager
def restarting(workers):
    """Starts again any worker that dies, as Docker would."""
    done = threading.Event()

    def watch(worker):
        while not done.wait(0.05):
            if worker.process.poll() is not None:
                worker.start()

    watchers = [threading.Thread(target=watch, args=(worker,)) for worker in workers]
    for watcher in watchers:
        watcher.start()
    try:
        yield
    finally:
        done.set()
        for watcher in watchers:
            watcher.join()


def left_behind(mark, patience=10):
    """The other processes whose environment holds the mark."""
    deadline = time.monotonic() + patience
    while True:
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get(MARK) == mark:
                    found.append(" ".join(process.cmdline()))
        if not found or time.monotonic() > deadline:
            return found
        time.sleep(0.1)
