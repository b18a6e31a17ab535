"""Triton kernels, autotuned ones too, for NVIDIA's and AMD's GPUs."""

import copy
import functools
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from codediff.frontends.base import Frontend, with_spills
from codediff.frontends.common.compiler_errors import explained
from codediff.frontends.launching import Launcher
from codediff.frontends.torch import interception as torch_interception
from codediff.frontends.triton import arguments
from codediff.frontends.triton import interception as triton_interception
from codediff.frontends.triton.autotuning import WRAPPERS, Expanded, Wrapped, config_values, triton_class
from codediff.frontends.triton.compiling import fresh_compile
from codediff.frontends.triton.launcher import SCHEDULING, Live, TritonLauncher
from codediff.ir import ptx
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code, Origin, Source
from codediff.model.errors import Error, unknown
from codediff.model.geometry import Launch
from codediff.model.job import Job
from codediff.model.launch import Interface, KernelCall, Scalar
from codediff.model.recipe import Recipe
from codediff.support.arrays import describe_array, is_array
from codediff.toolchain import ptxas
from codediff.toolchain.device import DEFAULT_AMD_ARCH, capability, cuda_arch, wave_size

_KINDS = ("JITFunction", "InterpretedFunction", *WRAPPERS)
_INLINE_ASM = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_ASM_KEYS = {"llvm": "llir", "gcn": "amdgcn"}


