"""python -m coach.study"""

import sys

from coach.cli import main

if __name__ == "__main__":
    sys.exit(main(["study", *sys.argv[1:]]))
