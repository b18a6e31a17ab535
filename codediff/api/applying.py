"""Serve quick launches and tuned binaries to a whole program."""

import os

from codediff.results.applied import Applied


def apply(folder: str | os.PathLike[str] | None = None, *, optimize: bool = False) -> Applied:
    """Make unchanged code launch Numba kernels quickly, and the winners that `tune(run, store=folder)` kept.

    It holds on every thread, until the end of a `with` block or until the result's `undo()`. A launch that no
    winner is sure to fit runs the program's own kernel, and the result says why. With `optimize`, every other
    Numba kernel is treated as if it had `@codediff.optimize`.
    """
    if folder is None:
        return Applied(None, [], {}, optimize)
    from codediff.programs import store  # late, so that a program with no store does not pay for the tuner

    return Applied(os.fspath(folder), *store.read(folder), optimize)
