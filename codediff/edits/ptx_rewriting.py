"""What the edits to PTX share. An edit changes the statements that it names, and no other byte."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from codediff.edits.base import PtxEdit, Refused
from codediff.ir import ptx
from codediff.ir.ptx.module import Function, parse
from codediff.ir.ptx.operands import Register, Symbol
from codediff.ir.ptx.ptxas_faults import refuse_miscompiled
from codediff.ir.ptx.statements import Statement
from codediff.model.binary import PtxModule
from codediff.model.geometry import Dim3
from codediff.support import budget

Change = tuple[int, int, str]  # what takes the place of the text between two offsets


def entry_of(module: PtxModule) -> Function:
    return parse(module.text).function(module.entry)


def understood(module: PtxModule) -> Function:
    """The entry, for an edit that depends on what the code means."""
    if unknown := parse(module.text).unknown(module.entry):
        raise Refused(
            f"The PTX has a statement that codediff does not know: {unknown[:200]}",
            "Leave out the edits that change instructions.",
        )
    return entry_of(module)


def understood_kernel(module: PtxModule) -> Function:
    if not (function := understood(module)).is_kernel:
        raise Refused(
            "The edit needs a kernel, and this is a device function.", "Give the kernel that calls it."
        )
    return function


def if_useful(edit: PtxEdit, module: PtxModule, value: Any) -> tuple[Any, ...]:
    """The value as the edit's only offer, unless the edit would refuse it or change nothing."""
    try:
        with budget.bounded():
            return (value,) if edit.apply(module, value).code.text != module.text else ()
    except Refused:
        return ()


def changed(module: PtxModule, changes: Iterable[Change]) -> PtxModule:
    """For changes to instructions."""
    if (edited := spliced(module, changes)).text != module.text:
        refuse_miscompiled(edited.text, edited.entry)
    return edited


def spliced(module: PtxModule, changes: Iterable[Change]) -> PtxModule:
    pieces, position = list[str](), 0
    for start, end, text in sorted(changes, key=lambda change: change[:2]):
        pieces += (module.text[position:start], text)
        position = end
    return replace(module, text="".join((*pieces, module.text[position:]))) if pieces else module


def instruction(like: Statement, mnemonic: str, *operands: object) -> str:
    """A new instruction under the same predicate."""
    guard = like.predicate
    prefix = f"@{'!' if guard.negated else ''}{guard.name.partition('@')[0]} " if guard else ""
    return f"{prefix}{mnemonic} \t{', '.join(map(str, operands))};"


def rewritten(old: Statement, mnemonic: str = "", operands: Mapping[int, object] | None = None) -> Change:
    """An instruction with another mnemonic, or with other operands at some positions."""
    written = ((operands or {}).get(position, text) for position, text in enumerate(old.written))
    return old.start, old.end, instruction(old, mnemonic or old.mnemonic.text, *written)


def parameter_loads(kernel: Function, positions: Iterable[int]) -> Iterator[tuple[Statement, int]]:
    """Each load of one of these parameters, whole and as an integer, into a register of its own width."""
    wanted = set(positions)
    if beyond := wanted - set(range(len(kernel.parameters))):
        raise Refused(f"The kernel has no parameter {min(beyond)}.", "Tune the kernel again.")
    by_symbol = {Symbol(kernel.parameters[position].name): position for position in wanted}
    for load in kernel.instructions:
        address = load.address if load.opcode == "ld" and load.mnemonic.space == "param" else None
        if address and not address.offset and isinstance(address.base, Symbol) and address.base in by_symbol:
            position, result, size = by_symbol[address.base], load.operands[0], load.mnemonic.size
            is_whole = isinstance(result, Register) and result.bits == 8 * size and size in (4, 8)
            if is_whole and size == kernel.parameters[position].size and load.modifiers[-1][0] in "usb":
                yield load, position


def plain_loads(function: Function, *allowed: str) -> Iterator[Statement]:
    """The kernel's `ld.global`s that say no more than their type and these modifiers."""
    for load in function.instructions:
        is_global = load.opcode == "ld" and load.modifiers[:1] == ("global",)
        if is_global and {"v2", "v4", "v8", *allowed}.issuperset(load.modifiers[1:-1]):
            yield load


def with_directive(module: PtxModule, name: str, value: object) -> PtxModule:
    """Sets a directive of the kernel. None takes it away."""
    function = entry_of(module)
    assert function.body is not None
    changes = [
        (old.start, old.end + module.text.startswith("\n", old.end), "")
        for old in function.directives
        if old.name == name
    ]
    if value is not None:
        changes.append((function.body, function.body, f".{name} {value}\n"))
    return spliced(module, changes)


def at_least_version(module: PtxModule, needed: tuple[int, int]) -> PtxModule:
    if tuple(map(int, (ptx.version(module.text) or "0").split("."))) >= needed:
        return module
    return replace(module, text=ptx.with_version(module.text, "{}.{}".format(*needed)))


def without_register_flag(module: PtxModule) -> PtxModule:
    """With both a directive and the flag, which one wins depends on the ptxas release."""
    return replace(module, flags=tuple(flag for flag in module.flags if "maxrregcount" not in flag))


def uncapped(module: PtxModule) -> PtxModule:
    """The module without the user's register cap and launch bounds."""
    for name in ("maxnreg", "maxntid", "reqntid", "minnctapersm"):
        module = with_directive(module, name, None)
    return without_register_flag(module)


def real_block(module: PtxModule, asked: Dim3) -> Dim3:
    """The block that the module runs in when the user asks for this one, after the edits so far."""
    return module.reshape.block if module.reshape else asked


def required_block(kernel: Function) -> tuple[int, ...] | None:
    """The kernel's `.reqntid`, in three dimensions."""
    sizes = kernel.directive("reqntid")
    return (*sizes, 1, 1)[:3] if sizes else None
