"""MLIR, and Triton's two dialects of it."""

import re
from collections.abc import Iterator

from pygments.lexer import Lexer

from codediff.dialects.base import distinct_names, locator, opcode_table, user_frames
from codediff.dialects.lexers import IrLexer
from codediff.dialects.ssa import Ssa
from codediff.model.code import Code, Line
from codediff.toolchain.symbols import short_name

_ALIAS = re.compile(r"(#loc\d*) = loc\((.*)\)$")
_PLACE = re.compile(r'#loc\d*\b|"([^"]*)":(\d{1,9})')
_SYMBOL = re.compile(r"(?<=@)[\w$.]+")


class Mlir(Ssa):
    VALUE = re.compile(r"[%^][\w$.-]+")
    OPCODE = re.compile(r'"?(?!(?:tt|gpu|func|llvm)\.func|gpu\.module)([a-z_]+\.[\w.]+)')
    PURE = re.compile(
        r"(?:arith|math|index|vector)\.(?!load|store|transfer)|tt\.(?:reshape|trans|bitcast|fp_to_fp)"
    )
    OPCODES = opcode_table("""
        [generic]
        tt.load memref.load llvm.load | Loads from memory
        tt.store memref.store llvm.store | Stores to memory
        ttg.local_load ttg.local_store | Moves a tensor from or to shared memory
        ttg.async_copy_global_to_local | Copies to shared memory without waiting
        [atomic]
        tt.atomic_rmw tt.atomic_cas | Updates memory atomically
        [barrier]
        gpu.barrier nvvm.barrier nvvm.barrier0 ttg.barrier | Waits for the threads of the block
        func.call tt.call llvm.call | Calls a function
        [tensor]
        tt.dot ttng.warp_group_dot | Multiplies and accumulates matrices
        [control]
        scf.for scf.while | Loops over its region
        scf.if | Runs one of its regions by a condition
        scf.yield | Hands a region's results back
        cf.br cf.cond_br | Jumps to another block
        tt.return gpu.return func.return | Returns from the function
        [move]
        tt.splat tt.broadcast tt.expand_dims | Repeats a value across a larger tensor
        ttg.convert_layout | Moves a tensor's elements between threads
        arith.constant | A constant
        arith.select | Picks one of two values by a condition
        [integer]
        tt.get_program_id gpu.block_id gpu.thread_id | Tells which block or thread this is
        tt.make_range | A tensor of consecutive integers
        tt.addptr | Adds offsets to pointers
        arith.addi arith.subi arith.muli | Integer arithmetic
        arith.cmpi | Compares integers
        [other]
        arith.addf arith.subf arith.mulf arith.divf | Floating-point arithmetic
        tt.reduce | Combines a tensor's elements along an axis
    """)

    def lexer(self) -> Lexer:
        return IrLexer()

    def read(self, code: Code) -> Iterator[Line]:
        rows, locate = code.text.split("\n"), locator(code)
        aliases = {match[1]: match[2] for row in rows if (match := _ALIAS.match(row))}
        names = distinct_names(_SYMBOL.findall(code.text), short_name)

        def places(location: str, depth: int = 0) -> Iterator[tuple[str, int]]:
            """Each file and line of a location, innermost first, since a call site names the callee first."""
            for match in _PLACE.finditer(location) if depth < 32 else ():
                yield from (
                    [(match[1], int(match[2]))] if match[2] else places(aliases.get(match[0], ""), depth + 1)
                )

        function = None
        for index, row in enumerate(rows):
            if not row.strip() or row.startswith(("#loc", "#di_")):
                continue
            text, location = _without_locations(_SYMBOL.sub(lambda symbol: names[symbol[0]], row))
            if header := re.match(r"\s*\w+\.func [^@]*@([\w$.]+)", text):
                function = header[1]
            if text.lstrip().startswith("^"):
                yield Line(text.partition("  //")[0], role="label", function=function, raw_index=index)
            else:
                yield self.line(
                    text, index, function, user_frames(locate(*place) for place in places(location))
                )


def _without_locations(row: str) -> tuple[str, str]:
    """The row without its `loc(...)` parts, and the last of them."""
    kept, last, position = [], "", 0
    while (start := row.find(" loc(", position)) >= 0:
        depth, end = 0, len(row)
        for mark in re.compile(r'"[^"]*"|[()]').finditer(row, start):
            depth += (mark[0] == "(") - (mark[0] == ")")
            if depth == 0:
                end = mark.end()
                break
        kept.append(row[position:start])
        last, position = row[start:end], end
    return "".join([*kept, row[position:]]).rstrip(), last


DIALECTS = dict.fromkeys(("mlir", "ttir", "ttgir"), Mlir())
