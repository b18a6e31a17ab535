"""LLVM IR."""

import re
from collections.abc import Iterator

from pygments.lexer import Lexer

from codediff.dialects.base import distinct_names, in_call_order, locator, opcode_table, user_frames
from codediff.dialects.lexers import IrLexer
from codediff.dialects.ssa import Ssa
from codediff.model.code import Code, Line, Referent, Source
from codediff.toolchain.symbols import full_name, short_name

_GLOBAL = re.compile(r'@("[^"]+"|[\w.$-]+)')
_KERNEL = re.compile(
    rf'^define [^@\n]*_kernel [^@\n]*{_GLOBAL.pattern}|^!\d+ = !\{{[^@\n]*{_GLOBAL.pattern}, !"kernel"',
    re.MULTILINE,
)
_LABEL = re.compile(r'("[^"]+"|[\w.$-]+):')
_NOISE = re.compile(r',? ![\w.]+ !\d+| #\d+\b|\s+; [^"]*$')
_DEBUG = re.compile(r'\s*(#dbg_|(tail )?call void @"?llvm\.dbg\.)')
_NODE = re.compile(r"(!\d+) = (?:distinct )?(.*)")


class Llvm(Ssa):
    VALUE = re.compile(r'%(?:"[^"]+"|[\w.$-]+)')
    OPCODE = re.compile(r"(?:tail |musttail |notail )?([a-z_]+)\b")
    OPCODES = opcode_table("""
        [integer]
        add sub mul | Integer arithmetic; nsw and nuw promise no overflow
        sdiv udiv srem urem | Integer division or remainder, signed or unsigned
        shl lshr ashr | Shifts left, right with zeros, or right with the sign
        and or xor | Bitwise logic
        icmp | Compares integers or pointers
        getelementptr | Computes an element's address, and touches no memory
        [other]
        fadd fsub fmul fdiv frem fneg | Floating-point arithmetic
        fcmp | Compares floats
        phi | Takes the value from whichever block came before
        alloca | Reserves a slot on the stack
        [move]
        select | Picks one of two values by a condition
        extractvalue insertvalue | Reads or sets a field of a structure
        extractelement insertelement shufflevector | Reads, sets or rearranges the lanes of a vector
        [convert]
        trunc zext sext fptrunc fpext fptosi fptoui sitofp uitofp | Converts a number to another type
        bitcast ptrtoint inttoptr addrspacecast | Reads the same value as another type or address space
        [generic]
        load | Loads from memory
        store | Stores to memory
        [atomic]
        atomicrmw cmpxchg | Updates memory atomically
        [barrier]
        call invoke | Calls a function or an intrinsic
        fence | Orders memory accesses
        [control]
        br switch | Jumps to another block
        ret | Returns from the function
        unreachable | Marks a place that is never reached
    """)

    def lexer(self) -> Lexer:
        return IrLexer()

    def entries(self, text: str) -> list[str]:
        marked = _KERNEL.findall(text)
        return list(
            dict.fromkeys((by_convention or annotated).strip('"') for by_convention, annotated in marked)
        )

    def read(self, code: Code) -> Iterator[Line]:
        rows = code.text.split("\n")
        bodies, variables, places = _layout(rows, code)
        uses = {
            name: [g.strip('"') for i in body for g in _GLOBAL.findall(rows[i])]
            for name, body in (
                bodies | {name: range(row, row + 1) for name, row in variables.items()}
            ).items()
            if name in bodies or not _is_numbas_own(name)
        }
        reached = in_call_order(code.entry, uses) if code.entry in bodies else list(bodies)
        shown = [name for name in reached if name in bodies]
        used = dict.fromkeys(name for user in reached for name in uses.get(user, ()))
        names = distinct_names(used, _readable)

        def clean(row: str) -> str:
            return _GLOBAL.sub(lambda m: "@" + names.get(m[1].strip('"'), m[1]), _NOISE.sub("", row)).rstrip()

        for name in (name for name in used if name in variables):
            if not _is_numbas_own(name):
                yield Line(clean(rows[variables[name]]), role="directive", raw_index=variables[name])
        for function in shown:
            for index in bodies[function]:
                text = clean(rows[index])
                if not text.strip() or text.lstrip().startswith(";") or _DEBUG.match(text):
                    continue
                if text[0] == " ":
                    line = self.line(text, index, names[function], user_frames(places[index]))
                    yield _with_referent(line, rows[index], code.entry)
                elif label := _LABEL.fullmatch(text):
                    yield Line(f"%{label[1]}:", role="label", function=names[function], raw_index=index)
                else:
                    yield Line(text, role="directive", function=names[function], raw_index=index)


