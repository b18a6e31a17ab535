"""Capture a whole program's launches."""

from codediff.model.errors import whole_number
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
