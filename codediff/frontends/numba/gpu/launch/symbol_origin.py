"""Finds the Python function and the argument types behind the symbol of a Numba kernel."""

import functools
import gc
import re
import sys
import traceback
import types
from collections.abc import Iterator, Sequence
from typing import Any

from numba.cuda import itanium_mangler
from numba.cuda.dispatcher import CUDADispatcher
from numba.cuda.flags import CUDAFlags
from numba.cuda.typing.typeof import Purpose, typeof

from codediff.toolchain.symbols import short_name

_DEPTH, _LEAVES = 3, (types.ModuleType, types.FunctionType, type)
_BEFORE_POINTER = 4  # an array's words: meminfo, parent, item count, item size; then pointer, shape, strides


def live_kernel(symbol: str) -> tuple[Any, Any] | None:
    """Its dispatcher and its compiled kernel, unless the program has dropped them."""
    dispatchers = (one for one in gc.get_referrers(CUDADispatcher) if type(one) is CUDADispatcher)
    kernels = ((owner, kernel) for owner in dispatchers for kernel in list(owner.overloads.values()))
    return next((pair for pair in kernels if getattr(pair[1], "entry_name", None) == symbol), None)


def function_named(symbol: str) -> Any:
    """None unless just one function, of the module that the symbol names or of the callers, has its name.

    Libraries wrap their functions, so the search goes a few references deep.
    """
    name, found = short_name(symbol), set()
    modules = [module for key, module in list(sys.modules.items()) if symbol.startswith(_prefix(key))]
    objects = [value for module in modules for value in vars(module).values()]
    objects += (value for frame, _ in traceback.walk_stack(None) for value in frame.f_locals.values())
    for _ in range(_DEPTH):
        found |= {one for one in objects if type(one) is types.FunctionType and one.__name__ == name}
        objects = gc.get_referents(*(one for one in objects if not isinstance(one, _LEAVES)))
    found = {one for one in found if symbol.startswith(f"{_prefix(f'{one.__module__}.{one.__qualname__}')}B")}
    return found.pop() if len(found) == 1 else None


@functools.cache
def _prefix(dotted: str) -> str:
    return f"_ZN{''.join(map(itanium_mangler.mangle_identifier, dotted.split('.')))}"


def has_fastmath(symbol: str) -> bool:
    """The symbol's second tag holds the compiler's flags."""
    tag = re.search(r"B\dv\d+B(\d+)", symbol)
    return bool(tag and "fastmath=" in CUDAFlags.demangle(symbol[tag.end() : tag.end() + int(tag[1])]))


def argument_types(symbol: str, raw: Sequence[Any]) -> tuple[Any, ...] | None:
    """Those that the raw parameters stand for, if the symbol ends by naming them."""
    argtypes: list[Any] = []
    for value in reversed(list(_arguments(raw))):
        own = typeof(value, Purpose.argument)
        choices = [own.copy(layout=layout) for layout in "CFA"] if hasattr(own, "layout") else [own]
        fitting = [one for one in choices if symbol.endswith(itanium_mangler.mangle_args([one, *argtypes]))]
        if not fitting:
            return None
        argtypes.insert(0, fitting[0])
    return tuple(argtypes) if symbol.endswith(f"E{itanium_mangler.mangle_args(argtypes)}") else None


def _arguments(raw: Sequence[Any]) -> Iterator[Any]:
    at = 0
    while at < len(raw):
        ahead = raw[at + _BEFORE_POINTER : at + _BEFORE_POINTER + 1]
        is_array = bool(ahead) and hasattr(ahead[0], "__cuda_array_interface__")
        yield ahead[0] if is_array else raw[at]
        at += _BEFORE_POINTER + 1 + 2 * ahead[0].ndim if is_array else 1
