"""One compile by CuTe DSL, with tensors on the host standing for tensors on a GPU."""

import inspect
import shlex
import tempfile
import threading
from collections.abc import Sequence
from typing import Any

import cutlass
from cutlass import cute
from cutlass._mlir import ir
from cutlass.cute import runtime
from cutlass.cutlass_dsl.cutlass import KernelLauncher

from codediff.frontends.common.compiler_errors import explained
from codediff.frontends.common.patching import replaced
from codediff.frontends.cute.frontend import decorated
from codediff.model.errors import Error
from codediff.model.job import Call
from codediff.model.launch import cuda_launch
from codediff.support.text import normalise

_compiling = threading.Lock()  # two replacements of one name must not interleave


class _AsIfOnGpu(runtime._Tensor):  # type: ignore[misc]
    """CuTe gives a host tensor the generic address space, whose loads and stores are other instructions."""

    def __init__(self, tensor: Any) -> None:
        self.__dict__ = dict(vars(tensor))

    @property
    def memspace(self) -> Any:
        return cutlass.AddressSpace.gmem

    @property
    def mlir_type(self) -> Any:
        return ir.Type.parse(str(super().mlir_type).replace(", generic", ", gmem", 1))


class CuteCompile:
    def __init__(self, call: Call, chip: str, flags: Sequence[str]) -> None:
        function = decorated(call.function)
        self.name = function.__name__ if inspect.isroutine(call.function) else type(call.function).__name__
        if call.args is None:
            raise Error(
                f"CuTe DSL compiles {self.name} for its arguments.", f"Write a call: {self.name}(x, y)."
            )
        self.kernels: dict[str, str] = {}  # each symbol's name, in the order of their launches
        self.tensors: dict[str, Any] = {}
        self.on_host: set[str] = set()
        with _compiling, explained(self.name, "CuTe DSL"), tempfile.TemporaryDirectory() as folder:
            self.args = [self._typed(f"argument{n}", value) for n, value in enumerate(call.args, 1)]
            self.kwargs = {name: self._typed(name, value) for name, value in call.kwargs.items()}
            flags = [
                *shlex.split(self.kwargs.pop("options", None) or ""),
                *flags,
            ]  # as `cute.compile` takes them
            host = _launching(call, function) if function._decorator_kind == "kernel" else call.function
            options = shlex.join(
                ["--gpu-arch", chip, "--keep-ptx", "--keep-cubin", "--dump-dir", folder, *flags]
            )
            with replaced(KernelLauncher, "launch", self._note_kernel):
                self.function = cute.compile(
                    host, *self.args, **self.kwargs, options=options, trace_finalize_hooks=self._note_module
                )
        if not inspect.isfunction(host):
            self.args.insert(0, getattr(host, "__self__", host))
        self.ptx, self.cubin = normalise(self.function.__ptx__ or ""), self.function.__cubin__

    def _typed(self, name: str, value: Any) -> Any:
        """An array becomes the tensor that CuTe's own adapter makes of it."""
        if type(value) in (tuple, list):
            return type(value)(self._typed(f"{name}[{n}]", item) for n, item in enumerate(value))
        if hasattr(value, "__dlpack__") and not isinstance(value, cute.Tensor):
            value = runtime.from_dlpack(value).mark_layout_dynamic()
        if isinstance(value, runtime._Tensor):
            if value.memspace == cutlass.AddressSpace.generic:
                value = _AsIfOnGpu(value)
                self.on_host.add(name)
            self.tensors[name] = value
        return value

    def _note_kernel(self, real: Any, launcher: Any, *args: Any, **kwargs: Any) -> Any:
        result = real(launcher, *args, **kwargs)
        self.kernels[launcher._launch_name] = launcher.funcBody.__name__
        return result

    def _note_module(self, _: Any, module: Any, __: str) -> None:
        self.mlir: str = module.operation.get_asm(enable_debug_info=True)


def _launching(call: Call, kernel: Any) -> Any:
    """A host function that launches a bare kernel, and has its parameters."""
    shape = cuda_launch(call.config)
    if shape is None:
        raise Error(
            f"CuTe DSL compiles {kernel.__name__} for its block.",
            f"Write {kernel.__name__}[grid, block](...), or call the @cute.jit function that launches it.",
        )

    def host(*args: Any, **kwargs: Any) -> None:
        call.function(*args, **kwargs).launch(grid=shape.grid, block=shape.block, smem=shape.shared or None)

    host.__signature__ = inspect.signature(kernel, eval_str=True)  # type: ignore[attr-defined]
    return cute.jit(preprocess=False)(host)
