"""Launches of a Numba kernel through CuPy, for which a library has spelt out Numba's raw parameters itself."""

import copy
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import cupy
import numpy as np
from numba import cuda
from numba.cuda import types
from numba.cuda.cudadrv.driver import _to_core_stream
from numba.cuda.np.numpy_support import as_dtype

from codediff.frontends.interception import Launched
from codediff.frontends.launching import UNDECIDED, Packed, Selector, Tuned
from codediff.frontends.numba.gpu import signatures
from codediff.frontends.numba.gpu.arguments import Spans
from codediff.frontends.numba.gpu.as_compiled import remembered
from codediff.frontends.numba.gpu.declared import signature_text
from codediff.frontends.numba.gpu.launch import symbol_origin
from codediff.frontends.numba.gpu.launch.interception import with_types
from codediff.ir.ptx.digest import code_digest
from codediff.model.errors import Error
from codediff.model.guards import LaunchFacts
from codediff.model.job import Call
from codediff.model.launch import cuda_launch
from codediff.toolchain.loaded_binary import Parameters

Config = tuple[Any, Any, int, int]  # the grid, the block, the stream's handle and the shared memory
_SERVING_SECONDS = 5e-6
_WORD = np.dtype(np.int64)
_UNSEEN = "The library loaded it before apply began, so its code cannot be compared with what was tuned."


