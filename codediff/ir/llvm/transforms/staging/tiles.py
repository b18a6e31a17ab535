"""Writes the code that fills and reads the tiles. Every thread of the block must be there to run it."""

import functools
import math
from collections.abc import Callable, Container, Mapping, Sequence

from codediff.ir.llvm.analyses import loops, memory
from codediff.ir.llvm.analyses.addresses import address_of
from codediff.ir.llvm.core import intrinsics, types
from codediff.ir.llvm.core.builder import Builder, split_edge
from codediff.ir.llvm.core.graph import NO_UNROLLING, Function, Node, const, shared_array
from codediff.ir.llvm.transforms.staging.sites import Sites, TiledLoad, TiledLoop

Dim3 = tuple[int, int, int]
_BATCH = 8  # loads that a thread has in flight while it fills a tile
_UNROLL = 8


class _SharedArray:
    def __init__(self, name: str, type: str, count: int) -> None:
        self._type, self._array = type, shared_array(name, f"[{count} x {type}]", 16)

    def load(self, builder: Builder, index: Node) -> Node:
        return builder.load(self._item(builder, index), self._type)

    def store(self, builder: Builder, index: Node, value: Node) -> None:
        builder.store(value, self._item(builder, index))

    def _item(self, builder: Builder, index: Node) -> Node:
        pointer = types.pointer_to(self._type, types.SHARED)
        return builder.offset(self._array, index, types.scalar_size(self._type), pointer)


def transpose(builder: Builder, access: memory.Access, sites: Sites, name: str) -> Node:
    """Has each thread make the access of another, so that a warp goes along y. Returns the access's stand-in."""
    (width, height, depth), node = sites.block, access.node
    x, y, z = (builder.special(f"tid.{axis}") for axis in "xyz")
    flat = _flat(builder, (0, 1), sites.block)
    other_x, other_y = builder.binary("udiv", flat, height), builder.binary("urem", flat, height)
    pointer = access.pointer
    for own, other in ((x, other_x), (y, other_y)):
        step = _step(builder, access.pointer, own, (), sites.transposed[access])
        distance = builder.resized(builder.binary("sub", other, own), "i64")
        pointer = builder.offset(pointer, builder.binary("mul", distance, step), 1)
    tile = _SharedArray(name, (node.args[0] if access.writes else node).type, width * (height + 1) * depth)
    mine, theirs = (
        _linear(builder, _linear(builder, z, width, column), height + 1, row)
        for column, row in ((x, y), (other_x, other_y))
    )
    moved = node.clone()
    moved.args[access.at] = pointer
    builder.barrier()  # an earlier trip may still be reading the tile
    if access.writes:
        tile.store(builder, mine, node.args[0])
        builder.barrier()
        moved.args[0] = tile.load(builder, theirs)
        return builder.insert(moved)
    tile.store(builder, theirs, builder.insert(moved))
    builder.barrier()
    return tile.load(builder, mine)


