"""Runs a command until it ends or our standard input closes, which it does even when the trainer is killed."""

import os
import signal
import subprocess
import sys
import threading


def main(command: list[str]) -> None:
    def watch_trainer() -> None:
        sys.stdin.buffer.read()
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch_trainer, daemon=True).start()
    try:
        print(f"The server ended with status {subprocess.call(command, stdin=subprocess.DEVNULL)}.", flush=True)
    except OSError as error:
        print(f"{command[0]} cannot be run: {error.strerror}.", flush=True)
    finally:
        os.killpg(0, signal.SIGKILL)  # the server's own children would keep the GPU's memory


if __name__ == "__main__":
    if os.getpgid(0) != os.getpid():
        sys.exit("The keeper kills its process group, so it must lead one.")
    main(sys.argv[1:])
