"""What languages in static single assignment form share: each value has one name and one definition."""

import re
from collections.abc import Mapping
from typing import ClassVar

from codediff.dialects.base import Access, Dialect, Flow
from codediff.model.code import Instruction, Line, Source

_ORDERED = re.compile(r"(?i)\b(?:volatile|atomic|acquire|release)\b|isVolatile = true")


class Ssa(Dialect):
    assigns_once = True
    VALUE: ClassVar[re.Pattern[str]]  # a value's or a label's name
    OPCODE: ClassVar[re.Pattern[str]]  # the operation, in what stands right of the `=`
    PURE: ClassVar[re.Pattern[str]] = re.compile("$^")  # opcodes outside the table that only compute
    OPCODES: ClassVar[Mapping[str, tuple[str, str]]] = {}  # opcode: (kind, description)

    def line(
        self, text: str, index: int, function: str | None, frames: tuple[Source | None, tuple[Source, ...]]
    ) -> Line:
        """A line of the text: an instruction, or a directive if no operation is found in it."""
        match = self.OPCODE.match(self._halves(text)[1].lstrip())
        if match is None:
            return Line(text, role="directive", function=function, raw_index=index)
        instruction = Instruction(match[1], kind=self.OPCODES.get(match[1], ("other",))[0])
        return Line(text, frames[0], "instruction", instruction, function, frames[1], index)

    def flow(self, line: Line) -> Flow:
        key = self.VALUE.sub("%", line.text.strip())
        if line.instruction is None:  # a label, or a header that names parameters
            names = tuple(self.VALUE.findall(line.text))
            return Flow(
                key,
                (),
                names,
                effect="control" if line.role == "label" or line.text.endswith(("{", "}")) else None,
            )
        results, rest = self._halves(line.text)
        reads, writes, kind = (
            tuple(self.VALUE.findall(rest)),
            tuple(self.VALUE.findall(results)),
            line.instruction.kind,
        )
        opcode = line.instruction.opcode
        if kind == "atomic" or (kind == "generic" and _ORDERED.search(rest)):
            return Flow(key, reads, writes, effect="fence")
        if opcode not in self.OPCODES and not self.PURE.match(opcode) and not line.text.endswith("{"):
            return Flow(key, reads, writes, effect="fence" if writes else "pinned")
        if kind == "generic":
            is_load = "load" in opcode.lower()
            return Flow(key, reads, writes, effect="load" if is_load else "store", access=Access("generic"))
        if kind == "control" or line.text.endswith("{"):
            return Flow(key, reads, writes, effect="control")
        return Flow(key, reads, writes, effect="fence" if kind == "barrier" else None)

    def describe(self, instruction: Instruction) -> str | None:
        return self.OPCODES.get(instruction.opcode, (None, None))[1]

    def _halves(self, text: str) -> tuple[str, str]:
        results, equals, rest = text.partition(" = ")
        is_assignment = equals and not self.VALUE.sub("", results).strip(" ,:0123456789")
        return (results, rest) if is_assignment else ("", text)
