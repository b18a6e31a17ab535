"""Guards standard output."""

import contextlib
import os
import sys
from collections.abc import Iterator

import codediff


@contextlib.contextmanager
def printing() -> Iterator[None]:
    """A reader that stops early, as `head` does, leaves the exit status as it is."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again at exit
        if not isinstance(error, BrokenPipeError):
            raise codediff.Error(
                f"Could not write to standard output: {error.strerror}.",
                "Free some space, or send it elsewhere.",
            ) from None
