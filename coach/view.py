"""python -m coach.view"""

import sys

from coach.cli import main

if __name__ == "__main__":
    sys.exit(main(["view", *sys.argv[1:]]))
