"""Runs the copies in lockstep while they agree on every branch, and one by one where they do not.

In lockstep, whatever is equal in several copies is done once: a load, an index, the test of a loop, a tile of shared
memory. Lockstep is one of the orders in which a GPU may run those threads, so the results are the original's.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from codediff.ir.llvm.analyses.uniformity import Coordinates
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import NO_UNROLLING, Block, Function, Node, const, shared_array
from codediff.ir.llvm.transforms.coarsening.plan import BLOCKS, STRIDED, Axis, Plan
from codediff.ir.llvm.transforms.copying import Copier, Copy, crossing_values
from codediff.ir.llvm.transforms.launch_registers import AXES
from codediff.ir.llvm.transforms.mem2reg import mem2reg


@verified
def interleave(function: Function, plan: Plan, grid: Sequence[Node]) -> None:
    """Gives the function the plan's code. `grid` is the asked launch's size along each axis."""
    function.blocks = []
    _Lockstep(plan, Builder(function, function.new_block()), grid).write_kernel()
    mem2reg(function)


def _coordinate(builder: Builder, axis: Axis, number: Node) -> Node:
    """The asked launch's thread or block index along the axis, for the copy with that number."""
    own = builder.special(axis.register)
    if axis.layout == STRIDED:
        return builder.binary(
            "add", own, builder.binary("mul", number, axis.size // axis.factor, "nsw"), "nsw"
        )
    return builder.binary("add", builder.binary("mul", own, axis.factor, "nsw"), number, "nsw")


def _axis_read_by(node: Node, plan: Plan) -> int | None:
    registers = [axis.register for axis in plan.axes] if node.op == "special" else []
    return registers.index(node.name) if node.name in registers else None


class _Alone(Copier):
    """Writes the code for one copy, whose `numbers` may be known only at run time, as far as the block `stop`."""

    def __init__(self, lockstep: "_Lockstep", numbers: Sequence[Node], stop: Block | None) -> None:
        super().__init__(lockstep.builder, lockstep.crossing)
        self._plan, self._numbers, self._after = lockstep.plan, numbers, lockstep.builder.function.new_block()
        if stop:
            self.targets[stop] = self._after

    def write(self, node: Node, copy: Copy) -> Node:
        if (at := _axis_read_by(node, self._plan)) is not None:
            return _coordinate(self.builder, self._plan.axes[at], self._numbers[at])
        return self.builder.jump(self._after) if node.op == "ret" else super().write(node, copy)

    def finish(self) -> None:
        """Writes all that has been jumped to, and leaves the builder where the copy is done."""
        self.write_targets()
        self.builder.block = self._after


class _Lockstep(Copier):
    def __init__(self, plan: Plan, builder: Builder, grid: Sequence[Node]) -> None:
        super().__init__(builder, crossing_values(plan.function.blocks))
        self.plan, self._grid, self._restart = plan, grid, builder.function.new_block()

    def copies(self, node: Node) -> Sequence[Copy]:
        return self.plan.copies(node)

    def projected(self, copy: Copy, node: Node) -> Copy:
        return self.plan.projected(copy, node)

    def write(self, node: Node, copy: Copy) -> Node:
        if (at := _axis_read_by(node, self.plan)) is not None:
            return _coordinate(self.builder, self.plan.axes[at], const("i32", copy[at]))
        return super().write(node, copy)

    def write_kernel(self) -> None:
        plan, builder = self.plan, self.builder
        entry = plan.flow.order[0]
        builder.place = next((node.place for node in plan.flow.block_of if node.place), None)
        for array in plan.shared:
            for n, copy in enumerate(self.copies(array)):
                own = shared_array(f"{array.name}.copy{n}", array.held, array.align) if n else array
                builder.store(own, self.variable(array, copy))
        last = [const("i32", axis.factor - 1) for axis in plan.axes]
        builder.branch(self._was_asked_for(last), self.target(entry), self._restart)
        self._write_restart(entry)
        self.write_targets()

    def write_terminator(self, block: Block) -> None:
        plan, builder = self.plan, self.builder
        if block.condition is None or not plan.uniformity.varies(block.condition):
            super().write_terminator(block)
            return
        can_restart = plan.can_restart(block)
        if not can_restart and plan.is_small(block):
            self._write_region(block, is_unrolled=True)
            return
        if_true, if_false = map(self.target, block.successors)
        conditions = [self.value(block.condition, copy) for copy in self.copies(block.condition)]
        not_all, mixed = (
            builder.function.new_block(),
            self._restart if can_restart else builder.function.new_block(),
        )
        builder.branch(builder.all_of(conditions), if_true, not_all).unroll = block.terminator.unroll
        builder.block = not_all
        builder.branch(
            builder.all_of(builder.binary("xor", each, -1) for each in conditions), if_false, mixed
        )
        if not can_restart:
            builder.block = mixed
            self._write_region(block, is_unrolled=False)

    def _was_asked_for(self, numbers: Sequence[Node]) -> Node:
        """Whether that copy's block is in the asked grid, which the factor need not divide."""
        return self.builder.all_of(
            self.builder.icmp(
                "slt", _coordinate(self.builder, axis, number), self._grid[AXES.index(axis.name)]
            )
            for axis, number in zip(self.plan.axes, numbers, strict=True)
            if axis.layout == BLOCKS
        )

    def _write_restart(self, entry: Block) -> None:
        """The whole kernel for one copy after another: at the grid's edge, and where a bounds test parts them."""
        builder = self.builder
        builder.block = self._restart
        with self._each_copy(self.plan.registers) as numbers, builder.when(self._was_asked_for(numbers)):
            alone = _Alone(self, numbers, None)
            builder.jump(alone.target(entry))
            alone.finish()
            if self.plan.is_cooperative:  # the next block uses the same shared memory
                builder.barrier()
        builder.add("ret", "void")

    def _write_region(self, branch: Block, is_unrolled: bool) -> None:
        """Each copy runs from the branch to its join by itself, and lockstep goes on from there."""
        plan, builder = self.plan, self.builder
        registers, join = plan.uniformity.within(branch), plan.uniformity.divergent[branch].join
        inputs = {
            node: {copy: self.value(node, copy) for copy in self._among(node, registers)}
            for node in plan.live_in(branch)
        }
        if is_unrolled:
            for copy in plan.copies_along(registers):
                self._run_alone(branch, inputs, [const("i32", number) for number in copy])
        else:
            with self._each_copy(registers) as numbers:
                self._run_alone(branch, inputs, numbers)
        if join:
            builder.jump(self.target(join))
        else:
            builder.add("ret", "void")

    def _run_alone(
        self, branch: Block, inputs: dict[Node, dict[Copy, Node]], numbers: Sequence[Node]
    ) -> None:
        builder, (_, join, live_out) = self.builder, self.plan.uniformity.divergent[branch]
        alone = _Alone(self, numbers, join)
        for node, values in inputs.items():
            chosen, *_ = values.values()
            for copy, value in list(values.items())[1:]:
                chosen = self._if_copy(copy, node, numbers, value, chosen)
            builder.store(chosen, alone.variable(node))
        alone.enter_at_end(branch)
        alone.finish()
        outputs = [(node, False) for node in live_out] + [(phi, True) for phi in (join.phis if join else ())]
        for node, is_incoming in outputs:
            result = builder.load(alone.variable(node, (), is_incoming))
            for copy in self.copies(node):
                variable = self.variable(node, copy, is_incoming)
                builder.store(self._if_copy(copy, node, numbers, result, builder.load(variable)), variable)

    def _among(self, node: Node, registers: Coordinates) -> list[Copy]:
        return self.plan.copies_along(self.plan.uniformity.varies(node) & registers)

    def _if_copy(self, copy: Copy, node: Node, numbers: Sequence[Node], value: Node, other: Node) -> Node:
        """`value` if the copy with these numbers shares that copy's value of the node, and else `other`."""
        varies = self.plan.uniformity.varies(node)
        pairs = [(numbers[at], copy[at]) for at, axis in enumerate(self.plan.axes) if axis.register in varies]
        if all(number.op == "const" for number, _ in pairs):
            return value if all(number.equals(own) for number, own in pairs) else other
        is_it = self.builder.all_of(self.builder.icmp("eq", number, own) for number, own in pairs)
        return self.builder.select(is_it, value, other)

    @contextmanager
    def _each_copy(self, registers: Coordinates) -> Iterator[list[Node]]:
        """A loop over the copies that differ in those registers, which gives each one's numbers."""
        builder = self.builder
        factors = [axis.factor if axis.register in registers else 1 for axis in self.plan.axes]
        with builder.loop(const("i32", 0), math.prod(factors), unroll=NO_UNROLLING) as counter:
            yield [
                builder.binary("urem", builder.binary("udiv", counter, math.prod(factors[:at])), factor)
                if factor > 1
                else const("i32", 0)
                for at, factor in enumerate(factors)
            ]
