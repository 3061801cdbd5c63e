"""python -m coach.compare"""

import sys

from coach.cli import main

if __name__ == "__main__":
    sys.exit(main(["compare", *sys.argv[1:]]))
