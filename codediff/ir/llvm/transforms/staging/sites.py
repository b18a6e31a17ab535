"""Finds the accesses that staging helps, and that it can be proved right for."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from codediff.ir.llvm.analyses import loops, memory
from codediff.ir.llvm.analyses.addresses import Atom, Polynomial, address_of, atoms, size_of, stride
from codediff.ir.llvm.analyses.uniformity import THREAD_INDICES, Uniformity
from codediff.ir.llvm.core import types
from codediff.ir.llvm.core.graph import NO_UNROLLING, Block, Function, Node, reached

_SECTOR = 32  # bytes; neighbours that are further apart share no memory transaction
_AFFINE_OPS = frozenset({"offset", "add", "sub", "mul", "sext", "trunc"})


class TiledLoad(NamedTuple):
    """A load in a loop, whose tile has a column for each trip and a row for each thread that reads otherwise."""

    access: memory.Access
    axes: tuple[int, ...]  # of the block, along which threads have rows of their own
    rows: int
    is_along_memory: bool  # one row's items are neighbours, so the threads that fill the tile go along rows


class TiledLoop(NamedTuple):
    loop: loops.Loop
    counter: loops.Induction
    is_uniform: bool  # every thread of a block makes as many trips
    loads: list[TiledLoad]


class Sites:
    def __init__(self, function: Function, block: tuple[int, int, int]) -> None:
        self.block, self.effects = block, memory.Effects(function)
        self.uniformity = Uniformity(
            function, (f"tid.{axis}" for axis, n in zip("xyz", block, strict=True) if n > 1)
        )
        self.flow = self.uniformity.flow
        self.candidates = list(memory.accesses(function)) if self.effects.is_understood else []
        self.loops: list[TiledLoop] = []
        self._tiled: set[Block] = set()
        for loop in reversed(self.flow.loops):  # inner ones first
            if self._tiled.isdisjoint(loop.blocks) and (tiled := self._tiled_loop(loop)):
                self.loops.append(tiled)
                self._tiled |= loop.blocks
        self.transposed = {
            each: self._firsts(each) or {} for each in self.candidates if self._is_transposed(each)
        }

    @property
    def accesses(self) -> list[memory.Access]:
        return [*(load.access for tiled in self.loops for load in tiled.loads), *self.transposed]

    def branches(self) -> list[Block]:
        """The divergent branches that decide whether a thread reaches a site, or a collective on the way to one.

        Threads may wait there for the others to end, which those cannot do while they wait for a tile.
        """
        home = self.flow.block_of
        blocks = {home[access.node] for access in self.accesses}
        collectives = {home[node] for node in home if memory.is_collective(node)}
        blocks |= {block for block in collectives if not blocks.isdisjoint(self.flow.reached_from([block]))}
        return [
            branch
            for branch, region in self.uniformity.divergent.items()
            if branch not in self._tiled and not blocks.isdisjoint(region.blocks)
        ]

    def shared_bytes(self, trips: int) -> int:
        """What the tiles take, with so many trips of each loop in them."""
        x, y, z = self.block
        loads = [load for tiled in self.loops for load in tiled.loads]
        tiles = sum(load.rows * ((trips + 1) * size_of(load.access) + 16) + 48 for load in loads)
        return tiles + sum(x * (y + 1) * z * size_of(access) + 16 for access in self.transposed)

    def is_coalesced(self, access: memory.Access) -> bool:
        return _is_short(stride(address_of(access.pointer, self._firsts(access)).offset, "tid.x"))

    def _tiled_loop(self, loop: loops.Loop) -> TiledLoop | None:
        """Items are loaded ahead of their trips, so the loop must be sure to make those: it has no other way out."""
        counter, inside = loops.induction(loop), set(loops.instructions(loop))
        header, test = loop.header, loop.header.condition
        if not counter or not test or test.predicate != "slt" or header.terminator.unroll == NO_UNROLLING:
            return None
        if (
            counter.step.op != "const"
            or counter.step.value < 1
            or counter.stop in inside
            or loops.is_short(loop)
        ):
            return None
        exits = [(block, to) for block in loop.blocks for to in block.successors if to not in loop.blocks]
        if exits != [(header, header.successors[1])] or len(loop.entries) > 1:
            return None
        if any(node.has_effect for node in header.nodes[:-1]) or any(map(memory.is_collective, inside)):
            return None
        lengths = self.uniformity.varies(counter.start) | self.uniformity.varies(counter.stop)
        loads = list(self._tiled_loads(loop, counter.variable, inside, lengths))
        return TiledLoop(loop, counter, not lengths, loads) if loads else None

    def _tiled_loads(
        self, loop: loops.Loop, counter: Node, inside: set[Node], lengths: frozenset[str]
    ) -> Iterator[TiledLoad]:
        for access in (each for each in self.candidates if each.node in inside and self._is_movable(each)):
            home, offset = self.flow.block_of[access.node], address_of(access.pointer).offset
            if (
                access.writes
                or home is loop.header
                or not all(self.flow.dominates(home, end) for end in loop.latches)
            ):
                continue
            step = self._uniform_stride(offset, counter)
            if step in (None, Polynomial()) or not inside.isdisjoint(atoms(offset) - {counter}):
                continue
            if loop.parent and not self._changes_in(loop.parent, access.pointer, inside, counter):
                continue  # it would be staged again and again
            varies = lengths.union(*(self._varies(atom) for atom in atoms(offset) - {counter}))
            axes = tuple(at for at, axis in enumerate("xyz") if f"tid.{axis}" in varies)
            rows = math.prod(self.block[at] for at in axes)
            is_scattered = _is_short(step) and (bool(lengths) or not self.is_coalesced(access))
            if rows < math.prod(self.block) or is_scattered:
                yield TiledLoad(access, axes, rows, _is_short(step) or rows == 1)

    def _changes_in(self, outer: loops.Loop, pointer: Node, inside: set[Node], counter: Node) -> bool:
        starts = (arg for arg in counter.args if arg not in inside)
        sources = reached((pointer, *starts), _AFFINE_OPS | {"load", "select"})
        return not sources.keys().isdisjoint(outer.header.phis)

    def _firsts(self, access: memory.Access) -> dict[Node, Node] | None:
        """The first value of the counter of each grid-stride loop around the access; None if it is in another loop."""
        block, found = self.flow.block_of[access.node], {}
        loop = self.flow.loop_of.get(block)
        while loop:
            counter = loops.induction(loop)
            if (
                block in self._tiled
                or not counter
                or self._varies(counter.step)
                or not self._varies(counter.start)
            ):
                return None
            found[counter.variable], loop = counter.start, loop.parent
        return found

    def _is_transposed(self, access: memory.Access) -> bool:
        """Whether the threads along y, and not those along x, reach neighbouring items."""
        if (
            min(self.block[:2]) == 1
            or (firsts := self._firsts(access)) is None
            or not self._is_movable(access)
        ):
            return False
        offset = address_of(access.pointer, firsts).offset
        if any(self._varies(atom) for atom in atoms(offset) - THREAD_INDICES):
            return False
        x, y = (self._uniform_stride(offset, register) for register in ("tid.x", "tid.y"))
        return x is not None and not _is_short(x) and _is_short(y) and y != Polynomial()

    def _is_movable(self, access: memory.Access) -> bool:
        """Whether another thread may make the access at another time: nothing else in the kernel would notice."""
        base, node = address_of(access.pointer).base, access.node
        type = (node.args[0] if node.op == "store" else node).type
        if base.op != "param" or node.op == "atomic" or not (types.bits(type) >= 8 or type in types.FLOATS):
            return False
        if not access.writes:
            return base.position not in self.effects.written
        is_alone = all(each is access or base not in memory.origins(each.pointer) for each in self.candidates)
        return is_alone and not self.effects.reads_elsewhere

    def _uniform_stride(self, offset: Polynomial, variable: Atom) -> Polynomial | None:
        found = stride(offset, variable)
        return None if found is None or any(map(self._varies, atoms(found))) else found

    def _varies(self, atom: Atom) -> frozenset[str]:
        if isinstance(atom, str):
            return self.uniformity.coordinates & (THREAD_INDICES if atom == "laneid" else {atom})
        return self.uniformity.varies(atom)


def _is_short(step: Polynomial | None) -> bool:
    return step is not None and not step.terms and abs(step.constant) < _SECTOR
