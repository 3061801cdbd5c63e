"""python -m coach.record"""

from coach.cli import run_module

if __name__ == "__main__":
    run_module("record")