class RawLaunches:
    """Of one symbol. `ptx` is the text that the library loaded, if that was seen."""

    def __init__(self, symbol: str, ptx: str | None) -> None:
        self._symbol, self._ptx = symbol, ptx
        self._kernel: Any
        owner, self._kernel = (symbol_origin.live_kernel(symbol) if ptx else None) or (None, None)
        self._dispatcher = _without_lto(owner, symbol)
        self._verdicts: dict[tuple[type, ...], bool] = {}
        self._serving: dict[tuple[Tuned, int], tuple[Parameters, Selector]] = {}
        self._argtypes: tuple[Any, ...] | None = self._kernel and self._kernel.argument_types

    def takes(self, raw: Sequence[Any]) -> bool:
        """Whether these are the parameters of a known function, each of which CuPy passes as Numba would."""
        kinds = tuple(map(type, raw))
        if kinds not in self._verdicts:
            self._verdicts[kinds] = False
            self._argtypes = self._argtypes or symbol_origin.argument_types(self._symbol, raw)
            if self._argtypes and self._dispatcher and len(raw) == len(self._dtypes):
                self._verdicts[kinds] = all(map(_is_passed_as, raw, self._dtypes))
        return self._verdicts[kinds]

    def describe(self, config: Config, raw: Sequence[Any], is_served: bool) -> Launched:
        (grid, block, stream, shared), argtypes, dispatcher = config, self._argtypes or (), self._dispatcher
        if is_served and self._ptx and not self._kernel:  # as for PTX from `compile_ptx`
            self._kernel = dispatcher().compile(argtypes)

        def retype(call: Call) -> Any:
            typed = with_types(argtypes, call)
            return lambda: replace(typed, function=dispatcher())

        return Launched(
            dispatcher().py_func.__name__,
            signature_text(argtypes),
            Call(dispatcher(), (grid, block, 0, shared), tuple(self._arguments(raw))),
            stream,
            retype=retype,
            compiled=self._kernel,
            binary=self._binary,
            fits=lambda interface: interface.signature == signatures.key(argtypes),
            cost=_SERVING_SECONDS,
        )

    def attempt(self, tuned: Tuned, config: Config, raw: Sequence[Any]) -> str | None:
        key = tuned, cupy.cuda.runtime.getDevice()
        parameters, selector = self._serving.get(key) or self._start_serving(key)
        array = cupy.ndarray
        values = [value.data.ptr if type(value) is array else value for value in raw]
        parameters.fill(*values)
        reason = selector.launch(config, lambda _: self._pack(config, values))
        if reason is not UNDECIDED:
            return reason
        launch = self._pack(config, values).facts.launch
        config = launch.grid, launch.block, _to_core_stream(config[2]), launch.shared
        return tuned.attempt(config, tuple(self._arguments(raw)), {})

    def _start_serving(self, key: tuple[Tuned, int]) -> tuple[Parameters, Selector]:
        dtypes = [_WORD if dtype is None else dtype for dtype in self._dtypes]
        formats = [dtype.char.replace("l", "q").replace("L", "Q") for dtype in dtypes]
        parameters = Parameters([dtype.itemsize for dtype in dtypes], formats)
        layout = set(self._spans.indices) - set(self._spans.pointers)
        self._serving = {key: (parameters, key[0].selector(parameters, layout))}
        return self._serving[key]

    def _pack(self, config: Config, values: Sequence[Any]) -> Packed:
        launch = cuda_launch((*config[:2], 0, config[3]))
        assert launch is not None
        numbers = [
            int.from_bytes(
                np.array(value, _WORD if dtype is None else dtype).tobytes(), "little", signed=True
            )
            for value, dtype in zip(values, self._dtypes, strict=True)
        ]
        return Packed(LaunchFacts(launch, numbers, self._spans(numbers)), config[2])

    @functools.cached_property
    def _spans(self) -> Spans:
        return Spans(self._argtypes or ())

    @functools.cached_property
    def _dtypes(self) -> list[Any]:
        """Each raw parameter's; None for a pointer. It raises for a type that CuPy cannot spell."""
        dtypes: list[Any] = []
        for argtype in self._argtypes or ():
            if isinstance(argtype, types.Array):
                dtypes += [*[_WORD] * 4, None, *[_WORD] * 2 * argtype.ndim]
            elif isinstance(argtype, types.Integer | types.Float | types.Boolean):
                dtypes.append(as_dtype(argtype))
            else:
                raise Error(f"CuPy has no parameter for a {argtype}.")
        return dtypes

    def _arguments(self, raw: Sequence[Any]) -> Iterator[Any]:
        """An array has the shape and the strides that the kernel is told, whatever its own are."""
        at = 0
        for argtype in self._argtypes or ():
            if isinstance(argtype, types.Array):
                middle, end = at + 5 + argtype.ndim, at + 5 + 2 * argtype.ndim
                shape, strides = tuple(raw[at + 5 : middle]), tuple(raw[middle:end])
                yield cupy.ndarray(shape, as_dtype(argtype.dtype), raw[at + 4].data, strides)
                at = end
            else:
                yield raw[at]
                at += 1

    def _binary(self) -> tuple[bytes, str]:
        if self._ptx is None:
            raise Error(_UNSEEN)
        library, entry = copy.copy(self._kernel.library), self._kernel.entry_name
        if code_digest(library.get_asm_str(), entry) != code_digest(self._ptx, self._symbol):
            raise Error("The library has loaded other PTX than Numba makes of its function.")
        library._lto, library._cubin_cache, library._linkerinfo_cache = False, {}, {}
        return bytes(library.get_cubin().code), entry


def _without_lto(owner: Any, symbol: str) -> Any:
    """Gives a dispatcher that compiles to the library's PTX, which no linker has optimised; or is None."""
    if owner:
        function, options = owner.py_func, owner.targetoptions
    else:
        function, options = (
            symbol_origin.function_named(symbol),
            {"fastmath": symbol_origin.has_fastmath(symbol)},
        )
    if function is None or options.get("debug"):
        return None
    own = cuda.jit(function)
    own.targetoptions.update(options, lto=False)
    return remembered(own)


def _is_passed_as(value: Any, dtype: Any) -> bool:
    """CuPy passes a number in the width of its own type."""
    if dtype is None:
        return type(value) is cupy.ndarray
    return np.isscalar(value) and np.dtype(type(value)) == dtype