def tile_loop(function: Function, tiled: TiledLoop, block: Dim3, columns: int, name: str) -> dict[Node, Node]:
    """Strip-mines the loop, so that each round fills the tiles for `columns` trips. Returns each load's new value."""
    loop, (counter, start, stop, step) = tiled.loop, tiled.counter
    header, inside = loop.header, set(loops.instructions(loop))
    # An earlier site may have put a block before the loop, so its `entries` may be out of date.
    (entry,) = (block for block in counter.blocks if block not in loop.blocks)
    before = split_edge(function, entry, header)
    round_start = split_edge(function, before, header)
    round_end = split_edge(function, header, header.successors[1])
    builder = Builder(function, before)
    builder.place = header.terminator.place
    steps = builder.binary("udiv", builder.binary("sub", builder.binary("sub", stop, start), 1), step)
    trips = builder.select(builder.icmp("slt", start, stop), builder.binary("add", steps, 1), 0)
    tiles = [
        _Tile(builder, load, tiled, inside, block, columns, f"{name}.{n}")
        for n, load in enumerate(tiled.loads)
    ]
    for tile in tiles:
        tile.publish(builder, trips)
    done, column, has_more = (builder.variable(type) for type in (counter.type, "i32", "i1"))
    carried = {phi: builder.variable(phi.type) for phi in header.phis}
    for phi, variable in carried.items():
        builder.store(phi.incoming(round_start), variable)

    def meet(builder: Builder, count: Node) -> None:
        """Waits for the block, and finds whether any of its threads has more than so many trips."""
        is_left = builder.icmp("slt", count, trips)
        if tiled.is_uniform:
            builder.barrier()
        else:
            voters = builder.call("i32", intrinsics.BARRIER_COUNT, builder.add("zext", "i32", is_left))
            is_left = builder.icmp("ne", voters, 0)
        builder.store(count, done)
        builder.store(is_left, has_more)

    meet(builder, const(counter.type, 0))
    builder = Builder(function, round_start)
    with builder.when(builder.load(has_more)):
        for tile in tiles:
            tile.fill(builder, builder.load(done), trips)
        builder.barrier()
    left = builder.binary("sub", trips, builder.load(done))
    length = builder.resized(builder.select(builder.icmp("slt", left, columns), left, columns), "i32")
    builder.store(const("i32", 0), column)
    header.remove_predecessor(builder.block)
    header.add_predecessor(builder.block, map(builder.load, carried.values()))

    builder = Builder(function, header)
    now = builder.load(column)
    builder.store(builder.binary("add", now, 1, "nsw"), column)
    header.terminator.args = [builder.icmp("slt", now, length)]
    header.terminator.unroll = header.terminator.unroll or _UNROLL

    builder = Builder(function, round_end)
    for phi, variable in carried.items():
        builder.store(phi, variable)
    meet(builder, builder.binary("add", builder.load(done), columns))
    (after,) = round_end.nodes.pop().blocks
    builder.branch(builder.load(has_more), round_start, after)
    homes = {node: home for home in loop.order for node in home.nodes}
    return {
        tile.load.access.node: tile.read(
            Builder(function, homes[tile.load.access.node], tile.load.access.node), now
        )
        for tile in tiles
    }


