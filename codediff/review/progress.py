"""Shows how far the work on many kernels has come, on standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from codediff.support.progress import progress_bar
from codediff.support.text import printable

Report = Callable[[str, int, int], None]  # what is counted, how many are done, and how many there are
_LINES, _LEAST_STEPS = 5, 10  # a log gets that many lines for each task of at least that many steps


def ignore(what: str, done: int, total: int) -> None:
    """A `Report` that shows nothing."""


@contextlib.contextmanager
def reporting(is_wanted: bool) -> Iterator[Report]:
    """One bar for all tasks on a terminal or in a notebook, and plain lines in a log."""
    if not (is_wanted and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        yield _log if is_wanted else ignore
        return
    tasks: dict[str, tuple[int, int]] = {}

    def update(what: str, done: int, total: int) -> None:
        tasks[what] = done, total
        finished, steps = map(sum, zip(*tasks.values(), strict=True))
        advance_to(100 * finished // steps)

    with progress_bar("Building kernels", 100) as advance_to:
        yield update


def _log(what: str, done: int, total: int) -> None:
    if total >= _LEAST_STEPS and done * _LINES // total > (done - 1) * _LINES // total:
        sys.stderr.write(printable(f"{done:,} of {total:,} {what}") + "\n")
