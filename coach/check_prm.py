"""python -m coach.check_prm"""

import sys

from coach.cli import main

if __name__ == "__main__":
    sys.exit(main(["check_prm", *sys.argv[1:]]))
