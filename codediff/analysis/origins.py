"""The PTX instruction that each instruction of the machine code was made from, as ptxas has recorded it."""

import functools
import itertools
import re

from codediff.ir.ptx.module import Function
from codediff.ir.ptx.statements import Statement
from codediff.model.code import Document
from codediff.support.alignment import common_subsequence
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.disassembly import line_table

_MNEMONIC = re.compile(r"[\s{]*(?:@\S+\s+)?([a-z][\w.:]*)(?:\s|;|$)")
_FUNCTION = re.compile(r"\.(entry|func)\b")

Origins = dict[int, Statement]  # by the index of a line of machine code


def origins_of(machine: Document, with_lines: bytes, kernel: Function) -> Origins:
    """`with_lines` is the kernel's cubin with line information. The functions that it calls have no origins."""
    by_address, own = _by_address(with_lines, machine.code.entry or kernel.name, kernel), None
    found = {}
    for index, line in enumerate(machine.lines):
        if line.instruction and line.function == (own := own or line.function):
            address = line.lender_address if machine.code.with_lines else line.instruction.address
            if address in by_address:
                found[index] = by_address[address]
    return found


@functools.lru_cache(maxsize=8)
def _by_address(cubin: bytes, entry: str, kernel: Function) -> dict[int, Statement]:
    """The cubin has a copy of its PTX, which line information may have changed a little. So the two are aligned."""
    try:
        text, numbers = line_table.ptx_lines(Cubin(cubin).image, entry)
    except line_table.DAMAGE:
        return {}
    start = next(
        (at for at, line in enumerate(text) if re.search(rf"\.entry {re.escape(entry)}\b", line)), len(text)
    )
    body = itertools.takewhile(lambda line: not _FUNCTION.search(line), text[start + 1 :])
    written = [(at, match[1]) for at, line in enumerate(body, start + 2) if (match := _MNEMONIC.match(line))]
    pairs = common_subsequence([name for _, name in written], [s.mnemonic.text for s in kernel.instructions])
    statements = {written[theirs][0]: kernel.instructions[ours] for theirs, ours in pairs}
    return {address: statements[number] for address, number in numbers.items() if number in statements}
