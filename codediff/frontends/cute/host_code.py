"""Runs a compiled CuTe host function against a stand-in for CUDA, to learn the launches that it would make."""

import ctypes
import re
import types
from typing import Any, NamedTuple

import numpy as np
from cutlass._mlir.execution_engine import ExecutionEngine
from cutlass.cute import runtime

from codediff.frontends.cute.compiling import CuteCompile
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.launch import KernelCall, Pointer, Scalar, Struct
from codediff.support.arrays import describe_array
from codediff.toolchain.cubin import Cubin

_Call = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_LOADING = ("_cudaDeviceGetAttribute", "_cuKernelGetAttribute", "_cudaKernelSetAttributeForDevice")
_NOT_SUPPORTED = 801


class _Config(ctypes.Structure):
    """How `cudaLaunchConfig_t` begins."""

    _fields_ = (("grid", ctypes.c_uint32 * 3), ("block", ctypes.c_uint32 * 3), ("shared", ctypes.c_size_t))


class HostLaunch(NamedTuple):
    entry: str
    shape: Launch
    parameters: tuple[bytes, ...]


def launches(compiled: CuteCompile) -> list[HostLaunch]:
    """Nothing where the arguments are only types, or where the host code asks CUDA about anything else."""
    if any(isinstance(value, runtime._FakeTensor) for value in (*compiled.args, *compiled.kwargs.values())):
        return []
    function, cubin = compiled.function, Cubin(compiled.cubin)
    entries: list[str] = []
    made: list[HostLaunch] = []

    def get_kernel(handle: int, _: int, name: int) -> int:
        entries.append(ctypes.string_at(name).decode())
        ctypes.c_void_p.from_address(handle).value = len(entries)
        return 0

    def launch(config: int, handle: int, parameters: int) -> int:
        shape, entry = _Config.from_address(config), entries[handle - 1]
        sizes = cubin.parameter_sizes(entry)
        addresses = (ctypes.c_void_p * len(sizes)).from_address(parameters) if sizes else ()
        values = tuple(ctypes.string_at(at, size) for at, size in zip(addresses, sizes, strict=True))
        made.append(HostLaunch(entry, Launch(tuple(shape.grid), tuple(shape.block), shape.shared), values))
        return 0

    answers = {"_cudaLibraryGetKernel": _Call(get_kernel), "_cudaLaunchKernelEx": _Call(launch)}
    answers |= dict.fromkeys(_LOADING, _Call(lambda *_: 0))
    refusal = _Call(lambda *_: _NOT_SUPPORTED)
    with function.ir_module.context:
        engine = ExecutionEngine(function.ir_module, opt_level=0)
        for name in re.findall(
            r"llvm\.func @(_cu\w+)\(", function.ir_module.operation.get_asm(large_elements_limit=8)
        ):
            engine.raw_register_runtime(name, ctypes.cast(answers.get(name, refusal), ctypes.c_void_p))
    library, status = ctypes.c_void_p(), ctypes.c_int()
    _invoke(
        engine,
        "cuda_load_to_device",
        [ctypes.pointer(ctypes.pointer(library)), ctypes.pointer(ctypes.c_int())],
        status,
    )
    values = function.execution_args.get_rectified_args_from_original_args(compiled.args, compiled.kwargs)
    addresses, _kept_alive = function.generate_execution_args(*values)
    _invoke(engine, f"_mlir_ciface_{function.function_name}", addresses, status)
    return [] if status.value else made


def _invoke(engine: Any, name: str, addresses: list[Any], status: ctypes.c_int) -> None:
    packed = [ctypes.cast(address, ctypes.c_void_p) for address in (*addresses, ctypes.pointer(status))]
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.raw_lookup(name))((ctypes.c_void_p * len(packed))(*packed))


def kernel_call(compiled: CuteCompile, made: HostLaunch) -> KernelCall:
    """Each word of a parameter that holds a tensor's address is a pointer to that tensor."""
    given = (*compiled.args, *compiled.kwargs.values())
    refusal = Error(
        "codediff launches CuTe kernels on whole tensors and numbers, without TMA, clusters or raw pointers.",
        "This one can be inspected and tuned for spills, but not timed.",
    )
    if re.search(r"\.tensor\.\dd|%cluster|\.cluster\b|nctapercluster", compiled.ptx) or any(
        isinstance(value, runtime._Pointer) for value in given
    ):
        raise refusal
    pointers = [
        Pointer(name, _array(tensor, name in compiled.on_host)) for name, tensor in compiled.tensors.items()
    ]
    layouts = sorted(((describe_array(p.array), p) for p in pointers), key=lambda pair: pair[0].span[1])
    by_address = {layout.address: pointer for layout, pointer in layouts}  # of two at one address, the longer
    parameters: list[Scalar | Pointer | Struct] = []
    for data in made.parameters:
        words = {at: int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data) - 7, 8)}
        inside = [
            at for at, word in words.items() if any(own.span[0] <= word < own.span[1] for own, _ in layouts)
        ]
        if any(words[at] not in by_address for at in inside):
            raise refusal
        if not inside:
            parameters.append(Scalar(data))
        elif len(data) == 8:
            parameters.append(by_address[words[0]])
        else:
            parameters.append(Struct(data, tuple((at, by_address[words[at]]) for at in inside)))
    return KernelCall(made.shape, tuple(parameters))


def _array(tensor: Any, on_host: bool) -> Any:
    """A type that NumPy lacks is compared bit for bit."""
    name, size = str(tensor.element_type).lower(), max(1, tensor.element_type.width // 8)
    dtype = np.dtype(name if name in np.sctypeDict and name != "bfloat16" else f"u{size}")
    strides = tuple(stride * size for stride in tensor.stride)
    interface = {
        "version": 3,
        "data": (tensor.data_ptr, False),
        "shape": tuple(tensor.shape),
        "strides": strides,
        "typestr": dtype.str,
    }
    if on_host:
        return np.asarray(types.SimpleNamespace(__array_interface__=interface, tensor=tensor))
    return types.SimpleNamespace(__cuda_array_interface__=interface, tensor=tensor)