def _is_numbas_own(variable: str) -> bool:
    """Whether a global is Numba's bookkeeping, which holds addresses and file names."""
    return "pickle" in variable or "NumbaEnv" in variable


def _with_referent(line: Line, row: str, entry: str | None) -> Line:
    symbols = [name.strip('"') for name in _GLOBAL.findall(row)] if "_Z" in row else []
    if not line.instruction or not symbols:
        return line
    names = ", ".join(full_name(symbol, entry) for symbol in symbols if symbol.startswith("_Z"))
    return line._replace(instruction=line.instruction._replace(referent=Referent(names)))


def _readable(symbol: str) -> str:
    """A symbol without the addresses and counters that Numba puts in its constants' names."""
    name = re.sub(r"[._]?\d{7,}.*|^(_cudapy_[cs]mem|__conststring_).*", r"\1", short_name(symbol))
    return name if re.fullmatch(r"[\w.$-]+", name) else f'"{name}"'


def _layout(
    rows: list[str], code: Code
) -> tuple[dict[str, range], dict[str, int], dict[int, list[Source | None]]]:
    """Each function's rows, each variable's row, and each instruction's source. The text may hold several modules."""
    bodies: dict[str, range] = {}
    variables: dict[str, int] = {}
    places: dict[int, list[Source | None]] = {}
    starts = [index for index, row in enumerate(rows) if row.startswith("; ModuleID") and index]
    for start, end in zip([0, *starts], [*starts, len(rows)], strict=True):
        nodes = {match[1]: match[2] for row in rows[start:end] if (match := _NODE.match(row))}
        frames, opened = _Frames(nodes, code), None
        for index in range(start, end):
            row = rows[index]
            name = _GLOBAL.search(row) if row.startswith(("define", "@")) else None
            if name and row[0] == "@":
                variables.setdefault(name[1].strip('"'), index)
            elif name:
                opened = name[1].strip('"'), index
            elif opened and row.startswith("}"):
                bodies.setdefault(opened[0], range(opened[1], index + 1))
            node = re.search(r"!dbg (!\d+)", row)
            places[index] = frames.of(node[1]) if node else []
    return bodies, variables, places


class _Frames:
    def __init__(self, nodes: dict[str, str], code: Code) -> None:
        self._nodes, self._locate = nodes, locator(code)

    def of(self, node: str | None) -> list[Source | None]:
        chain: list[Source | None] = []
        while node and len(chain) < 64:
            file = self._nodes.get(self._field(self._field(node, "scope"), "file") or "", "")
            parts = [re.search(rf'{name}: "([^"]*)"', file) for name in ("directory", "filename")]
            directory, name = (part[1] if part else "" for part in parts)
            path = name if name.startswith(("/", "<")) or not directory else f"{directory}/{name}"
            chain.append(self._locate(path, int(self._field(node, "line") or 0)) if name else None)
            node = self._field(node, "inlinedAt")
        return chain

    def _field(self, node: str | None, name: str) -> str | None:
        match = re.search(
            rf"\b{name}: ({'' if name == 'line' else '!'}\d{{1,9}})", self._nodes.get(node or "", "")
        )
        return match[1] if match else None


DIALECTS = {"llvm": Llvm()}
