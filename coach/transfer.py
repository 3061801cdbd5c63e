"""python -m coach.transfer"""

import sys

from coach.cli import main

if __name__ == "__main__":
    sys.exit(main(["transfer", *sys.argv[1:]]))
