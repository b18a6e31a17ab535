"""cuTile kernels. Its own launcher derives the signature, on which the code depends greatly."""

import ctypes
import dataclasses
import functools
import io
import re
import sys
import types
from collections.abc import Sequence
from typing import Any

from elftools.elf.elffile import ELFFile

from codediff.frontends.base import Frontend, with_spills
from codediff.frontends.compiler_errors import explained
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code, Origin, Source
from codediff.model.errors import Error, install_extra
from codediff.model.geometry import Launch
from codediff.model.job import Job
from codediff.model.launch import KernelCall, dim3
from codediff.support.arrays import describe_array, is_array
from codediff.support.text import from_utf8
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.device import capability, cuda_arch, gpu_arch

_PLACE = re.compile(r"\s+// (.*):(\d+):\d+$")
_OLDEST = (8, 0)


class CuTile(Frontend):
    id = "cutile"
    options = frozenset({"num_ctas", "occupancy", "opt_level", "num_worker_warps"})
    stages = ("tile", "ptx", "sass")

    @classmethod
    def accepts(cls, job: Job) -> bool:
        tile, target = sys.modules.get("cuda.tile"), job.call.function
        return tile is not None and (isinstance(target, tile.kernel) or target is tile.launch)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        tile, call = sys.modules["cuda.tile"], job.call
        self._kernel, self._grid, self._args = call.function, call.config, call.args
        if call.function is tile.launch and call.args and len(call.args) == 4:
            _, self._grid, self._kernel, self._args = call.args
        if self._args is None or not isinstance(self._kernel, tile.kernel):
            raise Error(
                "cuTile compiles a kernel for its arguments.",
                "Write kernel[grid](x, y), or ct.launch(stream, grid, kernel, (x, y)).",
            )
        self.name, self.ptx_tool = self._kernel._pyfunc.__name__, f"cuTile {tile.__version__}"
        self.arch = cuda_arch(job.arch)
        if capability(self.arch) < _OLDEST:
            raise Error(f"cuTile does not compile for {self.arch}.", 'Choose arch="sm_80" or later.')

    @functools.cached_property
    def _compiled(self) -> Any:
        from cuda.tile import _compile

        kernel = self._kernel
        with explained(self.name, "cuTile"):
            try:
                return _compile.compile_tile(
                    kernel._annotated_function,
                    [_signature(kernel, self._args or ())],
                    cuda_arch(self.arch).rstrip("af"),
                    dataclasses.replace(kernel._compiler_options, **self.job.overrides),
                    return_final_ir=True,
                )
            except FileNotFoundError:
                raise Error("cuTile's compiler, tileiras, was not found.", install_extra("cutile")) from None

    @property
    def _entry(self) -> str:
        return str(self._compiled.kernel_signatures[0].symbol)

    def emit(self, stage: str) -> Code:
        rows = self._compiled.final_ir[0].to_string(include_loc=True).splitlines()
        places = tuple((found[1], int(found[2])) if (found := _PLACE.search(row)) else None for row in rows)
        text = "".join(_PLACE.sub("", row) + "\n" for row in rows)
        return Code(text, stage, self.name, Origin(self.arch, "cutile", self.ptx_tool), locations=places)

    def locate(self, file: str, line: int) -> Source | None:
        return None if re.search(r"[/\\]cuda[/\\]tile[/\\]", file) else super().locate(file, line)

    def module(self, lines: bool = False) -> PtxModule:
        """tileiras gives out no PTX but the copy that it leaves in the binary for debuggers."""
        section = ELFFile(io.BytesIO(self._compiled.cubin)).get_section_by_name(".nv_debug_ptx_txt")
        text = re.sub(r"\n+", "\n", from_utf8(section.data().replace(b"\0", b"\n"))).lstrip()
        return PtxModule(text, self._entry, re.findall(r"\.target (\w+)", text)[0])

    @property
    def own_route(self) -> str:
        return "cutile"

    def own_build(self, lines: bool = False) -> Build:
        return with_spills(self._compiled.cubin, self.module(), "cutile")

    def data_types(self) -> frozenset[str]:
        return frozenset(describe_array(value).dtype.name for value in self._args or () if is_array(value))

    def launch(self) -> Launch | None:
        """The compiler chooses the block."""
        threads = Cubin(self._compiled.cubin).block_bound(self._entry)
        return (
            Launch(dim3(self._grid, "grid"), (threads, 1, 1)) if threads and self._grid is not None else None
        )

    def kernel_call(self) -> KernelCall:
        raise Error(
            "A cuTile kernel cannot be timed: the driver sets up its launch from data that only tileiras writes.",
            "Time it with cuda.tile.tune. Listings, diffs and statistics work.",
        )


def _signature(kernel: Any, args: Sequence[Any]) -> Any:
    from cuda.tile.compilation import CallingConvention, KernelSignature

    if gpu_arch() is None:
        sys.modules.setdefault("cuda.tile._load_libcuda", _absent_driver())
    convention = CallingConvention.cutile_python_v2()
    signature = KernelSignature.from_kernel_args(kernel, _as_if_on_gpu(tuple(args)), convention)
    return KernelSignature(_with_own_dtypes(signature.parameters, args), convention)


def _as_if_on_gpu(value: Any) -> Any:
    """cuTile reads only an array's layout, but takes none that is on the host."""
    if type(value) in (tuple, list):
        return type(value)(map(_as_if_on_gpu, value))
    if not is_array(value) or (layout := describe_array(value)).on_device:
        return value
    interface = {"version": 3, "data": (layout.address, False), "typestr": layout.dtype.str}
    return types.SimpleNamespace(
        __cuda_array_interface__={**interface, "shape": layout.shape, "strides": layout.strides}
    )


def _with_own_dtypes(constraints: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """The array interface has no word for bfloat16 or float8, so such a tensor went in as integers."""
    tile, mended = sys.modules["cuda.tile"], []
    for constraint, value in zip(constraints, values, strict=True):
        if isinstance(value, tuple) and hasattr(constraint, "items"):
            constraint = type(constraint)(_with_own_dtypes(constraint.items, value))
        elif hasattr(value, "data_ptr"):
            constraint = dataclasses.replace(
                constraint, dtype=getattr(tile, str(value.dtype).removeprefix("torch."), constraint.dtype)
            )
        mended.append(constraint)
    return mended


@functools.cache
def _absent_driver() -> Any:
    """What cuTile loads in place of the driver where there is no GPU: it starts, and does nothing else."""
    call = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
    succeed, no_device = call(lambda _: 0), call(lambda _: 100)

    def version(address: int) -> int:
        ctypes.c_int.from_address(address).value = 13030
        return 0

    known = {b"cuInit": succeed, b"cuPointerGetAttribute": succeed, b"cuDriverGetVersion": call(version)}

    def find(name: bytes, result: Any) -> int:
        result[0] = ctypes.cast(known.get(name, no_device), ctypes.c_void_p)
        return 0

    finder = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))(find)
    return types.SimpleNamespace(cuGetProcAddress_v2_ptrptr=ctypes.addressof(finder), finder=finder)


FRONTEND = CuTile
