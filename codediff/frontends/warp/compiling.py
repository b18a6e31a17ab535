"""Builds a kernel's whole module as a launch would, but into a folder of its own, and loads nothing."""

import re
import tempfile
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import warp
from warp._src import build, codegen, context

from codediff.frontends.common.compiler_errors import explained
from codediff.frontends.common.patching import replaced
from codediff.model.errors import Error
from codediff.support import cache
from codediff.toolchain.device import capability

# Those of a module's options that `build_cuda` takes under the same name.
_PASSED_ON = ("verify_fp", "fast_math", "fuse_fp", "lineinfo", "llvm_cuda", "use_precompiled_headers")


def start() -> None:
    """Starts Warp without its greeting, which would land in the middle of a report."""
    level, warp.config.log_level = warp.config.log_level, max(warp.config.log_level, warp.LOG_WARNING)
    try:
        warp.init()
    finally:
        warp.config.log_level = level


def leaves_ptx_to_driver(kernel: Any) -> bool:
    return any(kernel.module._use_ptx(device) for device in warp.get_cuda_devices())


def _line_directive(real: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
    """An overload of a generic function does not know its own place."""
    code = getattr(function.func, "__code__", None)
    if function.fun_lineno or code is None:
        return real(function, *args, **kwargs)
    placed = types.SimpleNamespace(
        filename=code.co_filename, fun_lineno=code.co_firstlineno, builder_options=function.builder_options
    )
    return real(placed, *args, **kwargs)


class WarpCompile:
    def __init__(self, kernel: Any, arch: str, options: Mapping[str, Any]) -> None:
        major, minor = capability(arch)
        self._kernel, self._number = kernel, 10 * major + minor
        if self._number not in context.runtime.nvrtc_supported_archs:
            known = ", ".join(f"sm_{number}" for number in sorted(context.runtime.nvrtc_supported_archs))
            raise Error(f"Warp cannot compile for {arch}.", f"Choose an arch= from: {known}.")
        self._suffix = arch[-1] if arch[-1].isalpha() else warp.config.cuda_arch_suffix or ""
        self.arch = f"sm_{self._number}{self._suffix}"
        self._options = {**kernel.module.resolve_options(warp.config), **options, "output_arch": self._number}
        # A new builder hashes afresh, so it sees the globals as they are.
        with context._codegen_lock, replaced(codegen.Adjoint, "get_line_directive", _line_directive):
            builder = context.ModuleBuilder(kernel.module, self._options, target="cuda")
            self.source: str = builder.codegen("cuda")
            self._figures, self._links = builder.build_meta(), builder.get_link_inputs()
            self._entries = (
                codegen.cuda_kernel_forward_name(kernel),
                codegen.cuda_kernel_backward_name(kernel),
            )
        self._outputs: dict[str, bytes] = {}

    def entry(self, backward: bool) -> str:
        entry: str = self._entries[backward]
        if f"{entry}_smem_bytes" not in self._figures:
            raise Error(f"{self._kernel.key} has no backward kernel.", "Define it with enable_backward=True.")
        return entry

    def shared_bytes(self, entry: str) -> int:
        return int(self._figures[f"{entry}_smem_bytes"])

    def source_of(self, entry: str) -> str:
        """The C++ of one kernel and of the functions that it calls, without the rest of the module."""
        pattern = r'^(?:#line [^\n]*\n)?(?:static CUDA_CALLABLE|extern "C")[^\n]*?(\w+)\($.*?^}\n'
        functions = {
            found[1]: found[0] for found in re.finditer(pattern, self.source, re.MULTILINE | re.DOTALL)
        }
        shown = [entry]
        for name in shown:  # it grows as callees are found
            called = dict.fromkeys(re.findall(r"(\w+)\(", functions[name]))
            shown += [callee for callee in called if callee in functions and callee not in shown]
        text = "\n".join(functions[name] for name in shown)
        return re.sub(r"_[0-9a-f]{8}(?=_cuda_kernel_)|^ *//.*\n", "", text, flags=re.MULTILINE)

    def build(self, kind: str) -> bytes:
        """`kind` is "ptx" or "cubin"."""
        if kind not in self._outputs:
            key = (
                "warp",
                warp.__version__,
                kind,
                self.arch,
                self.source,
                self._options,
                *self._links[0],
                *self._links[1],
            )
            if self._options["extra_cuda_include_dirs"]:  # the user's headers may change
                self._outputs[kind] = self._build(kind)
            else:
                self._outputs[kind] = cache.cached(key, lambda: self._build(kind))
        return self._outputs[kind]

    def _build(self, kind: str) -> bytes:
        options = self._options
        with explained(self._kernel.key, "Warp"), tempfile.TemporaryDirectory() as folder:
            source, output = Path(folder, "module.cu"), Path(folder, f"module.{kind}")
            source.write_text(self.source, encoding="utf-8")
            build.build_cuda(
                str(source),
                self._number,
                str(output),
                config=options["mode"],
                optimization_level=3
                if options["optimization_level"] is None
                else options["optimization_level"],
                ltoirs=self._links[0],
                fatbins=self._links[1],
                arch_suffix=self._suffix,
                pch_dir=context.runtime.get_nvrtc_pch_dir(),
                extra_include_dirs=options["extra_cuda_include_dirs"],
                **{name: options[name] for name in _PASSED_ON},
            )
            return output.read_bytes()
