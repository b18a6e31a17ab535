"""Tells whether two compiles made the same kernel, whatever they named things."""

import hashlib
import re
from collections.abc import Iterator

from codediff.ir.ptx.module import Item, Module, parse
from codediff.ir.ptx.operands import NAME

_TOKEN = re.compile(rf'"[^"\n]*"|\.\w+(?:::\w+)*|({NAME})|\d[\w.]*|\S')
_DECLARATION = re.compile(r"\.(?:reg|local|shared|param|global|const)\b")


def code_digest(text: str, entry: str) -> str:
    """A digest of the kernel's code and of all the functions and data that it reaches.

    A name that the module defines counts by the order of its first mention, since Numba's change with every compile.
    Comments, blanks, line information, `.version`, `.target` and the counts of registers do not count.
    """
    module = parse(text)
    module.function(entry)
    numbers: dict[str, int] = {}
    digest = hashlib.sha256()
    whole = [item for item in module.items if item.kind in ("address_size", "pragma", "unknown")]
    for item in (*whole, *dict.fromkeys(module.declared_by[name] for name in module.reached(entry))):
        for line in _lines(module, item, numbers):
            digest.update(line.encode("utf-8", "backslashreplace") + b"\n")
    return digest.hexdigest()


def _lines(module: Module, item: Item, numbers: dict[str, int]) -> Iterator[str]:
    own: dict[str, int] = {}
    function = module.definitions.get(item.names[0]) if item.kind == "function" else None
    statements = function.statements if function else []
    targets = {name for each in statements if each.kind != "label" for name in each.symbols}
    is_known = not (function and function.unknown)
    kept = [
        statement
        for statement in statements
        if statement.kind != "location"
        and not statement.text.startswith(".file")
        and not (statement.kind == "label" and is_known and statement.symbols[0] not in targets)
    ]
    local = {variable.name for each in kept for variable in each.variables if variable.count is None}
    local |= {name.partition("@")[0] for each in kept if each.kind == "label" for name in each.symbols}
    local |= {variable.name for variable in (*function.results, *function.parameters)} if function else set()

    def word(token: re.Match[str]) -> str:
        name = token[1]
        if name in local:
            return f"local#{own.setdefault(name, len(own))}"
        if name in item.names and item.kind == "function" and not function:
            return name  # the linker finds it by name
        if name in module.definitions or (name in module.variables and not _is_linked(module, name)):
            return f"global#{numbers.setdefault(name, len(numbers))}"
        return token[0]

    def line(code: str) -> str:
        return " ".join(map(word, _TOKEN.finditer(code)))

    if function is None:
        code = module.code_of(item)
        if item.kind == "function":  # only declared: its parameters' names say nothing
            code = re.sub(rf"{NAME}(?=\s*(?:\[\d*\]\s*)?[,)])", "", code)
        yield line(code)
        return
    yield line(module.code[function.start : function.body])
    for statement in kept:
        is_declaration = _DECLARATION.match(statement.text)
        yield line(re.sub(r"<\s*\d+\s*>", "<>", statement.text) if is_declaration else statement.text)


def _is_linked(module: Module, name: str) -> bool:
    variable = module.variables[name]
    return variable.linkage == "extern" and variable.space != "shared"
