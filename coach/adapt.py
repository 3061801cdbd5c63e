"""python -m coach.adapt"""

import sys

from coach.cli import main

if __name__ == "__main__":
    sys.exit(main(["adapt", *sys.argv[1:]]))
