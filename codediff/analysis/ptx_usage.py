"""What a PTX kernel declares, loads and stores, by space and type."""

import math
from collections.abc import Iterator
from typing import Any

from codediff.dialects.ptx.dialect import used_by
from codediff.ir.ptx.module import Module, parse
from codediff.ir.ptx.opcodes import SPACES, size_of
from codediff.ir.ptx.variables import Variable
from codediff.model.code import Document

_ALL_SPACES = (*SPACES, "reg", "generic")


def ptx_usage(document: Document) -> dict[str, Any]:
    """Declarations count elements; loads and stores count instructions, whatever their vector width."""
    usage: dict[str, Any] = {"bytes": dict.fromkeys(_ALL_SPACES, 0)}
    usage |= {table: {space: {} for space in _ALL_SPACES} for table in ("declared", "loads", "stores")}

    def count(table: str, space: str, type_name: str, amount: int) -> None:
        usage[table][space][type_name] = usage[table][space].get(type_name, 0) + amount

    module = parse(document.code.text)
    used = used_by(module, document.code.entry)
    for function in (module.definitions[name] for name in used if name in module.definitions):
        for statement in function.instructions:
            if statement.opcode in ("ld", "ldu", "st"):
                table = "stores" if statement.opcode == "st" else "loads"
                count(table, statement.mnemonic.space, "".join(statement.modifiers[-1:]), 1)
    for variable in _variables(module, used):
        if variable.space in SPACES or variable.space == "reg":
            # `%r<6>` is six, `tile[4][8]` thirty-two, and an `.extern` array of no size none.
            items = math.prod(size or 0 for size in variable.dimensions) * (variable.count or 1)
            lanes = variable.element // size_of([variable.type]) if variable.element else 1
            count("declared", variable.space, variable.type, items * lanes)
            usage["bytes"][variable.space] += items * variable.element
    return usage


def _variables(module: Module, used: list[str]) -> Iterator[Variable]:
    for name in used:
        if name in module.variables:
            yield module.variables[name]
        elif function := module.definitions.get(name):
            yield from (*function.results, *function.parameters)
            yield from (variable for statement in function.statements for variable in statement.variables)
