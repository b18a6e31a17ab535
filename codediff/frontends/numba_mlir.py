"""numba-cuda-mlir, Numba CUDA's successor. `frontend="numba_mlir"` takes a kernel of the older one too."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import struct
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from codediff.frontends import python_stages
from codediff.frontends.base import Frontend, with_spills
from codediff.frontends.compiler_errors import explained
from codediff.frontends.launching import Launcher, Packed, packed, stream_in
from codediff.frontends.patching import replaced
from codediff.frontends.recompile import RecentCompiles
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code, Origin
from codediff.model.errors import Error, install_extra
from codediff.model.job import Job
from codediff.model.launch import Interface, KernelCall, Pointer, Scalar, cuda_launch
from codediff.support.arrays import describe_array, is_array
from codediff.support.text import normalise
from codediff.toolchain.device import capability, cuda_arch

_recent: RecentCompiles[dict[str, Any]] = RecentCompiles()
_CARRIED_OVER = ("max_registers", "launch_bounds", "fastmath", "debug", "device")


class NumbaMlir(Frontend):
    id = "numba_mlir"
    options = frozenset({"max_registers", "launch_bounds", "fastmath", "debug", "lto", "opt_level"})
    stages = (*python_stages.STAGES, "mlir", "llvm", "ptx", "sass")
    has_line_build = True

    @classmethod
    def accepts(cls, job: Job) -> bool:
        return type(job.call.function).__name__ == "MLIRDispatcher"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if importlib.util.find_spec("numba_cuda_mlir") is None:
            raise Error("numba-cuda-mlir is not installed.", install_extra("mlir"))
        self._function = getattr(job.call.function, "py_func", job.call.function)
        self.name, self.arch = self._function.__name__, cuda_arch(job.arch)
        self._chip = self.arch + "a" * (self.arch[-1].isdigit() and capability(self.arch) >= (9, 0))
        self.ptx_tool = f"numba-cuda-mlir {importlib.metadata.version('numba-cuda-mlir')}"

    def emit(self, stage: str) -> Code:
        if stage in python_stages.STAGES:
            return python_stages.emit(stage, self._function)
        plain, origin = self._compiled(False), Origin(self._chip, "numba_mlir", self.ptx_tool)
        return Code(plain[stage], stage, self.name, origin, plain["entry"], self._compiled(True)[stage])

    def module(self, lines: bool = False) -> PtxModule:
        built = self._compiled(lines)
        return PtxModule(
            built["ptx"], built["entry"], self._chip, built["flags"], relocatable=not built["lto"]
        )

    @property
    def own_route(self) -> str:
        return "numba_mlir"

    def own_build(self, lines: bool = False) -> Build:
        return with_spills(self._compiled(lines)["cubin"], self.module(lines), "numba_mlir", linked=True)

    def data_types(self) -> frozenset[str]:
        return frozenset(str(argtype.dtype) for argtype in self._argtypes if hasattr(argtype, "layout"))

    def kernel_call(self) -> KernelCall:
        if self.launch() is None or self.job.call.args is None:
            return super().kernel_call()
        return _bind(self.interface(), self.job.call.config, self._arguments)

    def interface(self) -> Interface:
        return Interface(
            self.id, tuple(map(str, self._argtypes)), {"cooperative": self._compiled(False)["cooperative"]}
        )

    @classmethod
    def launcher(cls, interface: Interface, compiled: Any = None) -> Launcher:
        return MlirLauncher(interface, compiled)

    @functools.cached_property
    def _arguments(self) -> dict[str, Any]:
        return python_stages.positional(self._function, self.job.call.args or (), self.job.call.kwargs)

    @functools.cached_property
    def _argtypes(self) -> tuple[Any, ...]:
        from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

        if self.job.call.args is None:
            return python_stages.only_signature(
                self.name, list(getattr(self.job.call.function, "nopython_signatures", ()))
            )
        with explained(self.name, "numba-cuda-mlir"):
            values = map(_migrated, self._arguments.values())
            return tuple(value if hasattr(value, "is_precise") else typeof(value) for value in values)

    def _compiled(self, lines: bool) -> dict[str, Any]:
        target = self.job.call.function
        own = getattr(target, "targetoptions", {})
        options = (
            dict(own)
            if self.accepts(self.job)
            else {name: own[name] for name in _CARRIED_OVER if own.get(name)}
        )
        options |= {**self.job.overrides, "chip": self._chip, "shared_memory_carveout": None}
        options |= {"lineinfo": True} if lines and not options.get("debug") else {}
        key = self._function, self._argtypes, repr(options)
        return _recent.get(key, lambda: (self._compile(options), [self._function]))

    def _compile(self, options: dict[str, Any]) -> dict[str, Any]:
        from numba_cuda_mlir import cuda, mlir_optimization

        with explained(self.name, "numba-cuda-mlir"), _isolated(capability(self._chip)):
            if self.accepts(self.job):
                kernel = type(self.job.call.function)(self._function, options)
            else:
                kernel = cuda.jit(_migrated(self._function), **options)
            result = kernel.compile(self._argtypes)
            metadata, cap = result.metadata, options.get("max_registers")
            return {
                "mlir": kernel.inspect_mlir(self._argtypes),
                "llvm": kernel.inspect_llvm(self._argtypes),
                "ptx": normalise(metadata["ptx"] or mlir_optimization.get_lto_ptx(result)),
                "cubin": bytes(metadata["cubin"]),
                "entry": metadata["func_name"],
                "lto": not metadata["ptx"],
                "flags": (f"-maxrregcount={cap}",) if cap else (),
                "cooperative": bool(metadata.get("use_cooperative")),
            }


@contextlib.contextmanager
def _isolated(cc: tuple[int, int]) -> Iterator[None]:
    """Answer for the GPU, and put back what compiling writes into the user's device functions."""
    from numba_cuda_mlir.descriptor import MLIRDispatcher
    from numba_cuda_mlir.numba_cuda.cudadrv import devices

    before: dict[Any, tuple[dict[str, Any], dict[Any, Any]]] = {}

    def remember(real: Any, dispatcher: Any) -> None:
        before.setdefault(dispatcher, (dict(dispatcher.targetoptions), dict(dispatcher.overloads)))
        real(dispatcher)

    context = types.SimpleNamespace(device=types.SimpleNamespace(compute_capability=cc))
    try:
        with (
            replaced(devices, "get_context", lambda *_: context),
            replaced(MLIRDispatcher, "_resolve_target_options", remember),
        ):
            yield
    finally:
        for dispatcher, saved in before.items():
            for current, old in zip((dispatcher.targetoptions, dispatcher.overloads), saved, strict=True):
                current.clear()
                current.update(old)