class _Tile:
    """The items of one load for a round of trips. A column of padding puts each row in other banks."""

    def __init__(
        self,
        builder: Builder,
        load: TiledLoad,
        tiled: TiledLoop,
        inside: set[Node],
        block: Dim3,
        columns: int,
        name: str,
    ) -> None:
        self.load, self._block, self._columns = load, block, columns
        counter, start, _, step = tiled.counter
        self._items = _SharedArray(name, load.access.node.type, load.rows * (columns + 1))
        self._starts = _SharedArray(f"{name}.starts", "i64", load.rows)
        self._lengths = None if tiled.is_uniform else _SharedArray(f"{name}.trips", counter.type, load.rows)
        self._row = _flat(builder, load.axes, block)
        self._start = _byte_offset(
            builder, load.access.pointer, lambda n: _hoisted(builder, n, inside, {counter: start})
        )
        unit = _step(builder, load.access.pointer, counter, inside, {})
        self._step = builder.binary("mul", unit, step.value)

    def publish(self, builder: Builder, trips: Node) -> None:
        """One thread of each row tells the others where that row starts, and how long it is."""
        others = _flat(builder, [axis for axis in range(3) if axis not in self.load.axes], self._block)
        with builder.when(builder.icmp("eq", others, 0)):
            self._starts.store(builder, self._row, self._start)
            if self._lengths:
                self._lengths.store(builder, self._row, trips)

    def fill(self, builder: Builder, done: Node, trips: Node) -> None:
        threads, count = math.prod(self._block), self.load.rows * self._columns
        each = -(-count // threads)
        batch = math.gcd(each, _BATCH)
        with builder.loop(const("i32", 0), each, batch, NO_UNROLLING) as first:
            numbers = (builder.binary("add", first, n, "nsw") for n in range(batch))
            places = [_linear(builder, n, threads, _flat(builder, range(3), self._block)) for n in numbers]
            items = [self._fetch(builder, place, done, trips) for place in places]
            for place, (index, value) in zip(places, items, strict=True):
                with builder.when(
                    builder.icmp("slt", place, count) if count % threads else const("i1", True)
                ):
                    self._items.store(builder, index, value)

    def read(self, builder: Builder, column: Node) -> Node:
        return self._items.load(builder, _linear(builder, self._row, self._columns + 1, column))

    def _fetch(self, builder: Builder, place: Node, done: Node, trips: Node) -> tuple[Node, Node]:
        """An index in the tile, and its item. Past the end of a row it loads the array's first item, with no branch."""
        rows, access = self.load.rows, self.load.access
        inner, outer = (self._columns, rows) if self.load.is_along_memory else (rows, self._columns)
        near, far = builder.binary("urem", place, inner), builder.binary("udiv", place, inner)
        far = builder.binary("urem", far, outer) if rows * self._columns % math.prod(self._block) else far
        row, column = (far, near) if self.load.is_along_memory else (near, far)
        trip = builder.binary("add", done, builder.resized(column, done.type))
        is_made = builder.icmp("slt", trip, self._lengths.load(builder, row) if self._lengths else trips)
        ahead = builder.binary("mul", builder.resized(trip, "i64"), self._step)
        offset = builder.select(is_made, builder.binary("add", self._starts.load(builder, row), ahead), 0)
        moved = access.node.clone()
        moved.args = [builder.offset(address_of(access.pointer).base, offset, 1, access.pointer.type)]
        return _linear(builder, row, self._columns + 1, column), builder.insert(moved)


def _linear(builder: Builder, row: Node, length: int, column: Node) -> Node:
    """`row * length + column`."""
    return builder.binary("add", builder.binary("mul", row, length, "nsw"), column, "nsw")


def _flat(builder: Builder, axes: Sequence[int], block: Dim3) -> Node:
    """The thread's number among those that differ along these axes."""
    number = const("i32", 0)
    for axis in (axis for axis in reversed(axes) if block[axis] > 1):
        number = _linear(builder, number, block[axis], builder.special(f"tid.{'xyz'[axis]}"))
    return number


def _byte_offset(builder: Builder, pointer: Node, index_of: Callable[[Node], Node]) -> Node:
    """How far the pointer is from its array's start, with what `index_of` makes of each of its indices."""
    total = const("i64", 0)
    while pointer.op == "offset":
        index = builder.resized(index_of(pointer.args[1]), "i64")
        total, pointer = (
            builder.binary("add", total, builder.binary("mul", index, pointer.scale)),
            pointer.args[0],
        )
    return total


def _hoisted(builder: Builder, node: Node, inside: Container[Node], made: dict[Node, Node]) -> Node:
    """An index of the loop, worked out before it. It may belong to no trip, so it may overflow."""
    if node in inside and node not in made:
        copy = node.clone()
        copy.args, copy.flags = [_hoisted(builder, arg, inside, made) for arg in node.args], ()
        made[node] = builder.insert(copy)
    return made.get(node, node)


def _step(
    builder: Builder, pointer: Node, variable: Node, inside: Container[Node], firsts: Mapping[Node, Node]
) -> Node:
    """The bytes by which an affine address moves when its variable gains 1, in the address's own arithmetic."""

    @functools.cache
    def step(node: Node) -> Node:
        node = firsts.get(node, node)
        if node is variable or (node.op == variable.op == "special" and node.name == variable.name):
            return const(node.type, 1)
        steps = list(map(step, node.args)) if node.op in ("add", "sub", "mul", "sext", "trunc") else []
        if all(each.equals(0) for each in steps):
            return const(node.type, 0)
        if node.op == "mul":  # only one factor moves
            moving = steps[0].equals(0)
            return builder.binary("mul", steps[moving], _hoisted(builder, node.args[not moving], inside, {}))
        return builder.add(node.op, node.type, *steps)

    return _byte_offset(builder, pointer, step)
