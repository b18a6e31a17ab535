"""Writes line information into a copy of Numba's LLVM IR.

Numba's own `lineinfo` would need a second compile of every function, renames the symbols, gives inlined
lines the wrong file and breaks some links. So each instruction is tagged as it is lowered, and the tags
become metadata here, in text that is never launched.
"""

import itertools
import re
import zlib
from collections.abc import Callable
from typing import Any

from codediff.ir.llvm.core.graph import Place

LOCATION = "_codediff_location"  # the attribute that holds an llvmlite object's (file, line)
ASKED_FLOAT64 = "_codediff_asked_float64"  # and the one that is true if it is part of a call `float64(x)`
_LINES_PER_FILE = 1_000_000
_ATTACHMENT = re.compile(r",? !dbg !\d+")
_NAMED_METADATA = re.compile(r"^!llvm\.(dbg\.cu|module\.flags) = .*$", re.MULTILINE)


def with_lines(module: Any, place_of: Callable[[Any], Place | None] | None = None) -> str:
    """The text of an llvmlite module, with line information for the user's functions.

    `place_of` gives another place than the user's line to each function and instruction.
    """
    place_of = place_of or (lambda value: getattr(value, LOCATION, None))
    text = str(module)
    metadata = Metadata(len(module.metadata))
    pieces, position = [], 0
    for function in module.functions:
        definition = place_of(function)
        if definition is None or function.is_declaration:
            continue
        subprogram = metadata.subprogram(function.name, *definition)
        header = re.compile(rf'^define [^\n]*@"{re.escape(function.name)}"\(.*$', re.MULTILINE).search(
            text, position
        )
        assert header is not None
        pieces += [_ATTACHMENT.sub("", text[position : header.end()]), f" !dbg {subprogram}"]
        position = header.end()
        for block in function.blocks:
            place = definition
            for instruction in block.instructions:
                place = place_of(instruction) or place
                printed = str(instruction).rstrip()
                start = text.index(printed, position)
                pieces.append(text[position:start])
                if '@"llvm.dbg.' not in printed:
                    pieces.append(
                        f"{_ATTACHMENT.sub('', printed)}, !dbg {metadata.location(subprogram, *place)}"
                    )
                position = start + len(printed)
    rest = re.sub(
        r'^\s*call void @"llvm\.dbg\..*$', "", _ATTACHMENT.sub("", text[position:]), flags=re.MULTILINE
    )
    return "".join(pieces) + _NAMED_METADATA.sub("", rest) + metadata.text()


class Metadata:
    def __init__(self, first: int) -> None:
        self._numbers = itertools.count(first)
        self._nodes: dict[str, str] = {}
        self._unit: str | None = None
        self._loops: dict[int, str] = {}

    def node(self, text: str) -> str:
        if text not in self._nodes:
            self._nodes[text] = f"!{next(self._numbers)}"
        return self._nodes[text]

    def _file(self, name: str) -> str:
        # The name goes in hex, so that no tool on the way can escape, join or refuse it.
        return self.node(f'!DIFile(filename: "/{name.encode(errors="replace").hex()}.line", directory: "")')

    def subprogram(self, name: str, file: str, line: int) -> str:
        self._unit = self._unit or self.node(
            f"distinct !DICompileUnit(language: DW_LANG_C_plus_plus, file: {self._file(file)}, "
            "isOptimized: true, runtimeVersion: 0, emissionKind: DebugDirectivesOnly)"
        )
        signature = self.node(f"!DISubroutineType(types: {self.node('!{}')})")
        return self.node(
            f'distinct !DISubprogram(name: "{name}", linkageName: "{name}", scope: {self._file(file)}, '
            f"file: {self._file(file)}, line: {line}, type: {signature}, isDefinition: true, "
            f"isOptimized: true, scopeLine: {line}, unit: {self._unit})"
        )

    def location(self, subprogram: str, file: str, line: int) -> str:
        scope = self.node(
            f"!DILexicalBlockFile(scope: {subprogram}, file: {self._file(file)}, discriminator: 0)"
        )
        # ptxas takes equal line numbers for one place, even in different files, so each file gets its own range.
        line += _LINES_PER_FILE * (zlib.crc32(file.encode(errors="replace")) % 997)
        return self.node(f"!DILocation(line: {line}, column: 1, scope: {scope})")

    def unrolling(self, factor: int, loop: int) -> str:
        """A loop's own node, which LLVM wants to begin with itself. A factor of -1 is for all its trips."""
        hints = {1: '!"llvm.loop.unroll.disable"', -1: '!"llvm.loop.unroll.full"'}
        hint = self.node("!{" + hints.get(factor, f'!"llvm.loop.unroll.count", i32 {factor}') + "}")
        if loop not in self._loops:
            self._loops[loop] = own = f"!{next(self._numbers)}"
            self._nodes[f"distinct !{{{own}, {hint}}}"] = own
        return self._loops[loop]

    def text(self) -> str:
        if self._unit is None:
            return self._definitions()
        flag = self.node('!{i32 1, !"Debug Info Version", i32 3}')  # behaviour 1, as NVRTC's modules have it
        return f"\n!llvm.dbg.cu = !{{{self._unit}}}\n!llvm.module.flags = !{{{flag}}}\n{self._definitions()}"

    def _definitions(self) -> str:
        return "".join(f"{number} = {text}\n" for text, number in self._nodes.items())


def real_place(file: str, line: int) -> tuple[str, int]:
    """The file and the line that a place in the line information stands for."""
    match = re.search(r"/((?:[0-9a-f]{2})+)\.line$", file)
    return (bytes.fromhex(match[1]).decode(errors="replace"), real_line(line)) if match else (file, line)


def real_line(line: int) -> int:
    return line % _LINES_PER_FILE
