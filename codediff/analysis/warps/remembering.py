"""Repeats no run whose code, launch and arguments, and the parts of arrays that it read, are as they were."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from codediff.analysis.warps import running
from codediff.analysis.warps.memory import Argument, ArrayArgument, Memory, Reader
from codediff.analysis.warps.running import Run
from codediff.analysis.warps.sample import sample_of
from codediff.analysis.warps.sites import Site
from codediff.ir.ptx.module import Function
from codediff.ir.ptx.statements import Statement
from codediff.model.geometry import Dim3

# NumPy hands the GIL on at each small step, so runs side by side take twice as long as in a row.
_one_at_a_time = threading.Lock()


@dataclass
class _Last:
    run: Run | None = None
    reads: list[tuple[int, Any, int, Any]] = field(default_factory=list)  # argument, offsets, size and bytes


@functools.lru_cache(maxsize=8)
def _last(*key: object) -> _Last:
    return _Last()


def run(
    function: Function,
    sites: Sequence[Site],
    grid: Dim3 | None,
    block: Dim3,
    arguments: Sequence[Argument] | None,
    rare: frozenset[Statement],
) -> Run:
    given = list(arguments or ())
    readers = {n: a.read for n, a in enumerate(given) if isinstance(a, ArrayArgument) and a.read}
    described = tuple(replace(a, read=None) if isinstance(a, ArrayArgument) else a for a in given)
    last = _last(function, tuple(sites), grid, block, described, tuple(readers), rare)
    if last.run and all(np.array_equal(readers[n](at, size), found) for n, at, size, found in last.reads):  # type: ignore[arg-type]
        return last.run
    reads: list[tuple[int, Any, int, Any]] = []

    def noting(index: int) -> Reader:
        def read(offsets: Any, size: int) -> Any:
            reads.append((index, offsets, size, readers[index](offsets, size)))
            return reads[-1][-1]

        return read

    noted = [
        replace(a, read=noting(n)) if n in readers and isinstance(a, ArrayArgument) else a
        for n, a in enumerate(given)
    ]
    memory = Memory(function, noted)
    with _one_at_a_time:
        result = running.run(function, sites, sample_of(grid, block), memory, rare)
    memory.forget_contents()  # or the result would keep the user's arrays alive
    last.run, last.reads = result, reads
    return result