class Triton(Frontend):
    id = "triton"
    has_line_build = True
    options = frozenset(
        {"num_warps", "num_stages", "num_ctas", "enable_fp_fusion", "waves_per_eu", "debug", "config"}
    )
    interceptors = {  # noqa: RUF012
        "triton": triton_interception.intercept,
        "torch._inductor.runtime.triton_heuristics": triton_interception.intercept_inductor,
        "torch": torch_interception.intercept,
        "torch._dynamo": torch_interception.intercept,
    }

    @classmethod
    def accepts(cls, job: Job) -> bool:
        return triton_class(job.call.function) in _KINDS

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
        self._grid, self._args, self._kwargs = grid, args, dict(kwargs)
        wanted = overrides.get("config")
        with explained("this kernel", "Triton"):
            self._wrapped = Wrapped(kernel, args or (), kwargs, wanted)
        # These take the place of what the call, a config or a heuristic gives.
        self._fixed = {name: value for name, value in overrides.items() if name != "config"}
        if isinstance(wanted, Mapping) and not self._wrapped.configs:
            self._fixed = {**wanted, **self._fixed}
        self._function, self.name = self._wrapped.function, self._wrapped.function.__name__
        self.notes = (*self.notes, *self._wrapped.notes)

    def starting_parameters(self) -> Sequence[Mapping[str, Any]]:
        """Those with the chosen config's hook, since the arguments are prepared once for all."""
        if len(self._wrapped.configs) != 1:
            return ()
        ((tuner, chosen),) = self._wrapped.configs.items()
        usable = (
            config_values(config)
            for config in self._wrapped.candidates[tuner]
            if config is not chosen and _same_hook(config.pre_hook, chosen.pre_hook)
        )
        return [values for values in usable if not values.keys() & {"num_ctas", "ir_override"}]

    def with_parameters(self, values: Mapping[str, Any]) -> Frontend:
        configured = {name for config in self._wrapped.configs.values() for name in config.kwargs}
        known = [*(p.name for p in self._function.params if p.is_constexpr), *SCHEDULING]
        for name in values.keys() - {*known, *(configured - set(self._function.arg_names))}:
            raise unknown("constant", name, known)
        other = copy.copy(self)
        for cached in ("_call", "_specialised", "_compiled"):
            vars(other).pop(cached, None)
        other._fixed = {**self._fixed, **values}
        other.notes = tuple(note for note in self.notes if note not in self._wrapped.notes)
        return other

    def emit(self, stage: str) -> Code:
        compiled = self._compiled
        text = compiled.asm[_ASM_KEYS.get(stage, stage)]
        return Code(text, stage, self.name, Origin(self._built_arch, "triton", self.ptx_tool), compiled.name)

    def locate(self, file: str, line: int) -> Source | None:
        if re.search(r"/(triton/language|torch/_inductor|helion)/", file):
            return None
        # Triton's cache may answer with a compile of the same source from another file, or from a cell that is gone.
        is_own = bool(self._compiled_from) and file.endswith(self._compiled_from)
        return super().locate(self._function.fn.__code__.co_filename if is_own else file, line)

    @functools.cached_property
    def _compiled_from(self) -> str:
        """The file that held the kernel when Triton compiled it."""
        found = re.search(r'^#loc = loc\("([^"]*)"', self._compiled.asm["ttir"], re.M)
        return found[1] if found else ""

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
            *([] if metadata.enable_fp_fusion else ["--fmad=false"]),
            *allocator[:1],
            *(metadata.ptx_options or "").split(),
        )
        own = compiler.get_ptxas(metadata.target.arch).path
        text = compiled.asm["ptx"]
        if (
            lines
        ):  # LLVM counts the rows of inline assembly, as which Triton writes its loads, as source lines
            text = _INLINE_ASM.sub(lambda block: re.sub(r"\.loc\b.*", "", block[0]), text)
        return PtxModule(text, compiled.name, self._built_arch, flags, ptxas=own)

    @property
    def own_route(self) -> str | None:
        return None if self._is_amd else "triton"

    def own_build(self, lines: bool = False) -> Build:
        module = self.module(lines)
        assert module is not None
        if module != self.module():
            return ptxas.assemble(module, Recipe(), ptxas.default(module, relocatable=False))
        return with_spills(self._compiled.asm["cubin"], module, "triton")

    def figures(self) -> dict[str, int | None]:
        """Triton asks for its shared memory at launch, so the assembly says 0."""
        return dict.fromkeys(("lds", "shared"), self._compiled.metadata.shared) if self._is_amd else {}

    def data_types(self) -> frozenset[str]:
        return frozenset(
            describe_array(value).type_name for value in self._specialised[0].values() if is_array(value)
        )

    def launch(self) -> Launch:
        metadata = self._compiled.metadata
        with explained(self.name, "Triton"):
            grid = (
                self._grid({**self._call.kwargs, **self._specialised[0]})
                if callable(self._grid)
                else self._grid
            )
        threads = metadata.num_warps * metadata.target.warp_size
        return Launch(arguments.grid_of(1 if grid is None else grid), (threads, 1, 1), metadata.shared)

    def kernel_call(self) -> KernelCall:
        if self._grid is None or self._is_amd:
            return super().kernel_call()
        details, values, launch = self.interface().details, self._specialised[0], self.launch()
        if not details["plain"]:
            raise arguments.not_plain()
        if 0 in launch.grid:
            raise Error(
                "The grid is empty, so there is nothing to time.", "Give arguments that are not empty."
            )
        passed = [(p["name"], p["kind"]) for p in details["parameters"] if p["kind"] != "constexpr"]
        parameters = [arguments.raw(name, kind, values[name]) for name, kind in passed]
        scratch = [Scalar(bytes(8))] * (details["count"] - len(parameters))  # pointers that it does not use
        return KernelCall(
            launch, (*parameters, *scratch), details["cooperative"], hooks=tuple(self._call.hooks)
        )

    def interface(self) -> Interface:
        (values, specialisation, options), metadata, module = (
            self._specialised,
            self._compiled.metadata,
            self.module(),
        )
        assert module is not None
        wrapped, given = (
            self._wrapped,
            {**dict(zip(self._function.arg_names, self._args, strict=False)), **self._kwargs},
        )
        parameters, omittable = [], {}
        for own, (kind, fact) in zip(self._function.params, specialisation, strict=True):
            parameters.append(arguments.describe(own, values[own.name], kind, fact, own.name in given))
            if own.is_constexpr and not own.has_default and own.name in given:
                omittable[own.name] = values[own.name]
        has_heuristics = len(wrapped.layers) > len(wrapped.configs)
        prunes = any(tuner.early_config_prune for tuner in wrapped.configs)
        details = {
            "name": self.name,
            "parameters": parameters,
            "options": {
                name: arguments.portable(v) for name, v in self._kwargs.items() if name not in values
            },
            "count": len(ptx.parameter_types(module.text, module.entry)),
            "threads": metadata.num_warps * 32,
            "shared": metadata.shared,
            "cooperative": bool(metadata.launch_cooperative_grid),
            "plain": metadata.num_ctas == 1 and not metadata.global_scratch_size,
            "needs_source": bool(has_heuristics or prunes or self._call.hooks),
        }
        overridden = {name: value for name, value in given.items() if name in self._fixed}
        live = Live(
            wrapped,
            self._fixed,
            overridden,
            self._binder,
            (specialisation, options),
            omittable,
            self._globals_used,
        )
        return Interface(self.id, tuple(map(arguments.signature_text, parameters)), details, live)

    @classmethod
    def launcher(cls, interface: Interface, compiled: Any = None) -> Launcher:
        return TritonLauncher(interface, compiled)

    @property
    def _built_arch(self) -> str:
        arch = self.arch or ""
        return arch if self._is_amd else arch.rstrip("af") + ("a" if capability(arch) >= (9, 0) else "")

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
    def _binder(self) -> Any:
        from triton.runtime.jit import create_function_from_signature

        return create_function_from_signature(self._function.signature, self._function.params, self._backend)

    @functools.cached_property
    def _call(self) -> Expanded:
        if self._args is None:
            raise Error(
                f"Triton compiles {self.name} for its arguments.",
                f"Write a call: {self.name}[grid](x, y, n, BLOCK=256).",
            )
        with explained(self.name, "Triton"):
            return self._wrapped.expand(self._args, self._kwargs, self._fixed)

    @functools.cached_property
    def _specialised(self) -> tuple[dict[str, Any], list[Any], dict[str, Any]]:
        """The arguments by name, what Triton's own launcher would specialise on, and the options."""
        with explained(self.name, "Triton"):
            return arguments.bound(self._binder, self._call.args, self._call.kwargs)

    @functools.cached_property
    def _compiled(self) -> Any:
        import triton

        # A new compile may differ: torch.compile, for one, gives Triton another ptxas from then on.
        ran = self.job.call.ran
        if ran and not (self._fixed or self.job.overrides) and ran.metadata.target == self._backend.target:
            used = self._function.used_global_vals
            self._globals_used = [(scope, name, value) for (name, _), (value, scope) in used.items()]
            return ran
        (values, specialisation, _), function, kwargs = self._specialised, self._function, self._call.kwargs
        kwargs = {**kwargs, "debug": kwargs.get("debug", function.debug) or triton.knobs.runtime.debug}
        with explained(self.name, "Triton"), fresh_compile(function) as hashed:
            options, *parts = function._pack_args(self._backend, kwargs, values, specialisation, {})
            source = triton.compiler.ASTSource(function, *parts)
            compiled = triton.compile(source, self._backend.target, vars(options))
        used = hashed.get(id(function), function).used_global_vals
        self._globals_used = [(scope, name, value) for (name, _), (value, scope) in used.items()]
        return compiled


def _same_hook(first: Any, second: Any) -> bool:
    """A lambda in a comprehension is another object each time, and the same function."""
    if first is None or second is None or first is second:
        return first is second
    parts = [
        [getattr(hook, name, hook) for name in ("__code__", "__closure__", "__defaults__")]
        for hook in (first, second)
    ]
    return all(one is other for one, other in zip(*parts, strict=True))


FRONTEND = Triton
