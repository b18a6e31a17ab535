"""The command line. Exit status: 0 for success, 2 for a user's error, 1 for a difference under --exit-code
or a kernel that got worse under --against."""

import argparse
import re
import signal
import sys
import traceback
from collections.abc import Sequence

import codediff
from codediff.support.process import MORE_MEMORY
from codediff.support.text import printable
from codediff.ui.cli import arguments, run
from codediff.ui.cli.printing import printing

_NO_MEMORY = re.compile(
    r"\nMemoryError|[Cc]annot allocate memory|failed to map segment|can't start new thread"
)


def main(words: Sequence[str] | None = None) -> int:
    parsed = arguments.parse(sys.argv[1:] if words is None else words)
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", lambda **_: None)(errors="replace")
    try:
        return _run(parsed)
    except codediff.Error as error:
        return _complain(error)
    except (MemoryError, ImportError, RuntimeError, OSError) as error:
        if not _NO_MEMORY.search("".join(traceback.format_exception(error))):
            raise
        return _complain(codediff.Error("There is not enough memory for this.", MORE_MEMORY))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _complain(error: codediff.Error) -> int:
    message = f"codediff: {error.cause}\n{arguments.spelt_as_flags(error.fix)}".strip()
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)
    return 2


def _run(parsed: argparse.Namespace) -> int:
    """The other commands are imported late, since a script under `run` would wait for them."""
    if parsed.command == "run":
        return run.run(parsed)
    if parsed.command == "demo":
        from codediff.ui.cli import demo

        with printing():
            demo.run()
        return 0
    from codediff.ui.cli import file_commands

    return file_commands.run(parsed)
