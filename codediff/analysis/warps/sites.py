"""The places where PTX reaches global, shared or constant memory, and the instructions that their addresses need."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from codediff.analysis.occupancy import WARP
from codediff.ir.ptx.flow import graph_of
from codediff.ir.ptx.launch_shape import specials
from codediff.ir.ptx.module import Function
from codediff.ir.ptx.operands import Address, Integer, Register
from codediff.ir.ptx.statements import Statement


@dataclass(frozen=True)
class Site:
    statement: Statement
    address: Address | None  # None where the lanes give no addresses of their own, as for a bulk copy
    space: str  # global, shared, const or generic
    store: bool
    size: int | None  # bytes for each lane
    lanes: int = WARP  # how many give an address
    only_if: Register | None = None  # lanes in which it is zero read nothing
    indexed_by: frozenset[str] = frozenset()  # for an atomic, the thread's own indices behind its address

    @property
    def is_atomic(self) -> bool:
        return self.statement.opcode in ("atom", "red")


def sites_of(function: Function) -> list[Site]:
    found = (site for statement in function.instructions for site in _sites(statement))
    kept = [site for site in found if site.space in ("global", "shared", "const", "generic")]
    return [
        replace(site, indexed_by=_thread_indices(function, site)) if site.is_atomic else site for site in kept
    ]


def _thread_indices(function: Function, site: Site) -> frozenset[str]:
    base = site.address and site.address.base
    needed = feeding([base.name] if isinstance(base, Register) else [], function.instructions)
    return frozenset(name for each in needed for name in specials(each) if name.startswith(("%tid", "%lane")))


def _sites(statement: Statement) -> Iterator[Site]:
    opcode, words, name = statement.opcode, statement.modifiers, statement.mnemonic
    addresses = [operand for operand in statement.operands if isinstance(operand, Address)]
    if opcode in ("ld", "ldu", "st", "atom", "red"):
        yield Site(statement, statement.address, name.space, not opcode.startswith("ld"), name.size)
    elif opcode in ("ldmatrix", "stmatrix"):
        rows = 8 * next((int(word[1]) for word in words if word in ("x2", "x4")), 1)
        yield Site(statement, statement.address, "shared", opcode == "stmatrix", 16, rows)
    elif opcode == "wmma" and addresses:
        yield Site(statement, None, name.space, "store" in words, None)
    elif opcode == "cp" and "bulk" in words and "prefetch" not in words:
        spaces = [space for word in words if (space := word.partition(":")[0]) in ("global", "shared")]
        yield from (Site(statement, None, space, not position, None) for position, space in enumerate(spaces))
    elif opcode == "cp" and len(addresses) == 2 and isinstance(size := statement.operands[2], Integer):
        wanted = next((o for o in statement.operands[3:4] if isinstance(o, Register) and o.bits == 32), None)
        yield Site(statement, addresses[1], "global", False, size.value, only_if=wanted)
        yield Site(statement, addresses[0], "shared", True, size.value)


def joined(function: Function, sites: list[Site], widest: Callable[[Site], int]) -> list[Site]:
    """ptxas makes one wide access of neighbouring ones to shared memory; `widest` says how wide, in bytes."""
    block_of, groups = graph_of(function).block_of, defaultdict[object, dict[int, Site]](dict)
    for site in sites:
        if site.space == "shared" and site.address and site.statement.opcode in ("ld", "st"):
            key = block_of[site.statement], site.address.base, site.statement.predicate, site.store, site.size
            groups[key].setdefault(site.address.offset, site)
    changed: dict[Site, Site | None] = {}
    for group in groups.values():
        for offset, site in sorted(group.items()):
            size = site.size or 1
            for width in (w for w in (16, 8) if size < w <= widest(site) and offset % w == 0):
                parts = [group.get(start) for start in range(offset, offset + width, size)]
                if all(part and part not in changed for part in parts):
                    changed |= dict.fromkeys(filter(None, parts)) | {site: replace(site, size=width)}
    return [kept for site in sites if (kept := changed.get(site, site))]


def feeding(registers: Iterable[str], statements: Iterable[Statement]) -> set[Statement]:
    """The statements that the registers' values may depend on."""
    writers = defaultdict(list)
    for statement in statements:
        for name in statement.writes:
            writers[name].append(statement)
    found, pending = set(), list(registers)
    while pending:
        for statement in writers.pop(pending.pop(), ()):
            found.add(statement)
            pending += statement.reads
    return found
