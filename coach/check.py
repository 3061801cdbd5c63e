"""python -m coach.check RECIPE"""

import sys

from coach.cli import main

if __name__ == "__main__":
    sys.exit(main(["check", *sys.argv[1:]]))
