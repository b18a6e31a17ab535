"""What a kernel uses of its module besides code. A second copy of the module would not share it."""

from dataclasses import dataclass

from codediff.ir.ptx import SYSTEM_CALLS
from codediff.ir.ptx.module import parse
from codediff.ir.ptx.pointers import pointers_of
from codediff.ir.ptx.variables import Variable


@dataclass(frozen=True)
class ModuleState:
    variables: tuple[Variable, ...]  # the `.global` and `.const` ones that it reaches
    written: frozenset[str]  # those of them that it may write, or whose address it lets out of sight
    addresses: frozenset[str]  # those of them whose initialiser holds the address of a variable or a function
    references: tuple[str, ...]  # its texture, sampler and surface references
    externals: tuple[str, ...]  # the functions that it calls and that another file defines
    calls_indirectly: bool  # through a function's address, which is good in one loaded module only
    unknown: str | None  # a statement that the parser does not know, so there may be more


def module_state(text: str, entry: str) -> ModuleState:
    module = parse(text)
    module.function(entry)
    reached, functions = module.reached(entry), module.reached_functions(entry)
    named = [module.variables[name] for name in reached if name in module.variables]
    references = [v.name for v in named if v.space == "tex" or v.type.endswith("ref")]
    variables = [v for v in named if v.space in ("global", "const") and v.name not in references]
    pointed_at = {v.name: set(module.named_in(v.initializer or "")) for v in variables}
    unknown = module.unknown(entry)
    writable = {variable.name for variable in variables if variable.space == "global"}
    if writable and not unknown:
        writable &= pointers_of(module, entry).written.union(*pointed_at.values())
    declared = {function.name for function in module.functions} - module.definitions.keys() - SYSTEM_CALLS
    return ModuleState(
        variables=tuple(variables),
        written=frozenset(writable),
        addresses=frozenset(name for name, targets in pointed_at.items() if targets),
        references=tuple(references),
        externals=tuple(name for name in reached if name in declared),
        calls_indirectly=any(function.calls_indirectly for function in functions),
        unknown=unknown,
    )
