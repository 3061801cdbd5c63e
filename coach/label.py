"""python -m coach.label"""

import sys

from coach.cli import main

if __name__ == "__main__":
    sys.exit(main(["label", *sys.argv[1:]]))
