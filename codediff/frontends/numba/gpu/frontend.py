"""Numba CUDA kernels and device functions."""

import copy
import functools
import inspect
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from codediff.frontends.base import Frontend
from codediff.frontends.common import python_stages
from codediff.frontends.common.compiler_errors import explained
from codediff.frontends.common.host_functions import advising_capture
from codediff.frontends.common.recompile import RecentCompiles
from codediff.frontends.launching import Launcher
from codediff.frontends.numba.constants import naming_large_tables
from codediff.frontends.numba.gpu import typed_values, ufuncs
from codediff.frontends.numba.gpu.launch import interception
from codediff.frontends.numba.nvvm import debug_info
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code, Origin, Source
from codediff.model.errors import Error
from codediff.model.guards import Guard, LaunchIs
from codediff.model.job import Job
from codediff.model.launch import Interface, KernelCall, Scalar
from codediff.model.wide_values import WideValue
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.device import cuda_arch
from codediff.toolchain.extras import install_cuda

if TYPE_CHECKING:
    from codediff.frontends.numba.gpu.compiled import NumbaCompile
    from codediff.frontends.numba.nvvm.draft import Draft
    from codediff.frontends.numba.nvvm.linking import Linked

_recent: "RecentCompiles[NumbaCompile]" = RecentCompiles()
_NUMBA_FILE = re.compile(r"[/\\](numba|numba_cuda)[/\\](numba|cuda|core|cpython|np|misc)[/\\]")
_STALE = "launches still run an older compile: run the kernel's cell again"


