"""Triton kernels, autotuned ones too, for NVIDIA's and AMD's GPUs."""

import copy
import functools
import re
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from codediff.frontends import triton_arguments
from codediff.frontends.base import Frontend, with_spills
from codediff.frontends.compiler_errors import explained
from codediff.frontends.patching import replaced
from codediff.model.artifact import Artifact
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code, Origin, Source
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.job import Job
from codediff.model.launch import Interface, KernelCall, dim3
from codediff.support.arrays import describe_array, is_array
from codediff.toolchain import ptxas
from codediff.toolchain.device import DEFAULT_AMD_ARCH, capability, cuda_arch, wave_size

_KINDS = ("JITFunction", "Autotuner", "Heuristics")
_ASM_KEYS = {"llvm": "llir", "gcn": "amdgcn"}
_compiling = threading.Lock()  # two replacements of one name must not interleave


class Triton(Frontend):
    id = "triton"
    options = frozenset(
        {"num_warps", "num_stages", "num_ctas", "enable_fp_fusion", "waves_per_eu", "debug", "config"}
    )

    @classmethod
    def accepts(cls, job: Job) -> bool:
        target = type(job.call.function)
        return target.__module__.startswith("triton.") and target.__name__ in (*_KINDS, "InterpretedFunction")

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._is_amd = job.platform == "amd"
        self.arch = job.arch or DEFAULT_AMD_ARCH if self._is_amd else cuda_arch(job.arch)
        self.stages = ("ttir", "ttgir", "llvm", *(("gcn",) if self._is_amd else ("ptx", "sass")))
        self.ptx_tool = f"Triton {sys.modules['triton'].__version__}"
        self._open(job.call.function, job.call.config, job.call.args, job.call.kwargs, job.overrides)

    def _open(
        self, kernel: Any, grid: Any, args: Any, kwargs: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> None:
        """Peel off the autotuner and the heuristics, collecting the keyword arguments that they would add."""
        self._kernel, self._grid, self._args, self._kwargs = kernel, grid, args, dict(kwargs)
        self._heuristics: dict[str, Any] = {}
        self._hooks: list[Any] = []
        while type(kernel).__name__ in _KINDS[1:]:
            named = {**dict(zip(kernel.arg_names, args or (), strict=False)), **self._kwargs}
            with explained("this kernel", "Triton"):
                if type(kernel).__name__ == "Autotuner":
                    config = self._choose_config(kernel, named, overrides.get("config"))
                    self._kwargs |= config.all_kwargs()
                    self._hooks += filter(None, [config.pre_hook])
                for name, rule in getattr(kernel, "values", {}).items():
                    self._heuristics[name] = rule
                    self._kwargs[name] = named[name] = rule(named)
            kernel = kernel.fn
        if type(kernel).__name__ != "JITFunction":
            raise Error(
                "TRITON_INTERPRET is set, so this kernel is never compiled.",
                "Unset it, and define the kernel again.",
            )
        self._kwargs |= {name: value for name, value in overrides.items() if name != "config"}
        self._function, self.name = kernel, kernel.__name__

    def _choose_config(self, tuner: Any, named: Mapping[str, Any], wanted: Any) -> Any:
        configs = tuner.configs
        if isinstance(wanted, int) and not 0 <= wanted < len(configs):
            raise Error(
                f"config={wanted}, and the autotuner has {len(configs)}.", f"Give 0 to {len(configs) - 1}."
            )
        own = {name: value for name, value in named.items() if name in tuner.arg_names}
        key = (
            *(own[name] for name in tuner.keys if name in own),
            *(str(v.dtype) for v in own.values() if hasattr(v, "dtype")),
        )
        chosen = configs[wanted] if isinstance(wanted, int) else wanted or tuner.cache.get(key)
        if chosen is None and len(configs) > 1:
            self.notes = (f"not autotuned yet for these arguments: config=0 of {len(configs)}",)
        return chosen or configs[0]

    def emit(self, stage: str) -> Code:
        compiled = self._compiled
        text = compiled.asm[_ASM_KEYS.get(stage, stage)]
        return Code(text, stage, self.name, Origin(self._built_arch, "triton", self.ptx_tool), compiled.name)

    def locate(self, file: str, line: int) -> Source | None:
        if re.search(r"/(triton/language|torch/_inductor|helion)/", file):
            return None
        found, code = super().locate(file, line), self._function.fn.__code__
        # Triton's cache may answer with a compile of the same source from a cell that is gone.
        is_own = 0 <= line - code.co_firstlineno < len(self._function.raw_src)
        return super().locate(code.co_filename, line) if found and not found.text and is_own else found

    def module(self, lines: bool = False) -> PtxModule | None:
        if self._is_amd:
            return None
        from triton.backends.nvidia import compiler

        compiled, metadata = self._compiled, self._compiled.metadata
        # Releases after 3.6 pass this flag; it is read from Triton's own code, so that any release is followed.
        allocator = re.findall(
            r"--regAllocOptLevel=\d", repr(compiler.CUDABackend.make_cubin.__code__.co_consts)
        )
        flags = (
            "-lineinfo",
            *["--fmad=false"] * (not metadata.enable_fp_fusion),
            *allocator[:1],
            *(metadata.ptx_options or "").split(),
        )
        own = compiler.get_ptxas(metadata.target.arch).path
        return PtxModule(compiled.asm["ptx"], compiled.name, self._built_arch, flags, ptxas=own)

    @property
    def own_route(self) -> str | None:
        return None if self._is_amd else "triton"

    def own_build(self, lines: bool = False) -> Build:
        module = self.module()
        assert module is not None
        return with_spills(self._compiled.asm["cubin"], module, "triton")

    def figures(self) -> dict[str, int | None]:
        """Triton asks for its shared memory at launch, so the assembly says 0."""
        return dict.fromkeys(("lds", "shared"), self._compiled.metadata.shared) if self._is_amd else {}

    def data_types(self) -> frozenset[str]:
        return frozenset(
            describe_array(value).dtype.name for value in self._specialised[0].values() if is_array(value)
        )

    def launch(self) -> Launch:
        metadata = self._compiled.metadata
        with explained(self.name, "Triton"):
            grid = (
                self._grid({**self._kwargs, **self._specialised[0]}) if callable(self._grid) else self._grid
            )
        return Launch(
            dim3(1 if grid is None else grid, "grid"),
            (metadata.num_warps * metadata.target.warp_size, 1, 1),
            metadata.shared,
        )

    def kernel_call(self) -> KernelCall:
        if self._grid is None or self._is_amd:
            return super().kernel_call()
        return triton_arguments.bind(self.interface(), self.launch(), self._specialised[0])

    def interface(self) -> Interface:
        values, specialisation, _ = self._specialised
        module, live = self.module(), triton_arguments.Live(self._kernel, self._heuristics, self._hooks)
        assert module is not None
        return triton_arguments.describe(
            self.id, values, specialisation, self._compiled.metadata, module, live
        )

    @classmethod
    def launcher(cls, interface: Interface, variants: Sequence[Artifact]) -> Any:
        return triton_arguments.TunedKernel(interface, variants)

    @property
    def _built_arch(self) -> str:
        arch = self.arch or ""
        return arch if self._is_amd else arch.rstrip("af") + "a" * (capability(arch) >= (9, 0))

    @functools.cached_property
    def _backend(self) -> Any:
        from triton.backends.compiler import GPUTarget
        from triton.compiler import make_backend

        arch = self.arch or ""
        if self._is_amd:
            return make_backend(GPUTarget("hip", arch, wave_size(arch)))
        ptxas.check_arch(arch)  # or Triton would print the whole module
        return make_backend(GPUTarget("cuda", int(arch[3:].rstrip("af")), 32))

    @functools.cached_property
    def _specialised(self) -> tuple[dict[str, Any], list[Any], dict[str, Any]]:
        """The arguments by name, and what Triton's own launcher would specialise on; the keywords for both."""
        from triton import knobs
        from triton.runtime.jit import create_function_from_signature

        if self._args is None:
            raise Error(
                f"Triton compiles {self.name} for its arguments.",
                f"Write a call: {self.name}[grid](x, y, n, BLOCK=256).",
            )
        function, seen = self._function, triton_arguments.as_triton_sees
        kwargs = {**self._kwargs, "debug": self._kwargs.get("debug", function.debug) or knobs.runtime.debug}
        with explained(self.name, "Triton"):
            binder = create_function_from_signature(function.signature, function.params, self._backend)
            bound, specialisation, _ = binder(
                *map(seen, self._args), **{name: seen(v) for name, v in kwargs.items()}
            )
        return (
            {name: getattr(value, "stands_for", value) for name, value in bound.items()},
            specialisation,
            kwargs,
        )

    @functools.cached_property
    def _compiled(self) -> Any:
        import triton

        values, specialisation, kwargs = self._specialised
        function = self._function
        with _compiling, explained(self.name, "Triton"), _fresh_hashes(function):
            options, *parts = function._pack_args(self._backend, dict(kwargs), values, specialisation, {})
            source = triton.compiler.ASTSource(function, *parts)
            return triton.compile(source, self._backend.target, vars(options))


def _fresh_hashes(kernel: Any) -> AbstractContextManager[None]:
    """Triton remembers each function's hash, even after a global or a callee has changed. So copies are hashed."""
    copies: dict[int, Any] = {}

    def cache_key(real: Any, function: Any) -> Any:
        if function.__module__.startswith("triton."):
            return real(function)
        if id(function) not in copies:
            copies[id(function)] = copy.copy(function)
            copies[id(function)].hash = None
        return real(copies[id(function)])

    owner = next(kind for kind in type(kernel).__mro__ if "cache_key" in vars(kind))
    return replaced(owner, "cache_key", cache_key)


FRONTEND = Triton
