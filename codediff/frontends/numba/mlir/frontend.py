"""numba-cuda-mlir, Numba CUDA's successor. `frontend="numba_mlir"` takes a kernel of the older one too."""

import copy
import functools
import importlib.metadata
import importlib.util
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from codediff.frontends.base import Frontend, with_spills
from codediff.frontends.common import python_stages
from codediff.frontends.common.compiler_errors import explained
from codediff.frontends.launching import Launcher
from codediff.frontends.numba.mlir import interception
from codediff.frontends.numba.mlir.launcher import PLANNED_SHARED, MlirLauncher, bind
from codediff.frontends.numba.nvvm import debug_info
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code, Origin, Source
from codediff.model.errors import Error, install_extra
from codediff.model.job import Job
from codediff.model.launch import Interface, KernelCall, Scalar
from codediff.support.memo import Memo
from codediff.toolchain.device import capability, cuda_arch

if TYPE_CHECKING:
    from codediff.frontends.numba.mlir.compiling import MlirCompile
    from codediff.frontends.numba.nvvm.draft import Draft
    from codediff.frontends.numba.nvvm.linking import Linked

_CARVEOUTS = {"default": None, "maxl1": 0, "maxshared": 100}


class NumbaMlir(Frontend):
    id = "numba_mlir"
    options = frozenset({"max_registers", "launch_bounds", "fastmath", "debug", "lto", "opt_level"})
    stages = (*python_stages.STAGES, "mlir", "llvm", "ptx", "sass")
    has_line_build = True
    interceptors = {"numba_cuda_mlir.descriptor": interception.intercept}  # noqa: RUF012

    @classmethod
    def accepts(cls, job: Job) -> bool:
        return type(job.call.function).__name__ == "MLIRDispatcher"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if importlib.util.find_spec("numba_cuda_mlir") is None:
            raise Error("numba-cuda-mlir is not installed.", install_extra("mlir"))
        self._function = getattr(job.call.function, "py_func", job.call.function)
        self.name, self.arch = self._function.__name__, cuda_arch(job.arch)
        self._chip = (
            f"{self.arch}a" if self.arch[-1].isdigit() and capability(self.arch) >= (9, 0) else self.arch
        )
        self.ptx_tool = f"numba-cuda-mlir {importlib.metadata.version('numba-cuda-mlir')}"
        self._constants: Mapping[str, Any] = {}
        self._compiles: dict[bool, MlirCompile] = {}
        self._once = Memo()
        self._draft: Draft | None = None

    def emit(self, stage: str) -> Code:
        if stage in python_stages.STAGES:
            return python_stages.emit(stage, self._function)
        plain, origin = self._compiled(), Origin(self._chip, "numba_mlir", self.ptx_tool)
        if self._draft and stage == "llvm":
            linked = _linked(self._draft)
            return Code(linked.llvm(False), stage, self.name, origin, plain.entry, linked.llvm(True))
        with explained(self.name, "numba-cuda-mlir"):
            return Code(
                plain.text(stage), stage, self.name, origin, plain.entry, self._compiled(True).text(stage)
            )

    def locate(self, file: str, line: int) -> Source | None:
        file, line = debug_info.real_place(file, line)
        return None if re.search(r"[/\\]numba_cuda_mlir[/\\]", file) else super().locate(file, line)

    def module(self, lines: bool = False) -> PtxModule:
        with explained(self.name, "numba-cuda-mlir"):
            return _linked(self._draft).module(lines) if self._draft else self._compiled(lines).module

    def ptx_size(self, limit: float = math.inf) -> int:
        from codediff.frontends.numba.nvvm.ptx_size import ptx_size

        with explained(self.name, "numba-cuda-mlir"):
            return ptx_size(self._draft, limit) if self._draft else super().ptx_size()

    def draft(self) -> "Draft | None":
        from codediff.frontends.numba.mlir.drafting import first_draft
        from codediff.frontends.numba.nvvm.draft import readable

        def read() -> "Draft":
            return first_draft(self._compiled(), lambda: self._compiled(True).text("llvm"))

        return self._draft or self._once("draft", lambda: readable(self.name, read))

    def with_draft(self, draft: "Draft") -> "NumbaMlir":
        varied = copy.copy(self)
        varied._draft = draft
        return varied

    def parameter_values(self) -> dict[int, int]:
        try:
            parameters = enumerate(self.kernel_call().parameters)
        except Error:
            return {}
        return {
            n: int.from_bytes(p.data, "little", signed=True) for n, p in parameters if isinstance(p, Scalar)
        }

    def with_parameters(self, values: Mapping[str, Any]) -> "NumbaMlir":
        varied = NumbaMlir(self.job)
        varied._constants = {**self._constants, **values}
        varied._compiled()  # only a compile shows which names are read
        return varied

    @property
    def own_route(self) -> str:
        return "numba_mlir"

    def own_build(self, lines: bool = False) -> Build:
        if self._draft:
            build = _linked(self._draft).build(lines)
            return replace(build, origin=replace(build.origin, route=self.own_route))
        return with_spills(self._compiled(lines).cubin, self.module(lines), "numba_mlir", linked=True)

    def figures(self) -> dict[str, int | None]:
        return {} if self._carveout is None else {"carveout": self._carveout}

    def data_types(self) -> frozenset[str]:
        return frozenset(
            str(argtype.dtype) for argtype in self._compiled().argtypes if hasattr(argtype, "layout")
        )

    def kernel_call(self) -> KernelCall:
        if self.launch() is None or self.job.call.args is None:
            return super().kernel_call()
        return bind(self.interface(), self.job.call.config, self._arguments)

    def interface(self) -> Interface:
        compiled, target = self._compiled(), self.job.call.function
        details = {
            "name": self.name,
            "kinds": [_kind(argtype) for argtype in compiled.argtypes],
            "declared": not getattr(target, "_can_compile", True) or bool(self._function.__annotations__),
            "plain": not (compiled.metadata.get("setup_callbacks") or getattr(target, "extensions", None)),
            "cooperative": bool(compiled.metadata.get("use_cooperative")),
            "carveout": self._carveout,
            "least_shared": compiled.metadata.get(PLANNED_SHARED, 0),
        }
        original = target if self.accepts(self.job) and not self.job.overrides else compiled.kernel
        return Interface(self.id, tuple(map(str, compiled.argtypes)), details, original)

    @classmethod
    def launcher(cls, interface: Interface, compiled: Any = None) -> Launcher:
        return MlirLauncher(interface, compiled)

    @property
    def _carveout(self) -> int | None:
        asked = getattr(self.job.call.function, "targetoptions", {}).get("shared_memory_carveout")
        return _CARVEOUTS[asked.lower()] if isinstance(asked, str) else None if asked == -1 else asked

    @functools.cached_property
    def _arguments(self) -> dict[str, Any]:
        return python_stages.positional(self._function, self.job.call.args or (), self.job.call.kwargs)

    def _compiled(self, lines: bool = False) -> "MlirCompile":
        """Each job compiles afresh, since a linked file, or a header that it includes, may have changed."""
        from codediff.frontends.numba.mlir import compiling

        if lines not in self._compiles:
            target = self.job.call.function
            with explained(self.name, "numba-cuda-mlir"):
                if self.job.call.args is None and self._function.__code__.co_argcount:
                    values = python_stages.only_signature(
                        self.name, list(getattr(target, "nopython_signatures", ()))
                    )
                else:
                    values = tuple(self._arguments.values())
                argtypes = compiling.types_of(target, values)
                self._compiles[lines] = compiling.MlirCompile(
                    self._dispatcher(lines), argtypes, values, self._constants
                )
        return self._compiles[lines]

    def _dispatcher(self, lines: bool) -> Any:
        """A new one, so that the user's own holds no compile for another GPU."""
        from numba_cuda_mlir import cuda

        from codediff.frontends.numba.mlir import migration

        target, is_own = self.job.call.function, self.accepts(self.job)
        options = dict(target.targetoptions) if is_own else migration.options_of(target)
        options |= {**self.job.overrides, "chip": self._chip, "shared_memory_carveout": None}
        if lines and not options.get("debug"):
            options["lineinfo"] = True
        return (
            type(target)(self._function, options)
            if is_own
            else cuda.jit(migration.migrated(self._function), **options)
        )


def _kind(argtype: Any) -> Any:
    """What the launcher needs to know of a type, as JSON."""
    if not hasattr(argtype, "types"):
        return str(argtype)
    return {"fields": list(getattr(argtype, "fields", ())), "items": [_kind(item) for item in argtype.types]}


def _linked(draft: "Draft") -> "Linked":
    from codediff.frontends.numba.nvvm.edited import edited  # late, since every launcher imports this module

    return edited(draft)


FRONTEND = NumbaMlir