class NumbaCuda(Frontend):
    id = "numba_cuda"
    options = frozenset(
        {"max_registers", "launch_bounds", "fastmath", "debug", "opt", "lto", "lineinfo", "link", "device"}
        | {"forceinline", "shared_memory_carveout"}
    )
    stages = (*python_stages.STAGES, "typed", "llvm", "ptx", "sass")
    has_line_build = True
    interceptors = {"numba.cuda": interception.intercept}  # noqa: RUF012

    @classmethod
    def accepts(cls, job: Job) -> bool:
        target = job.call.function
        if _kind(target) == "CPUDispatcher":
            return job.arch is not None and job.platform == "cuda"
        if inspect.isfunction(target):
            uses_cuda = job.call.config is not None or "cuda" in target.__code__.co_names
            return job.platform == "cuda" or (job.platform is None and uses_cuda)
        return _kind(target) in ("CUDADispatcher", "FakeCUDAKernel")

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        target = job.call.function
        self._dispatcher = target if _kind(target) == "CUDADispatcher" else None
        self._function = (
            getattr(target, "py_func", target) if _kind(target) != "FakeCUDAKernel" else target.fn
        )
        self.name = ufuncs.display_name(self._function)
        self.arch = cuda_arch(job.arch)
        self.ptx_tool = f"numba-cuda {numba_cuda_version()}"
        self._draft: Draft | None = None
        self._constants: Mapping[str, Any] = {}

    def emit(self, stage: str) -> Code:
        if stage in python_stages.STAGES:
            return python_stages.emit(stage, self._function)
        compiled = self._compiled
        origin = Origin(compiled.arch, "numba", self.ptx_tool)
        if stage == "typed":
            return python_stages.typed(compiled.kernel.type_annotation, self.name, origin)
        with_lines = None if compiled.has_own_lines else self._linked.llvm(lines=True)
        return Code(self._linked.llvm(lines=False), "llvm", self.name, origin, compiled.entry, with_lines)

    def locate(self, file: str, line: int) -> Source | None:
        file, line = debug_info.real_place(file, line)
        return None if _NUMBA_FILE.search(file) else super().locate(file, line)

    def module(self, lines: bool = False) -> PtxModule:
        with explained(self.name):
            module = self._linked.module(lines)
        return replace(module, guards=(*self._guards, *module.guards))

    def ptx_size(self, limit: float = math.inf) -> int:
        from codediff.frontends.numba.nvvm.ptx_size import ptx_size

        with explained(self.name):
            return ptx_size(self._draft, limit) if self._draft else super().ptx_size()

    def draft(self) -> "Draft | None":
        from codediff.frontends.numba.gpu.llvm.joined import first_draft

        return self._draft or first_draft(self._compiled)

    def with_draft(self, draft: "Draft") -> "NumbaCuda":
        edited = copy.copy(self)
        edited._draft = draft
        return edited

    def with_parameters(self, values: Mapping[str, Any]) -> "NumbaCuda":
        varied = NumbaCuda(self.job)
        varied._constants = {**self._constants, **values}
        _ = varied._compiled  # only a compile shows which names are read
        return varied

    def parameter_values(self) -> dict[int, int]:
        from codediff.frontends.numba.gpu import arguments

        if self.job.call.args is None:
            return {}
        try:
            found = enumerate(arguments.parameters(self._argtypes, self._arguments))
        except Error:
            return {}
        return {n: int.from_bytes(p.data, "little", signed=True) for n, p in found if isinstance(p, Scalar)}

    @property
    def own_route(self) -> str | None:
        return "numba" if self._compiled.is_kernel else None

    def own_build(self, lines: bool = False) -> Build:
        with naming_large_tables(self._function), explained(self.name):
            build = self._linked.build(lines)
        build = replace(build, guards=(*self._guards, *build.guards))
        if not (lines or self._draft or self._constants) and self._launches_other_code(build):
            return replace(build, origin=replace(build.origin, notes=(_STALE,)))
        return build

    def data_types(self) -> frozenset[str]:
        from codediff.frontends.numba.gpu import arguments

        return frozenset(arguments.element_types(self._argtypes))

    def figures(self) -> dict[str, int | None]:
        return {"carveout": getattr(self._compiled.kernel, "shared_memory_carveout", None)}

    def wide_values(self) -> list[WideValue]:
        return typed_values.wide_values(self._compiled.kernel.type_annotation, self.locate)

    def kernel_call(self) -> KernelCall:
        launch, compiled = self.launch(), self._compiled
        if launch is None or self.job.call.args is None or not compiled.is_kernel:
            return super().kernel_call()
        from codediff.frontends.numba.gpu.launch import launcher

        # Only with dynamic shared memory can the sum be too large, so the others need no build.
        static_shared = launch.shared and (self.own_build().resources.shared or 0)
        return launcher.kernel_call(self.interface(), launch, self._arguments, static_shared)

    def interface(self) -> Interface:
        if not self._compiled.is_kernel:
            return Interface("files", ())
        from codediff.frontends.numba.gpu.launch import launcher

        def has_diverged() -> bool:
            return self._launches_other_code(self._compiled.build(False))

        is_same_code = not (self.job.overrides or self._constants)
        live = launcher.Live(self._compiled.kernel, self._dispatcher, is_same_code, has_diverged)
        return launcher.interface_of(self.id, self.name, live, self.launch())

    @classmethod
    def launcher(cls, interface: Interface, compiled: Any = None) -> Launcher:
        from codediff.frontends.numba.gpu.launch.launcher import NumbaLauncher

        return NumbaLauncher(interface, compiled)

    @property
    def _linked(self) -> "Linked":
        from codediff.frontends.numba.nvvm.edited import edited

        return edited(self._draft) if self._draft else self._compiled

    @functools.cached_property
    def _compiled(self) -> "NumbaCompile":
        from numba.cuda.core import config

        if config.ENABLE_CUDASIM:
            raise Error(
                "NUMBA_ENABLE_CUDASIM is set. The simulator runs kernels as plain Python, replaces Numba's "
                "CUDA compiler and drops the decorator's options, so only the ast and bytecode stages "
                "exist.",
                "Unset it and restart Python: codediff compiles without a GPU.",
            )
        from codediff.frontends.numba.gpu.compiled import NumbaCompile
        from codediff.frontends.numba.gpu.launch_config import LaunchConfig

        def compile_it() -> tuple[NumbaCompile, list[Any]]:
            launch_config = LaunchConfig(self._dispatcher, self.launch(), self.job.call.args)
            with explained(self.name):
                compiled = NumbaCompile(
                    self._function,
                    self._argtypes,
                    options,
                    cuda_arch(self.arch),
                    self._constants,
                    launch_config,
                )
            return compiled, compiled.sources

        options = self._options()
        settings = repr([item for item in vars(config).items() if item[0].isupper()])
        with advising_capture(self.job.call):
            key = self._function, self._argtypes, repr(options), self.arch, settings, repr(self._constants)
            compiled = _recent.get(key, compile_it)
            if compiled.launch_config.was_read and compiled.launch_config.launch != self.launch():
                return _recent.get((key, self.launch()), compile_it)
            return compiled

    @property
    def _guards(self) -> tuple[Guard, ...]:
        """The guards that the compile itself needs."""
        launch = self.launch()
        if launch and self._compiled.launch_config.was_read:
            return (LaunchIs(launch.grid, launch.block, launch.shared),)
        return ()

    def _options(self) -> dict[str, Any]:
        from numba import cuda

        options = dict((self._dispatcher or cuda.jit(self._function)).targetoptions)
        overrides = dict(self.job.overrides)
        if "debug" in overrides:  # as `cuda.jit` wants a debug build
            overrides = {"opt": not overrides["debug"], "lto": not overrides["debug"], **overrides}
        if self.job.call.config is None and python_stages.returns_value(self._function):
            options["device"] = True
        options.update(overrides)
        links = options["link"] or ()
        links = links if isinstance(links, list | tuple) else [links]
        return {**options, "link": [str(link) if hasattr(link, "__fspath__") else link for link in links]}

    @property
    def _is_declared(self) -> bool:
        return self._dispatcher is not None and not self._dispatcher._can_compile

    @functools.cached_property
    def _arguments(self) -> dict[str, Any]:
        return python_stages.positional(self._function, self.job.call.args or (), self.job.call.kwargs)

    @functools.cached_property
    def _argtypes(self) -> tuple[Any, ...]:
        from codediff.frontends.numba.gpu.arguments import type_of

        known = list(getattr(self.job.call.function, "nopython_signatures", ()))
        if self.job.call.args is None and self._function.__code__.co_argcount:
            return python_stages.only_signature(self.name, known)
        given = tuple(type_of(name, value) for name, value in self._arguments.items())
        return python_stages.declared_signature(self._dispatcher, given) if self._is_declared else given

    def _launches_other_code(self, build: Build) -> bool:
        """Whether the dispatcher compiled this kernel before a global or a device function changed."""
        own, launch = None if self.job.overrides else self._dispatcher, self.launch()
        if own and launch and own._launch_config_sensitive:  # Numba compiles it for each launch's shape
            shape = launch.grid, launch.block, launch.shared
            own = (
                own
                if shape == own._launch_config_default_key
                else own._launch_config_specializations.get(shape)
            )
        live = own and own.overloads.get(self._argtypes)
        for cc, loaded in (live.library._cubin_cache if live else {}).items():
            if build.cubin and "sm_{}{}{}".format(*cc) == build.origin.arch:
                ours, theirs = Cubin(build.cubin), Cubin(bytes(loaded.code))
                return (ours.code_digest(), ours.data_digest()) != (
                    theirs.code_digest(),
                    theirs.data_digest(),
                )
        return False


def numba_cuda_version() -> str:
    try:
        import numba_cuda
    except ModuleNotFoundError:  # as on macOS, where Numba's own `cuda` module still imports
        raise Error(
            "numba-cuda, which compiles Numba's GPU kernels, is not installed.", install_cuda(with_numba=True)
        ) from None
    return str(numba_cuda.__version__)


def _kind(target: Any) -> str | None:
    """The class's name, for an object of Numba's."""
    return type(target).__name__ if type(target).__module__.startswith(("numba.", "numba_cuda.")) else None


FRONTEND = NumbaCuda
