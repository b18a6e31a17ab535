"""Puts a loop of rounds ahead of a loop. In a round each lane of a group takes one trip; the loop does what is left.

The lanes work out their trips' terms side by side. Then each of them runs the serial part of all those trips in
order, on the terms that it fetches from the others, so all hold what one thread would have come to.
"""

from collections.abc import Collection, Mapping, Sequence

from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.builder import Builder, split_edge
from codediff.ir.llvm.core.graph import NO_UNROLLING, UNROLL_FULLY, Block, Function, Node, const, literal
from codediff.ir.llvm.transforms.copying import Copier, Copy, crossing_values
from codediff.ir.llvm.transforms.mem2reg import mem2reg
from codediff.ir.llvm.transforms.splitting.groups import Group, Sharing, leave_memory_to_first_lane
from codediff.ir.llvm.transforms.splitting.slices import Slices, has_floats
from codediff.ir.llvm.transforms.warps import BUTTERFLY, WARP, WHOLE_WARP, active_mask, shuffle

_MOST_UNROLLED = 400  # instructions of a round's serial parts; more take ptxas many seconds


@verified
def split(function: Function, loops: Sequence[Slices], sharing: Sharing, group: Group, inexact: bool) -> None:
    """Outer loops come first, so that the rounds of one hold no rounds of another."""
    for slices in loops:
        header = slices.loop.header
        (entry,) = (way for way in header.phis[0].blocks if way not in slices.loop.latches)
        ahead = split_edge(function, entry, header)
        firsts = {phi: phi.incoming(ahead) for phi in header.phis}
        builder = Builder(function, ahead)
        builder.place = header.terminator.place
        rounds = _Rounds(builder, slices, group, firsts)
        is_tree = slices.sums is not None and (inexact or not has_floats(slices.sums))
        lasts = rounds.write_tree() if is_tree else rounds.write_in_order()
        for phi, last in (lasts | rounds.inductions(rounds.trips)).items():
            phi.args[phi.blocks.index(builder.block)] = last
        header.terminator.unroll = NO_UNROLLING
    mem2reg(function)  # so that each pointer shows its array again
    leave_memory_to_first_lane(function, sharing, group)
    mem2reg(function)


class _Trip(Copier):
    """Writes some of the instructions of one trip. A branch that is not among them is skipped with all it leads to."""

    def __init__(self, builder: Builder, slices: Slices, written: Collection[Node]) -> None:
        super().__init__(builder, crossing_values(slices.loop.order) | set(slices.passed))
        self._slices, self._written, self._after = slices, written, builder.function.new_block()
        self._given: Mapping[Node, Node] = {}

    def run(self, given: Mapping[Node, Node]) -> None:
        """At the builder's position, which is the end of an open block. `given` has the values that it does not write."""
        self._given = given
        self.builder.jump(super().target(self._slices.loop.header))
        self.write_targets()
        self.builder.block, self.builder.place = self._after, self._slices.loop.header.terminator.place

    def carried(self, phi: Node) -> Node:
        return self.variable(phi, (), is_incoming=True)

    def copies(self, node: Node) -> Sequence[Copy]:
        return [()] if node in self._written and node not in self._slices.steps else []

    def value(self, node: Node, copy: Copy = ()) -> Node:
        return self._given.get(node) or (super().value(node) if node in self._slices.nodes else node)

    def target(self, block: Block) -> Block:
        return self._after if block is self._slices.loop.header else super().target(block)

    def write_terminator(self, block: Block) -> None:
        if block not in self._slices.branches:
            (inside,) = self._slices.loop.blocks.intersection(block.successors)
            self.builder.jump(self.target(inside))
        elif block.terminator in self._written:
            super().write_terminator(block)
        else:
            self.builder.jump(self.target(self._slices.branches[block][0]))


