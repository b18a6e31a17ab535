"""The decorator that makes a kernel fast on whatever GPU and arguments it meets, and its report."""

import atexit
import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from codediff.frontends.numba import decorating
from codediff.model.errors import Error, amount
from codediff.model.recipe import named_values
from codediff.optimizer import kernels, switch
from codediff.optimizer.options import Options

if TYPE_CHECKING:
    from codediff.results.applied import Optimized

Kernel = TypeVar("Kernel")


@overload
def optimize(kernel: Kernel, /) -> Kernel: ...
@overload
def optimize(
    *, edits: Any = None, rtol: float | None = None, atol: float | None = None
) -> Callable[[Kernel], Kernel]: ...
def optimize(
    kernel: Any = None, /, *, edits: Any = None, rtol: float | None = None, atol: float | None = None
) -> Any:
    """Put `@codediff.optimize` above `@cuda.jit`. The kernel is used as before, and its launches are quick.

    Once it has used enough GPU time, another process builds a few candidates, checks and times them, and the
    fastest takes over. With `edits`, as `tuning.decorator` gives them, it builds that recipe alone.
    """
    options = Options(
        None if edits is None else dict(named_values(edits)),
        None if rtol is None else amount("rtol", rtol),
        None if atol is None else amount("atol", atol),
    )
    return functools.partial(_decorated, options=options) if kernel is None else _decorated(kernel, options)


def optimized(wait: bool = False) -> "Optimized":
    """What `optimize` has made of each kernel so far, and why. With `wait`, the searches under way end first."""
    from codediff.optimizer.background import wait_for_all
    from codediff.results.applied import Optimized

    if wait:
        wait_for_all()
    return Optimized()


def _decorated(kernel: Any, options: Options) -> Any:
    if decorating.is_simulated(kernel):
        return kernel
    if not decorating.is_kernel(kernel):
        raise Error(
            f"optimize takes a kernel of Numba's, and was given a {type(kernel).__name__}.",
            "Put @codediff.optimize above @cuda.jit, and give its options by name, as in edits={...}.",
        )
    return kernels.decorate(kernel, options)


@atexit.register
def _report() -> None:
    if switch.wants_report() and (report := optimized()).kernels:
        print(report, file=sys.stderr)
