"""Calls of a CUDA C++ kernel. It has one binary for all arguments, so they need only fit its parameters."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from codediff.frontends import launching
from codediff.frontends.launching import Launcher, Packed, Run, Sketch, packed, stream_handle, stream_in
from codediff.model.artifact import Artifact
from codediff.model.errors import Error
from codediff.model.launch import Interface, KernelCall, Pointer, Scalar, cuda_launch
from codediff.support.arrays import is_array

_SIZES: Mapping[str, int] = {f"{letter}{bits}": bits // 8 for letter in "busf" for bits in (8, 16, 32, 64)}
_FLOATS, _SIGNED = {2: "e", 4: "f", 8: "d"}, {1: "b", 2: "h", 4: "i", 8: "q"}


class Live(NamedTuple):
    kernel: Any  # CuPy's
    is_same_code: bool  # false if options were given that it lacks


class CppLauncher(Launcher):
    """Its `config` is (grid, block, stream, shared), or the first two or three of those."""

    def __init__(self, interface: Interface, compiled: Any = None) -> None:
        super().__init__(interface, compiled)
        self._cupy = compiled or (interface.live and interface.live.kernel)
        self.host_sets_variables = interface.details.get("host_sets_variables", True)

    def pack(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        if kwargs:
            raise Error(f"The kernel is given {', '.join(kwargs)} by name.", "Pass its arguments in order.")
        cupy = sys.modules.get("cupy")
        stream = stream_in(config) or (cupy and cupy.cuda.get_current_stream())
        return packed(bind(self.interface, config, args), stream, waits=self.compiled is None)

    def sketch(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sketch | None:
        """CuPy's arrays name its current stream, so on that one there is nothing to wait for. Nor does CuPy wait."""
        cupy = sys.modules.get("cupy")
        if cupy is None or kwargs:
            return None
        if len(config) < 3 or not config[2]:
            stream = cupy.cuda.get_current_stream().ptr
        elif self.compiled is not None:
            stream, config = config[2].ptr, (*config[:2], config[3])
        else:
            return None
        array = cupy.ndarray
        values = [value.data.ptr if type(value) is array else value for value in args]
        return (config, stream, *map(type, args)), values, args

    def formats(self, arguments: Sequence[Any]) -> Sequence[str] | None:
        formats = [
            _format(kind, value) for kind, value in zip(self.interface.signature, arguments, strict=True)
        ]
        return formats if all(formats) else None

    @property
    def has_original(self) -> bool:
        return self.interface.live is not None and self.interface.live.is_same_code

    def run_original(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """CuPy passes a Python number in 64 bits whatever the parameter, so each is converted first."""
        import cupy

        bind(self.interface, config, [None] * len(args))  # it checks the shape and the count
        converted = tuple(
            np.frombuffer(_parameter(position, kind, value).data, f"u{_SIZES[kind]}")[0]  # type: ignore[union-attr]
            if type(value) in (bool, int, float) and kind in _SIZES
            else value
            for position, (kind, value) in enumerate(zip(self.interface.signature, args, strict=True), 1)
        )
        launch, stream = cuda_launch(config), stream_in(config)
        assert launch is not None
        if stream and not hasattr(stream, "ptr"):
            stream = cupy.cuda.ExternalStream(stream_handle(stream))
        with stream or cupy.cuda.get_current_stream():
            return self._cupy(launch.grid, launch.block, converted, shared_mem=launch.shared, **kwargs)

    def address_of(self, variable: str) -> int | None:
        return int(self._cupy.kernel.module.get_global_var(variable)) if self._cupy else None

    def kernel(self, run: Run, first: Artifact) -> Any:
        return TunedKernel(run)


class TunedKernel(launching.TunedKernel):
    """`kernel[grid, block](*args)`, or `kernel(grid, block, args)` as with a RawKernel."""

    def __call__(
        self, grid: Any, block: Any, args: Sequence[Any], *, shared_mem: int = 0, stream: Any = None
    ) -> None:
        self.run((grid, block, stream, shared_mem or 0), *args)


def bind(interface: Interface, config: Any, args: Sequence[Any]) -> KernelCall:
    launch = cuda_launch(config)
    if launch is None or len(args) != len(interface.signature):
        raise Error(
            f"The kernel takes {len(interface.signature)} arguments, and is given {len(args)}.",
            "Call it as kernel[grid, block](x, y), with one argument for each parameter.",
        )
    pairs = enumerate(zip(interface.signature, args, strict=True), 1)
    parameters = tuple(_parameter(position, kind, value) for position, (kind, value) in pairs)
    return KernelCall(launch, parameters, interface.details["cooperative"])


def _format(kind: str, value: Any) -> str:
    """What `struct` packs as `_parameter` does, for any value of this type that it takes; else nothing."""
    size = _SIZES.get(kind, 0)
    if type(value) is sys.modules["cupy"].ndarray:
        return "Q"
    if type(value) is float or isinstance(value, np.floating) or (type(value) is int and kind[0] == "f"):
        return _FLOATS.get(size, "")
    if type(value) is int or isinstance(value, np.integer):
        return (
            _SIGNED.get(size, "").upper() if isinstance(value, np.unsignedinteger) else _SIGNED.get(size, "")
        )
    return "?" if isinstance(value, bool | np.bool_) and size == 1 else ""


def _parameter(position: int, kind: str, value: Any) -> Scalar | Pointer:
    """A Python number takes the parameter's type. Anything else must have its size."""
    size = _SIZES.get(kind) or int(kind.partition("[")[2][:-1])
    if value is None:
        return Scalar(bytes(size))
    if kind in ("u64", "b64") and is_array(value):
        return Pointer(f"argument{position}", value)
    if type(value) in (bool, int, float) and kind in _SIZES:
        if kind[0] == "f" or (kind[0] == "b" and size > 1 and isinstance(value, float)):
            with np.errstate(over="ignore"):
                return Scalar(np.array(value, f"f{size}").tobytes())
        if isinstance(value, int) and -(2 ** (8 * size - 1)) <= value < 2 ** (8 * size):
            return Scalar((value % 2 ** (8 * size)).to_bytes(size, "little"), integer=True)
    elif isinstance(value, np.generic | np.ndarray) and value.nbytes == size:
        return Scalar(value.tobytes(), integer=value.dtype.kind not in "fc")  # a struct may hold sizes
    raise Error(
        f"Argument {position} is a {type(value).__name__}, which does not fit its parameter (.{kind}).",
        "Pass an array for a pointer, and a number of the parameter's type, such as numpy.float32(2).",
    )
