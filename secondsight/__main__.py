"""Entry point of `python -m secondsight`."""

import sys

from secondsight.cli import main

if __name__ == "__main__":  # spawned subprocesses import this module too
    sys.exit(main())
