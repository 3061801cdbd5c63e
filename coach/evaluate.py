"""python -m coach.evaluate"""

import sys

from coach.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