class _Rounds:
    """Each way to write them returns what the loop's carried values are after the last round."""

    def __init__(self, builder: Builder, slices: Slices, group: Group, firsts: Mapping[Node, Node]) -> None:
        self._builder, self._slices, self._group, self._firsts = builder, slices, group, firsts
        self.trips = builder.binary("and", self._count(), -group.size)  # that fill whole rounds

    def inductions(self, trip: Node) -> dict[Node, Node]:
        """The induction variables in the trip with that number."""
        builder = self._builder
        return {
            phi: builder.binary(
                "add", self._firsts[phi], builder.binary("mul", builder.resized(trip, phi.type), step)
            )
            for phi, step in self._slices.steps.items()
        }

    def write_in_order(self) -> dict[Node, Node]:
        """A warp whose lanes are all here first makes together as many rounds as each of its groups has."""
        builder, group = self._builder, self._group
        carried = {phi: builder.variable(phi.type) for phi in self._slices.carried}
        for phi, variable in carried.items():
            builder.store(self._firsts[phi], variable)
        done, none = builder.variable(self.trips.type), const(self.trips.type, 0)
        builder.store(none, done)
        if group.size < WARP:
            with builder.when(builder.icmp("eq", active_mask(builder), WHOLE_WARP)):
                fewest = self.trips
                for distance in (n for n in (2, 4, 8, 16) if n >= group.size):
                    other = shuffle(builder, WHOLE_WARP, BUTTERFLY, fewest, const("i32", distance))
                    fewest = builder.select(builder.icmp("slt", other, fewest), other, fewest)
                self._ordered_rounds(Group(group.size, is_in_step=True), none, fewest, carried)
                builder.store(fewest, done)
        unroll = NO_UNROLLING if group.size < WARP else 0
        self._ordered_rounds(group, builder.load(done), self.trips, carried, unroll)
        return {phi: builder.load(variable) for phi, variable in carried.items()}

    def _ordered_rounds(
        self, group: Group, start: Node, stop: Node, carried: Mapping[Node, Node], unroll: int = 0
    ) -> None:
        """From one trip to another. `carried` has a variable for each value that the loop carries."""
        builder, slices = self._builder, self._slices
        terms = _Trip(builder, slices, slices.nodes.keys() - slices.serial)
        serial = _Trip(builder, slices, slices.replayed)
        is_small = not slices.has_serial_loop and len(slices.replayed) * group.size <= _MOST_UNROLLED
        for phi, variable in carried.items():
            builder.store(builder.load(variable), serial.carried(phi))
        with builder.loop(start, stop, group.size, unroll) as first:
            for node in slices.passed:  # a trip may not work it out
                builder.store(literal(node.type, "undef"), terms.variable(node))
            terms.run(self._inductions_of(first, group.lane(builder)))
            own = {node: builder.load(terms.variable(node)) for node in slices.passed}
            with builder.loop(
                const("i32", 0), group.size, unroll=UNROLL_FULLY if is_small else NO_UNROLLING
            ) as lane:
                fetched = {node: group.shuffle(builder, value, lane) for node, value in own.items()}
                serial.run(fetched | self._inductions_of(first, lane))
        for phi, variable in carried.items():
            builder.store(builder.load(serial.carried(phi)), variable)

    def write_tree(self) -> dict[Node, Node]:
        """Each lane keeps sums of its own. A butterfly gives all the same total, since `a + b` is `b + a`."""
        builder, slices, group = self._builder, self._slices, self._group
        for node in (node for node in slices.sums or () if node.bits):
            node.flags = ()  # a lane's sum may overflow where the whole does not
        trip, totals = _Trip(builder, slices, slices.nodes), {}
        for phi in slices.carried:
            builder.store(const(phi.type, 0) if phi.bits else literal(phi.type, "-0.0"), trip.carried(phi))
        with builder.loop(const(self.trips.type, 0), self.trips, group.size) as first:
            trip.run(self._inductions_of(first, group.lane(builder)))
        for phi in slices.carried:
            total, add = builder.load(trip.carried(phi)), "add" if phi.bits else "fadd"
            for bit in range(group.size.bit_length() - 1):
                total = builder.binary(
                    add, total, group.shuffle(builder, total, const("i32", 1 << bit), BUTTERFLY)
                )
            totals[phi] = builder.binary(add, self._firsts[phi], total)
        return totals

    def _inductions_of(self, first: Node, lane: Node) -> dict[Node, Node]:
        return self.inductions(self._builder.binary("add", first, self._builder.resized(lane, first.type)))

    def _count(self) -> Node:
        """The trips that are sure to pass the test; 0 if the counter steps away from its end, or cannot count them."""
        assert self._slices.test
        builder, test = self._builder, self._slices.test
        low, high, step = self._firsts[test.counter], test.stop, self._slices.steps[test.counter]
        if test.is_stepped:
            low = builder.binary("add", low, step)
        if not test.rises:
            low, high, step = high, low, builder.binary("sub", const(step.type, 0), step)
        span, moves = builder.binary("sub", high, low), builder.icmp("sgt", step, 0)
        steps = builder.binary("udiv", builder.binary("sub", span, 1), builder.select(moves, step, 1))
        is_known = builder.all_of((moves, builder.icmp("slt", low, high), builder.icmp("sgt", span, 0)))
        return builder.select(is_known, builder.binary("add", steps, 1), 0)
