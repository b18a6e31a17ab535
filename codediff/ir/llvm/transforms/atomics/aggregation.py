"""Combines an atomic's terms in the thread while its address stays the same, and then among a warp's lanes."""

import math
from collections.abc import Sequence

from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import NO_UNROLLING, Function, Node, const
from codediff.ir.llvm.transforms.atomics.block_loop import BlockLoop
from codediff.ir.llvm.transforms.atomics.reductions import Reduction
from codediff.ir.llvm.transforms.atomics.sites import Site, is_fixed
from codediff.ir.llvm.transforms.mem2reg import mem2reg
from codediff.ir.llvm.transforms.warps import DOWN, INDEXED, WARP, WHOLE_WARP, ballot, shuffle, thread_rank

_MOST_ADDRESSES = 4  # that a warp combines; the lanes that are left do their own atomics


class _Warp:
    """The last warp of a block may have fewer than 32 lanes."""

    def __init__(self, builder: Builder, block: tuple[int, int, int]) -> None:
        rank, threads = thread_rank(builder, block), math.prod(block)
        self.lane, self.size = builder.binary("and", rank, WARP - 1), const("i32", WARP)
        if rest := threads % WARP:
            self.size = builder.select(builder.icmp("slt", rank, threads - rest), self.size, rest)
        self.mask = builder.binary("lshr", WHOLE_WARP, builder.binary("sub", const("i32", WARP), self.size))

    def total(self, builder: Builder, reduction: Reduction, value: Node) -> Node:
        """Lane 0 gets that of all the lanes' values."""
        for distance in (16, 8, 4, 2, 1):
            other = shuffle(builder, self.mask, DOWN, value, const("i32", distance))
            if not self.size.equals(WARP):
                exists = builder.icmp("slt", builder.binary("add", self.lane, distance), self.size)
                other = builder.select(exists, other, reduction.identity)
            value = reduction.combined(builder, value, other)
        return value


class _Pending:
    """What a thread has yet to apply to an array: a partial result, and the offset that it belongs to."""

    def __init__(self, builder: Builder, site: Site) -> None:
        self._array, self._reduction, self._place = site.array, site.reduction, site.node.place
        self.is_fixed = is_fixed(site.pointer)
        self._partial, self._offset = builder.variable(site.reduction.type), builder.variable("i64")
        builder.store(site.reduction.identity, self._partial)
        builder.store(const("i64", 0), self._offset)

    def take(self, builder: Builder, site: Site) -> None:
        offset, term = site.offset(builder), self._reduction.term(builder, site.node)
        if not self.is_fixed:
            with builder.when(builder.icmp("ne", offset, builder.load(self._offset))):
                self._flush_thread(builder)
        builder.store(offset, self._offset)
        builder.store(self._reduction.combined(builder, builder.load(self._partial), term), self._partial)

    def flush_warp(self, builder: Builder, warp: _Warp) -> None:
        builder.place = self._place
        if self.is_fixed:
            self._flush_address(builder, warp, self._waiting(builder, warp))
            return
        with builder.loop(const("i32", 0), _MOST_ADDRESSES, unroll=NO_UNROLLING):
            waiting = self._waiting(builder, warp)
            with builder.when(builder.icmp("ne", waiting, 0)):
                self._flush_address(builder, warp, waiting)
        self._flush_thread(builder)

    def _waiting(self, builder: Builder, warp: _Warp) -> Node:
        return ballot(builder, warp.mask, self._reduction.matters(builder, builder.load(self._partial)))

    def _flush_address(self, builder: Builder, warp: _Warp, waiting: Node) -> None:
        """One atomic for all the lanes that share the address of the last one that is waiting."""
        reduction, offset, partial = self._reduction, builder.load(self._offset), builder.load(self._partial)
        zeros = builder.call("i32", "llvm.ctlz.i32", builder.binary("or", waiting, 1), const("i1", False))
        chosen = shuffle(builder, warp.mask, INDEXED, offset, builder.binary("xor", zeros, WARP - 1))
        joins = builder.icmp("eq", offset, chosen)
        builder.store(builder.select(joins, reduction.identity, partial), self._partial)
        total = warp.total(builder, reduction, builder.select(joins, partial, reduction.identity))
        with builder.when(
            builder.all_of((builder.icmp("eq", warp.lane, 0), reduction.matters(builder, total)))
        ):
            reduction.apply(builder, self._array, chosen, total)

    def _flush_thread(self, builder: Builder) -> None:
        partial = builder.load(self._partial)
        with builder.when(self._reduction.matters(builder, partial)):
            self._reduction.apply(builder, self._array, builder.load(self._offset), partial)
        builder.store(self._reduction.identity, self._partial)


@verified
def aggregate(function: Function, sites: Sequence[Site], loop: BlockLoop) -> None:
    """An address that never changes is written once, at the end; any other after each of the asked blocks."""
    assert function.block
    start, after_each, end = (Builder(function, block) for block in loop)
    warp, pending = _Warp(start, function.block), dict[tuple[Node, Reduction], _Pending]()
    for site in sites:
        if (key := (site.pointer, site.reduction)) not in pending:
            pending[key] = _Pending(start, site)
        builder = Builder(function, ControlFlow(function).block_of[site.node], site.node)
        pending[key].take(builder, site)
        builder.block.nodes.remove(site.node)
    for each in pending.values():
        each.flush_warp(end if each.is_fixed else after_each, warp)
    mem2reg(function)
