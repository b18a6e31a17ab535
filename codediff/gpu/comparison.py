"""Compares what two launches left in an array."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codediff.gpu.messages import LargestError
from codediff.gpu.workload import View

Array = NDArray[Any]
_NOISE_MARGIN = 8  # a few runs underestimate how far float atomics can wander
_NOISE_ULPS = 16


class Tolerance(NamedTuple):
    rtol: float = 0.0
    atol: float = 0.0


class Numbers(NamedTuple):
    """An array with no gaps, as `compare` in helpers.ptx takes it."""

    length: int
    size: int
    kind: int


def numbers_of(view: View) -> Numbers | None:
    """An array's numbers, for a comparison on the GPU; None for an array that only NumPy can compare."""
    layout = view.layout
    kind = 3 if layout.bfloat16 else {"u": 0, "i": 1, "f": 2, "c": 2}.get(layout.dtype.kind)
    parts = 2 if layout.dtype.kind == "c" else 1
    size = layout.dtype.itemsize // parts
    if kind is None or size > 8 or not layout.dtype.isnative or layout.order is None:
        return None
    return Numbers(layout.size * parts, size, kind)


def fields(view: View, array: Array) -> Iterator[tuple[str, Array]]:
    """The array as plain numbers: a record's fields one by one, and bfloat16 widened."""
    if view.layout.bfloat16:
        yield view.name, (array.astype(np.uint32) << 16).view(np.float32)
    else:
        yield from _plain(view.name, array)


def field_names(view: View) -> list[str]:
    return [name for name, _ in _plain(view.name, np.empty(0, view.layout.dtype))]


def _plain(name: str, array: Array) -> Iterator[tuple[str, Array]]:
    if array.dtype.names is None:
        yield name, array
    for member in array.dtype.names or ():
        yield from _plain(f"{name}.{member}", array[member])


def mismatch(name: str, got: Array, expected: Array, tolerance: Tolerance) -> str | None:
    """How they differ, if they do. NaNs must stand in the same places; their bits may differ."""
    with np.errstate(all="ignore"):
        equal = np.logical_and.reduce([_equal(*pair, tolerance) for pair in _parts(got, expected)])
    wrong = np.size(equal) - np.count_nonzero(equal)
    if not wrong:
        return None
    first = np.unravel_index(np.argmin(equal), np.shape(equal))
    return mismatch_text(name, int(wrong), got.size, first, got[first], expected[first])


def mismatch_text(name: str, wrong: int, count: int, first: Sequence[Any], got: Any, expected: Any) -> str:
    where = ", ".join(map(str, first))
    return f"{wrong:,} of {count:,} values of {name} differ: {name}[{where}] is {got!s}, not {expected!s}"


def largest_error(got: Array, expected: Array) -> LargestError:
    """Among finite values; the relative one leaves out those that should be 0."""
    errors = [(0.0, 0.0)]
    for own, right in _parts(got, expected) if expected.dtype.kind in "fciu" else ():
        with np.errstate(all="ignore"):
            gap = np.abs(own.astype(np.float64) - right.astype(np.float64))
            gaps = gap, gap / np.abs(right.astype(np.float64))
        absolute, relative = (float(np.max(each, initial=0, where=np.isfinite(each))) for each in gaps)
        errors.append((absolute, relative))
    return largest(errors) or errors[0]


def largest(errors: Iterable[LargestError | None]) -> LargestError | None:
    known = [error for error in errors if error]
    return (max(error[0] for error in known), max(error[1] for error in known)) if known else None


def _parts(got: Array, expected: Array) -> list[tuple[Array, Array]]:
    return (
        [(got.real, expected.real), (got.imag, expected.imag)]
        if expected.dtype.kind == "c"
        else [(got, expected)]
    )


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
