"""One compile by numba-cuda-mlir, made as a launch makes it, which leaves the user's kernels as they were."""

import contextlib
import functools
import threading
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from numba_cuda_mlir import descriptor, mlir_lowering, mlir_optimization
from numba_cuda_mlir.lowering_utilities import context
from numba_cuda_mlir.numba_cuda.core import bytecode
from numba_cuda_mlir.numba_cuda.cudadrv import devices, driver, nvrtc
from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

from codediff.frontends.common import python_stages
from codediff.frontends.common.patching import replaced
from codediff.frontends.common.recompile import is_library
from codediff.frontends.numba.constants import Constants
from codediff.frontends.numba.driverless_nvrtc import DriverlessProgram
from codediff.frontends.numba.mlir.migration import migrated
from codediff.model.binary import PtxModule
from codediff.model.errors import Error
from codediff.support.text import normalise
from codediff.toolchain.device import capability

_compiling = threading.RLock()  # two replacements of one name must not interleave
_SUFFIXES = {"library": "a", "object": "o"}


def types_of(dispatcher: Any, values: Sequence[Any]) -> tuple[Any, ...]:
    """A kernel with declared signatures takes the one that its own dispatcher would choose."""
    given = tuple(value if hasattr(value, "is_precise") else typeof(value) for value in map(migrated, values))
    if getattr(dispatcher, "_can_compile", True):
        return given
    if not isinstance(dispatcher, descriptor.MLIRDispatcher):  # one of Numba CUDA's
        from codediff.frontends.numba.gpu import arguments

        own = tuple(arguments.type_of(f"argument {n}", value) for n, value in enumerate(values, 1))
        return tuple(map(migrated, python_stages.declared_signature(dispatcher, own)))
    if reused := dispatcher._compile_result_for(given, None):
        return tuple(reused.signature.args)
    best, _ = dispatcher._resolve_overload(given)
    if len(best) != 1:
        raise Error(
            f"No one signature of {dispatcher.py_func.__name__} fits ({', '.join(map(str, given))}).",
            "Pass arguments of its declared types.",
        )
    return tuple(best[0])


class MlirCompile:
    def __init__(
        self,
        kernel: Any,
        argtypes: tuple[Any, ...],
        values: Sequence[Any],
        constants: Mapping[str, Any],
    ) -> None:
        """`kernel` is a new dispatcher, which nobody else holds."""
        self.kernel, self._chip, read = kernel, kernel.targetoptions["chip"], Constants(constants)
        state = descriptor._compile_arg_types
        with self._isolated(read):
            if kernel.targetoptions.get("device"):
                self._result = kernel.compile(argtypes)
            else:  # only a launch's way in follows annotations and `literally`
                state.types, state.values = argtypes, tuple(values)
                try:
                    kernel._compile_impl(list(values))
                finally:
                    del state.types, state.values
                (self._result,) = kernel.overloads.values()
            self.metadata: Mapping[str, Any] = self._result.metadata
            self._ptx = normalise(self.metadata["ptx"] or mlir_optimization.get_lto_ptx(self._result))
        read.check_all_read(kernel.py_func.__name__)
        self.argtypes: tuple[Any, ...] = tuple(self._result.signature.args)
        self.cubin, self.entry = bytes(self.metadata["cubin"]), self.metadata["func_name"]

    def text(self, stage: str) -> str:
        with self._isolated(Constants({})):
            if stage == "mlir":
                return str(mlir_lowering.get_mlir_module_str(self.metadata))
            # Its `get_llvmir` would parse the MLIR again, which fails for some kernels with line information.
            module, options = self.metadata["mlir_module"], self.metadata["targetoptions"]
            with context.get_context():
                if self._is_llvm_7:
                    is_lto = options.get("lto", False)
                    return str(mlir_optimization._call_llvm70_capi(module, options, is_lto, True).decode())
                kernels = mlir_optimization._get_single_gpu_module(module).operation
                return str(mlir_optimization.translate_to_llvmir_text(kernels))

    @property
    def nvvm_options(self) -> dict[str, Any]:
        """Those that change the PTX. It gives NVVM none where it goes through LLVM 7."""
        is_fast = self.kernel.targetoptions.get("fastmath") and not self._is_llvm_7
        return {"fastmath": True} if is_fast else {}

    @property
    def _is_llvm_7(self) -> bool:
        return bool(mlir_optimization._needs_llvm70_path(self._chip))

    @functools.cached_property
    def module(self) -> PtxModule:
        """After link-time optimisation, where that is on; what was not part of that is left to be linked."""
        cap, is_lto = self.kernel.targetoptions.get("max_registers"), not self.metadata["ptx"]
        linker = self.metadata["linker"]
        with self._isolated(Constants({})):
            linker._materialize_pending_cu()
        inputs = ((code.code_type, bytes(code.code)) for code in linker._object_codes)
        links = tuple(
            (f"{index}.{_SUFFIXES.get(kind, kind)}", code.rstrip(b"\0") if kind == "ptx" else code)
            for index, (kind, code) in enumerate(inputs)
            if kind != "ltoir" and self.entry.encode() not in code
        )
        flags = (f"-maxrregcount={cap}",) if cap else ()
        return PtxModule(self._ptx, self.entry, self._chip, flags, links, bool(links) or not is_lto)

    @contextlib.contextmanager
    def _isolated(self, constants: Constants) -> Iterator[None]:
        """It answers for the GPU, reads linked files afresh, and compiles each device function afresh."""
        before: dict[Any, tuple[dict[str, Any], dict[Any, Any]]] = {}

        def borrow(real: Any, dispatcher: Any, *args: Any, **kwargs: Any) -> Any:
            if (
                dispatcher not in before
                and dispatcher is not self.kernel
                and not is_library(dispatcher.py_func)
            ):
                before[dispatcher] = dict(dispatcher.targetoptions), dict(dispatcher.overloads)
                vars(dispatcher).pop("_device_dispatcher", None)  # a cache, which it fills again
                if dispatcher._can_compile:
                    dispatcher.overloads.clear()
            return real(dispatcher, *args, **kwargs)

        def read(_: Any, path: str, how: str = "r") -> str | bytes:
            return Path(path).read_bytes() if "b" in how else Path(path).read_text(encoding="utf-8")

        gpu = types.SimpleNamespace(device=types.SimpleNamespace(compute_capability=capability(self._chip)))
        with _compiling, contextlib.ExitStack() as stack:
            stack.enter_context(replaced(devices, "get_context", lambda *_: gpu))
            stack.enter_context(replaced(driver, "cached_file_read", read))
            stack.enter_context(replaced(nvrtc, "Program", DriverlessProgram))
            stack.enter_context(
                replaced(bytecode, "get_function_object", lambda real, f: constants.given_to(real(f)))
            )
            for name in ("_resolve_target_options", "get_call_template", "_compile_as_device_callee"):
                stack.enter_context(replaced(descriptor.MLIRDispatcher, name, borrow))
            try:
                yield
            finally:
                for dispatcher, saved in before.items():
                    vars(dispatcher).pop("_device_dispatcher", None)
                    for current, old in zip(
                        (dispatcher.targetoptions, dispatcher.overloads), saved, strict=True
                    ):
                        current.clear()
                        current.update(old)
