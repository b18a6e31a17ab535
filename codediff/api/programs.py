"""Capture a whole program's launches, and serve tuned binaries to it."""

import os

from codediff.model.errors import whole_number
from codediff.programs import store
from codediff.results.applied import Applied
from codediff.results.capture import Capture

DEFAULT_MAX_BYTES = 2**31


def capture(*, max_bytes: int = DEFAULT_MAX_BYTES) -> Capture:
    """Record every launch and copy under `with codediff.capture() as run:`, on any thread and at any depth.

    The arguments of a typical launch of each kernel are copied to the host, up to `max_bytes` in all (2 GiB).
    Without a GPU the kernels are recorded, and nothing is computed.
    """
    return Capture(whole_number("max_bytes", max_bytes, 0), _worst_first)


def _worst_first(run: Capture, name: str) -> list[str]:
    from codediff.api.inspection import cuda_stats  # late, since a table of a file's kernels needs `capture`

    return list(cuda_stats(run, entry=name).labels)


def apply(folder: str | os.PathLike[str] | None = None, *, optimize: bool = False) -> Applied:
    """Make unchanged code launch Numba kernels quickly, and the winners that `tune(run, store=folder)` kept.

    It holds on every thread, until the end of a `with` block or until the result's `undo()`. A launch that no
    winner is sure to fit runs the program's own kernel, and the result says why. With `optimize`, every other
    Numba kernel is treated as if it had `@codediff.optimize`.
    """
    if folder is None:
        return Applied(None, store.Store([], {}), optimize)
    found = store.read(folder)
    return Applied(os.fspath(folder), found, optimize)
