"""python -m coach.export"""

import sys

from coach.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
