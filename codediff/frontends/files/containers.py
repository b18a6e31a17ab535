"""Splits a file into its modules: the cubins and PTX of a host binary, or the pieces of a tool's dump."""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from codediff.dialects.base import UnreadLine
from codediff.dialects.sass import text as sass_text
from codediff.frontends.files.sources import label
from codediff.ir import ptx
from codediff.ir.ptx.module import parse
from codediff.model.errors import Error
from codediff.model.job import SourceFile
from codediff.support.text import from_utf8
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.device import capability
from codediff.toolchain.disassembly import cuobjdump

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
    is_spare: bool = False  # a device function that nothing in its module calls, in a file that has kernels


@functools.lru_cache(maxsize=16)
def kernels_in(file: SourceFile) -> tuple[Kernel, ...]:
    """PTX counts on its own only where no machine code stands for it."""
    kernels, functions = list[Kernel](), list[Kernel]()
    for module, arch, row in _modules(file):
        try:
            own_arch, own_kernels, others = _contents(module)
        except UnreadLine as error:
            raise UnreadLine(error.row + row, error.text) from None
        kernels += (Kernel(module, arch or own_arch, name) for name in own_kernels)
        functions += (Kernel(module, arch or own_arch, name) for name in others)
    return tuple(_joined([*kernels, *(function._replace(is_spare=bool(kernels)) for function in functions)]))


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


def _contents(module: SourceFile) -> tuple[str | None, list[str], list[str]]:
    """Its architecture, its kernels, and its other functions; beside kernels, only those that nothing calls."""
    if module.language == "cubin":
        cubin = Cubin(module.data)
        arch: str | None = f"sm_{cubin.sm}"
        kernels, functions = cubin.kernels, cubin.functions
        code = {name: own for name, own in cubin.image.sections.items() if name.startswith(".text.")}
        called = {
            r.symbol.name for name, own in code.items() for r in own.relocations if r.symbol.section != name
        }
    elif module.language == "sass":
        text = sass_text.parse(module.text)
        text.check_whole()
        arch, functions = text.arch, list(text.sections)
        kernels = (
            [name for name in functions if text.sections[name].is_kernel] if functions else list(text.usage)
        )
        called = set(re.findall(r"CALL\S* `\(([\w$.]+)\)", module.text)) if kernels != functions else set()
    else:
        parsed, arch = parse(module.text), ptx.target(module.text)
        if arch is None or ptx.version(module.text) is None:
            raise Error(f"{label(module)} has no .version or no .target.", "Check that it is whole PTX.")
        functions = list(parsed.definitions)
        kernels = [name for name in functions if parsed.definitions[name].is_kernel]
        called = (
            {name for kernel in kernels for name in parsed.reached(kernel)} if kernels != functions else set()
        )
    excluded = called.union(kernels) if kernels else set()
    return arch, kernels, [name for name in functions if name not in excluded]


def _modules(file: SourceFile) -> Iterator[tuple[SourceFile, str | None, int]]:
    """Each with its architecture, where it does not tell that itself, and the row at which it starts."""
    if file.language == "fatbin":
        for suffix, arch, data in cuobjdump.extract(file.data, label(file)):
            if suffix == "cubin":
                yield SourceFile(suffix, data=data, path=file.path), arch, 0
            else:
                yield SourceFile(suffix, from_utf8(data), path=file.path), arch, 0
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
