"""`codediff` and `python -m codediff`."""

import gc
import sys

from codediff.support import collector


def main() -> int:
    with collector.relaxed():
        from codediff.ui.cli import main as command_line
    gc.freeze()  # or each full collection in a script that `run` starts would walk all of our modules
    return command_line.main()


if __name__ == "__main__":
    sys.exit(main())
