"""Bounds the work of an analysis by counting its steps, so that the outcome does not depend on the machine's speed."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from codediff.model.errors import Refused

STEPS = 1_500_000  # a step is about one visit of an instruction, so these take some seconds
_left: ContextVar[list[int] | None] = ContextVar("steps left", default=None)


class TooMuchWork(Refused):
    """The budget is spent."""


@contextlib.contextmanager
def bounded() -> Iterator[None]:
    """What runs inside has a budget of its own."""
    token = _left.set([STEPS])
    try:
        yield
    finally:
        _left.reset(token)


def spend(steps: int = 1) -> None:
    """Every loop whose length is not linear in the code calls this. Outside `bounded` it costs nothing."""
    if left := _left.get():
        left[0] -= steps
        if left[0] < 0:
            raise TooMuchWork(
                "The kernel is too large or too tangled for this edit to be worked out in time.",
                "Leave the edit out, or split the kernel.",
            )
