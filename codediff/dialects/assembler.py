"""The assembly files that LLVM writes, for CPUs and for AMD's GPUs."""

import functools
import re
from collections.abc import Iterator
from typing import ClassVar

from codediff.dialects.base import (
    Dialect,
    Flow,
    distinct_names,
    in_call_order,
    locator,
    split_operands,
    user_frames,
)
from codediff.model.code import Code, Instruction, Line, Source
from codediff.toolchain.symbols import short_name

_SYMBOL = re.compile(r'"[^"]+"|(?<![\w.])[A-Za-z_.][\w.$]*')
_DEFINITION = re.compile(r'("[^"]+"|[\w.$]+):')
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+(?:"([^"]*)"\s+)?"([^"]*)"', re.MULTILINE)
_DATA = re.compile(r"\s*\.(quad|long|short|byte|zero|asciz|ascii|xword|word)\b")


class Assembler(Dialect):
    COMMENT: ClassVar[re.Pattern[str]]
    # (a pattern for the start of an opcode, its kind, what it does); the first that matches counts
    FAMILIES: ClassVar[tuple[tuple[str, str, str], ...]]
    DATA: ClassVar[tuple[str, ...]] = (".LCPI",)  # how the symbols start whose data is shown

    def describe(self, instruction: Instruction) -> str | None:
        return _family(self.FAMILIES, instruction.opcode)[1]

    def flow(self, line: Line) -> Flow:
        """The data flow of a label or a directive. Each language adds that of its instructions."""
        is_label = line.text.startswith(".L")
        return Flow(".L:", writes=(line.text[:-1],), effect="control") if is_label else Flow(line.text)

    def read(self, code: Code) -> Iterator[Line]:
        raw = code.text.split("\n")
        rows = [self.COMMENT.sub("", row).strip() for row in raw]
        bodies, data = _bodies_and_data(rows)
        uses = {
            name: [s for i in body if not rows[i].startswith(".") for s in _SYMBOL.findall(rows[i])]
            for name, body in bodies.items()
        }
        shown = in_call_order(code.entry, uses)
        used = dict.fromkeys(symbol for name in shown for symbol in (name, *uses[name]))
        names = distinct_names([symbol for symbol in used if not symbol.startswith(".LBB")], _readable)
        jumps = [
            row[:-1]
            for name in shown
            for i in bodies[name]
            if (row := rows[i]).startswith(".LBB") and row[:-1] in used
        ]
        names |= {label: f".L{number}" for number, label in enumerate(jumps)}
        sources = _Sources(code)
        for name in shown:
            frames = user_frames(())
            yield Line(
                f"{names[name]}:", role="label", function=names[name], raw_index=bodies[name].start - 1
            )
            for index in bodies[name]:
                row = rows[index]
                if row.startswith(".loc"):
                    frames = user_frames(sources.at(raw[index]))
                elif row.endswith(":") and row.startswith(".LBB") and row[:-1] in names:
                    yield Line(f"{names[row[:-1]]}:", role="label", function=names[name], raw_index=index)
                elif row and row[0] != "." and not row.endswith(":"):
                    opcode, _, rest = " ".join(row.split()).partition(" ")
                    operands = split_operands(
                        _SYMBOL.sub(lambda symbol: names.get(symbol[0], symbol[0]), rest)
                    )
                    instruction = Instruction(opcode, (), operands, kind=_family(self.FAMILIES, opcode)[0])
                    text = f"  {opcode} {', '.join(operands)}".rstrip()
                    yield Line(text, frames[0], "instruction", instruction, names[name], frames[1], index)
        for symbol in (symbol for symbol in used if symbol.startswith(self.DATA) and symbol in data):
            values = "; ".join(" ".join(rows[index].split()) for index in data[symbol])
            yield Line(f"{names[symbol]}: {values}", role="directive", raw_index=data[symbol][0])


@functools.lru_cache(maxsize=4096)
def _family(families: tuple[tuple[str, str, str], ...], opcode: str) -> tuple[str, str | None]:
    return next(((kind, text) for start, kind, text in families if re.match(start, opcode)), ("other", None))


def _bodies_and_data(rows: list[str]) -> tuple[dict[str, range], dict[str, list[int]]]:
    """The rows of each function, and of each constant."""
    functions = {
        match[1] for row in rows if (match := re.match(r'\.type\s+("[^"]+"|[\w.$]+),\s*[@%]function', row))
    }
    bodies: dict[str, range] = {}
    data: dict[str, list[int]] = {}
    opened, label = None, ""
    for index, row in enumerate(rows):
        if match := _DEFINITION.fullmatch(row):
            label = match[1]
            if label in functions:
                opened = label, index + 1
            elif opened and label.startswith(".Lfunc_end"):
                bodies[opened[0]], opened = range(opened[1], index), None
        elif _DATA.match(row):
            data.setdefault(label, []).append(index)
    return bodies, data


def _readable(symbol: str) -> str:
    return (
        ".constant"
        if symbol.startswith(".LCPI")
        else re.sub(r"[._]?\d{7,}.*", "", short_name(symbol.strip('"')))
    )


class _Sources:
    def __init__(self, code: Code) -> None:
        self._locate = locator(code)
        self._files = {
            number: name if name.startswith(("/", "<")) or not folder else f"{folder}/{name}"
            for number, folder, name in _FILE.findall(code.text)
        }
        self._by_name = {path.rpartition("/")[2]: path for path in self._files.values()}

    def at(self, directive: str) -> list[Source | None]:
        """The source line of a `.loc`, then the callers that its comment lists."""
        own = re.search(r"\.loc\s+(\d+)\s+(\d{1,9})", directive)
        places = [(self._files.get(own[1]), own[2])] if own else []
        places += [
            (self._by_name.get(name.rpartition("/")[2]), n)
            for name, n in re.findall(r"@\[ (.+?):(\d{1,9})", directive)
        ]
        return [self._locate(file, int(line)) for file, line in places if file]
