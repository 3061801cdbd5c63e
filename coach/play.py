"""python -m coach.play"""

import sys

from coach.cli import main

if __name__ == "__main__":
    sys.exit(main(["play", *sys.argv[1:]]))