def _migrated(value: Any, depth: int = 0) -> Any:
    """What would stand for a value of Numba CUDA's once the imports were changed."""
    from numba_cuda_mlir import cuda
    from numba_cuda_mlir import types as new_types

    module = value.__name__ if isinstance(value, types.ModuleType) else type(value).__module__
    if (
        isinstance(value, types.FunctionType)
        and depth < 16
        and not value.__module__.startswith(("numba", "math"))
    ):
        names = set(value.__code__.co_names) & value.__globals__.keys()
        scope = {
            **value.__globals__,
            **{name: _migrated(value.__globals__[name], depth + 1) for name in names},
        }
        return types.FunctionType(
            value.__code__, scope, value.__name__, value.__defaults__, value.__closure__
        )
    if not module.startswith(("numba.", "numba_cuda.")):
        return value
    if module == "numba.cuda":
        return cuda
    if hasattr(value, "py_func"):
        return cuda.jit(_migrated(value.py_func, depth + 1), device=True)
    if hasattr(value, "is_precise") and hasattr(value, "layout"):
        return new_types.Array(_migrated(value.dtype), value.ndim, value.layout)
    return getattr(new_types, str(value), value) if hasattr(value, "is_precise") else value


def _bind(interface: Interface, config: Any, values: Mapping[str, Any]) -> KernelCall:
    """An array is a memref: two pointers, an offset, then the shape and the strides, in elements."""
    launch, parameters = cuda_launch(config), list[Scalar | Pointer]()
    assert launch is not None
    for kind, (name, value) in zip(interface.signature, values.items(), strict=False):
        layout = describe_array(value) if is_array(value) else None
        if (
            layout
            and kind.startswith(f"array({layout.dtype.name}, {len(layout.shape)}d")
            and _has_order(layout, kind[-2])
        ):
            numbers = (*layout.shape, *(stride // layout.dtype.itemsize for stride in layout.strides))
            parameters += [Pointer(name, value), Pointer(name, value), Scalar(bytes(8))]
            parameters += [Scalar(struct.pack("<q", number), layout=True) for number in numbers]
        elif (
            layout is None
            and np.isscalar(value)
            and np.asarray(value).dtype.name == kind
            and not np.iscomplexobj(value)
        ):
            parameters.append(Scalar(np.asarray(value).tobytes(), integer=np.dtype(kind).kind in "iub"))
        else:
            break
    else:
        if len(values) == len(interface.signature):
            return KernelCall(launch, tuple(parameters), interface.details["cooperative"])
    raise Error(
        f"These arguments cannot be passed to a kernel of ({', '.join(interface.signature)}).",
        "Pass plain arrays and real numbers of exactly those types.",
    )


def _has_order(layout: Any, order: str) -> bool:
    if any(stride % layout.dtype.itemsize for stride in layout.strides):
        return False
    step = layout.dtype.itemsize
    for length, stride in list(zip(layout.shape, layout.strides, strict=True))[:: -1 if order == "C" else 1]:
        if order != "A" and length > 1 and stride != step:
            return False
        step *= length
    return True


class MlirLauncher(Launcher):
    def pack(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        named = {f"number {n}": value for n, value in enumerate(args, 1)}
        return packed(_bind(self.interface, config, named), stream_in(config))


FRONTEND = NumbaMlir
