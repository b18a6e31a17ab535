"""The signatures that a module's Numba kernels are known by, without a call."""

import contextlib
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from codediff.frontends.interception import swapped
from codediff.frontends.numba.gpu import ufuncs
from codediff.support.imports import when_imported

_uncompiled: "weakref.WeakKeyDictionary[Any, list[tuple[Any, ...]]]" = weakref.WeakKeyDictionary()


def signatures_of(kernel: Any) -> list[tuple[Any, ...]]:
    """Those that were declared or compiled, as Numba types. Empty for another compiler's kernel."""
    if ufuncs.is_ufunc(kernel):
        return ufuncs.signatures_of(kernel)
    if not hasattr(kernel, "specializations"):
        return []
    owners = kernel, *kernel.specializations.values()  # `forall` compiles into the latter
    compiled = (types for owner in owners for types, one in owner.overloads.items() if hasattr(one, "launch"))
    return list(dict.fromkeys((*compiled, *_uncompiled.get(kernel, ()))))


def signature_text(argtypes: tuple[Any, ...]) -> str:
    """`float32[:, ::1], int64`, as users write it."""
    return ", ".join(map(_type_text, argtypes))


def _type_text(argtype: Any) -> str:
    if not hasattr(argtype, "layout"):
        return str(argtype)
    axes = [":"] * argtype.ndim
    if axes and argtype.layout != "A":
        axes[0 if argtype.layout == "F" else -1] = "::1"
    return f"{'record' if hasattr(argtype.dtype, 'members') else argtype.dtype}[{', '.join(axes)}]"


@contextlib.contextmanager
def surviving_failures() -> Iterator[None]:
    """A declared kernel that does not compile would end its module's import. It is left for a later compile."""
    with contextlib.ExitStack() as stack:
        stack.callback(when_imported("numba.cuda", lambda: stack.enter_context(_lenient_jit())))
        yield


def _lenient_jit() -> contextlib.AbstractContextManager[None]:
    from numba import cuda
    from numba.core.errors import NumbaError
    from numba.cuda.core import errors, sigutils

    real = cuda.jit

    def jit(func_or_sig: Any = None, *args: Any, **options: Any) -> Any:
        declared = func_or_sig if isinstance(func_or_sig, list) else [func_or_sig]
        is_numbas = sys._getframe(1).f_globals.get("__name__", "").startswith("numba")
        if is_numbas or not all(map(sigutils.is_signature, declared)):
            return real(func_or_sig, *args, **options)

        def decorate(function: Any) -> Any:
            try:
                return real(func_or_sig, *args, **options)(function)
            except (NumbaError, errors.NumbaError):
                kernel = real(function, *args, **options)
                _uncompiled[kernel] = [tuple(sigutils.normalize_signature(one)[0]) for one in declared]
                return kernel

        return decorate

    return swapped(cuda, "jit", jit)
