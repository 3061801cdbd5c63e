"""python -m coach.train"""

import sys

from coach.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
