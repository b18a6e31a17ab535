"""Splits a file into its modules: the cubins and PTX of a host binary, or the pieces of a tool's dump."""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from codediff.dialects import sass_text
from codediff.dialects.base import UnreadLine
from codediff.frontends.sources import label
from codediff.ir import ptx
from codediff.model.errors import Error
from codediff.model.job import SourceFile
from codediff.support.text import from_utf8
from codediff.toolchain import cuobjdump
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.device import capability

_MARK = re.compile(
    r"^[ \t]*(?:(?P<piece>Fatbin \w+ code:|member .+:$)|(?P<ptx>\.version[ \t]+\d)"
    r"|(?P<header>code for sm_|\.target[ \t]+sm_)|(?P<flags>\.headerflags)|(?P<usage>Resource usage:)"
    r"|Function ?: ?(?P<function>\S.*)|\.section[ \t]+\.text\.(?P<section>[^\s,]+))",
    re.MULTILINE,
)


class Kernel(NamedTuple):
    """One kernel, or device function, for one architecture."""

    module: SourceFile  # a cubin's `text` is the PTX that came with it, if any
    arch: str | None
    symbol: str


@functools.lru_cache(maxsize=16)
def kernels_in(file: SourceFile) -> tuple[Kernel, ...]:
    """PTX counts on its own only where no machine code stands for it, and device functions only without kernels."""
    found, functions = list[Kernel](), list[Kernel]()
    for module, arch, row in _modules(file):
        try:
            own_arch, symbols, has_kernels = _contents(module)
        except UnreadLine as error:
            raise UnreadLine(error.row + row, error.text) from None
        (found if has_kernels else functions).extend(
            Kernel(module, arch or own_arch, name) for name in symbols
        )
    return tuple(_joined(found or functions))


def _joined(kernels: list[Kernel]) -> Iterator[Kernel]:
    texts: dict[tuple[object, str], list[Kernel]] = {}
    for kernel in kernels:
        if kernel.module.language == "ptx":
            texts.setdefault(_key(kernel), []).append(kernel)
    for kernel in kernels:
        if kernel.module.language != "ptx":
            source = own.pop(0) if (own := texts.get(_key(kernel))) else None
            if source and kernel.module.language == "cubin":
                kernel = kernel._replace(module=replace(kernel.module, text=source.module.text))
            yield kernel
    yield from (kernel for own in texts.values() for kernel in own)


def _key(kernel: Kernel) -> tuple[object, str]:
    return kernel.arch and capability(kernel.arch), kernel.symbol


def _contents(module: SourceFile) -> tuple[str | None, list[str], bool]:
    """Its architecture, its entries, and whether those are kernels."""
    if module.language == "cubin":
        cubin = Cubin(module.data)
        return f"sm_{cubin.sm}", cubin.entries, bool(cubin.kernels)
    if module.language == "sass":
        text = sass_text.parse(module.text)
        return (
            text.arch,
            text.entries(),
            not text.sections or any(s.is_kernel for s in text.sections.values()),
        )
    symbols = ptx.entries(module.text)
    if ptx.target(module.text) is None or ptx.version(module.text) is None:
        raise Error(f"{label(module)} has no .version or no .target.", "Check that it is whole PTX.")
    return ptx.target(module.text), symbols, any(ptx.definition(module.text, s).is_kernel for s in symbols)


def _modules(file: SourceFile) -> Iterator[tuple[SourceFile, str | None, int]]:
    """Each with its architecture, where it does not tell that itself, and the row at which it starts."""
    if file.language == "fatbin":
        for suffix, arch, data in cuobjdump.extract(file.data, label(file)):
            content = {"data": data} if suffix == "cubin" else {"text": from_utf8(data)}
            yield SourceFile(suffix, path=file.path, **content), arch, 0  # type: ignore[arg-type]
        return
    starts = [] if file.language == "cubin" else list(_starts(file.text))
    if not starts:
        yield file, None, 0
        return
    row = 0
    for (start, is_ptx), (end, _) in zip(
        [(0, False), *starts], [*starts, (len(file.text), False)], strict=True
    ):
        text = file.text[start:end]
        is_ptx = is_ptx or (not start and bool(ptx.version(text)))
        if is_ptx or not text.lstrip().startswith("Fatbin ptx"):
            yield SourceFile("ptx" if is_ptx else "sass", text, path=file.path), None, row
        row += text.count("\n")


def _starts(text: str) -> Iterator[tuple[int, bool]]:
    """Where each module after the first starts, and whether it is PTX."""
    seen: set[str] = set()  # the kinds of mark, and the functions, of the present module
    for mark in _MARK.finditer(text):
        kind, name = str(mark.lastgroup), f" {mark['function'] or mark['section']}"
        if kind == "piece":
            is_new = bool(mark.start())
        elif kind == "ptx":
            is_new = bool(seen)
        elif kind in ("function", "section"):
            is_new = name in seen
        elif kind == "flags":  # cuobjdump prints them under each function, and nvdisasm above them all
            is_new = "section" in seen
        else:
            is_new = not seen.isdisjoint({"function", "section"}) or kind == "usage" in seen
        if is_new:
            yield mark.start(), kind == "ptx"
            seen.clear()
        seen |= {kind, name}
