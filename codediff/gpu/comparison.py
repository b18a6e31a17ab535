"""Compares what two launches left in an array."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codediff.gpu.workload import View

Array = NDArray[Any]
_NOISE_MARGIN = 8  # a few runs underestimate how far float atomics can wander
_NOISE_ULPS = 16


class Tolerance(NamedTuple):
    rtol: float = 0.0
    atol: float = 0.0


def fields(view: View, array: Array) -> Iterator[tuple[str, Array]]:
    """The array as plain numbers: a record's fields one by one, and bfloat16 widened."""
    if view.layout.bfloat16:
        yield view.name, (array.astype(np.uint32) << 16).view(np.float32)
    else:
        yield from _plain(view.name, array)


def _plain(name: str, array: Array) -> Iterator[tuple[str, Array]]:
    if array.dtype.names is None:
        yield name, array
    for member in array.dtype.names or ():
        yield from _plain(f"{name}.{member}", array[member])


def mismatch(name: str, got: Array, expected: Array, tolerance: Tolerance) -> str | None:
    """How they differ, if they do. NaNs must stand in the same places; their bits may differ."""
    with np.errstate(all="ignore"):
        if expected.dtype.kind == "c":
            equal = _equal(got.real, expected.real, tolerance) & _equal(got.imag, expected.imag, tolerance)
        else:
            equal = _equal(got, expected, tolerance)
    wrong = np.size(equal) - np.count_nonzero(equal)
    if not wrong:
        return None
    first = np.unravel_index(np.argmin(equal), np.shape(equal))
    where = ", ".join(map(str, first))
    return f"{wrong:,} of {got.size:,} values of {name} differ: {name}[{where}] is {got[first]!s}, not {expected[first]!s}"


def _equal(got: Array, expected: Array, tolerance: Tolerance) -> Any:
    equal = got == expected
    if any(tolerance) and expected.dtype.kind in "fiu":
        # The larger minus the smaller cannot wrap around, as a difference of unsigned integers can.
        gap = np.maximum(got, expected).astype(np.float64) - np.minimum(got, expected).astype(np.float64)
        gap = gap if expected.dtype.kind == "f" else np.maximum(gap, 1)
        equal |= np.isfinite(expected) & (
            gap <= tolerance.atol + tolerance.rtol * np.abs(expected.astype(np.float64))
        )
    if expected.dtype.kind != "f":
        return equal
    if not any(tolerance):
        equal &= np.signbit(got) == np.signbit(expected)
    return equal | (np.isnan(got) & np.isnan(expected))


def noise_tolerance(runs: Sequence[Array]) -> Tolerance | None:
    """What covers the spread of one kernel's runs; None if that is more than rounding explains."""
    if runs[0].dtype.kind not in "fc" or any(
        not np.array_equal(np.isnan(run), np.isnan(runs[0])) for run in runs
    ):
        return None
    with np.errstate(all="ignore"):
        spread = max(float(np.nan_to_num(np.abs(run - runs[0])).max()) for run in runs)
    size = float(np.abs(runs[0][np.isfinite(runs[0])]).max(initial=0))
    tolerance = Tolerance(_NOISE_ULPS * float(np.finfo(runs[0].dtype).eps), _NOISE_MARGIN * spread)
    return tolerance if tolerance.atol <= 0.05 * size else None


def reference_tolerance(view: View, expected: Array) -> Tolerance:
    """A reference sums in another order, so it gets half the type's digits."""
    if expected.dtype.kind not in "fc":
        return Tolerance()
    rtol = 2**-4 if view.layout.bfloat16 else float(np.sqrt(np.finfo(expected.dtype).eps))
    finite = np.abs(expected[np.isfinite(expected)])
    return Tolerance(rtol, rtol * float(np.median(finite)) if finite.size else 0.0)


def is_trivial(array: Array) -> bool:
    """Whether every element is the same."""
    if array.size < 2:
        return not array.size or array.tobytes() == bytes(array.nbytes)
    first = array[(0,) * array.ndim]
    is_nan = array.dtype.kind == "f" and np.isnan(first)
    return all((np.isnan(part) if is_nan else part == first).all() for part in (array.flat[:4096], array))
