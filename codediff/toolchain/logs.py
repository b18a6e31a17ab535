"""Reads what `ptxas -v` prints, alone or inside a linker's log."""

import re
from collections.abc import Collection
from dataclasses import replace

from codediff.model.binary import FunctionResources, Resources
from codediff.toolchain.cubin import Cubin

TOO_MUCH_CONSTANT_DATA = "too much global constant data"
_ENTRY = re.compile(r"Compiling entry function '([^']+)'")
_BLOCK = re.compile(
    r"Function properties for ([^\s']+)\n[^\n\d]*"
    r"(\d{1,12}) bytes stack frame, (-?\d{1,12}) bytes spill stores, (-?\d{1,12}) bytes spill loads"
)
_USED = re.compile(r"Used (\d{1,4}) registers[^\n]*\n")
_WARNING = re.compile(
    r"^[^\n:]*?warning\s*: *(.+)|((?:\(C\d+\) *)?Potential Performance Loss.+)", re.MULTILINE
)


def read_log(log: str, entry: str, called: Collection[str] | None = None) -> Resources:
    """The figures of `entry` and the functions it calls (all in the log, if `called` is None).

    A figure whose lines are missing or cut short is None.
    """
    warnings = tuple(dict.fromkeys((m[1] or m[2]).strip() for m in _WARNING.finditer(log)))
    # A whole-program build compiles a callee once for each kernel, and prints it after that kernel.
    before, *rest = _ENTRY.split(log)
    parts = dict(zip(rest[::2], rest[1::2], strict=True))
    own = parts.get(entry, "")
    blocks: dict[str, FunctionResources] = {}
    for part in (own, before, *parts.values()):
        for name, stack, stores, loads in _BLOCK.findall(part):
            if name == entry or (name not in parts and (called is None or name in called)):
                blocks.setdefault(name, FunctionResources(name, int(stack), int(stores), int(loads)))
    used = _USED.search(own)
    whole = len(_BLOCK.findall(log)) == len(re.findall(r"Function properties for [^']", log))
    if entry not in blocks or not whole or (entry in parts and not used):
        return Resources(warnings=warnings)
    line = used[0] if used else ""
    stack = re.search(r"(\d+) bytes cumulative stack size", line)
    shared = re.search(r"(\d+) bytes smem", line)
    return Resources(
        registers=int(used[1]) if used else None,
        spill_stores=sum(block.spill_stores or 0 for block in blocks.values()),
        spill_loads=sum(block.spill_loads or 0 for block in blocks.values()),
        stack=int(stack[1]) if stack else blocks[entry].stack,
        shared=int(shared[1]) if shared else 0 if used else None,
        functions=tuple(sorted(blocks.values(), key=lambda block: block.name != entry)),
        warnings=warnings,
    )


def read_build(cubin: bytes, log: str, entry: str, called: Collection[str] | None = None) -> Resources:
    """The binary's own figures, which linking can raise, with the spills that only the log has."""
    logged, built = read_log(log, entry, called), Cubin(cubin).resources(entry)
    return replace(
        logged,
        registers=built.registers or logged.registers,
        stack=logged.stack if built.stack is None else built.stack,
        shared=built.shared,
        constant=built.constant,
    )


def remedy_for(log: str) -> str | None:
    """The remedy for a failure that ptxas and the linkers report alike."""
    if TOO_MUCH_CONSTANT_DATA in log:
        return "Constant memory holds 64 KiB. Pass its large tables as arguments, from global memory."
    if re.search("(?i)undefined reference|unresolved extern", log):
        return "Link every function that the kernel calls."
    return None
