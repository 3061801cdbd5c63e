"""Where a device runs: on a thread of its own, and optionally in a child process."""
