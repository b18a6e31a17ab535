"""Python tests a `while` ahead of its loop, and again at the end of each trip. Tiles need the test in the header."""

from codediff.ir.llvm.analyses import loops
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.analyses.ranges import Ranges
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import Block, Function, Node, literal
from codediff.ir.llvm.transforms.simplification import simplify


@verified
def unrotate_loops(function: Function) -> None:
    """Moves the test of each loop that counts up, and whose first trip would pass it."""
    while any(map(_last_test, ControlFlow(function).loops)):
        ranges = Ranges(function)
        for loop in ranges.flow.loops:
            if (found := _last_test(loop)) and _first_trip_passes(loop, *found, ranges):
                _unrotate(function, loop, *found)
                break
        else:
            return
        simplify(function)


def _last_test(loop: loops.Loop) -> tuple[Block, Node] | None:
    """The block that ends each trip with `counter + step < stop`, and that counter. It must be the only way out."""
    exiting = [block for block in loop.blocks if not loop.blocks.issuperset(block.successors)]
    if len(exiting) != 1 or len(loop.entries) != 1 or len(loop.latches) != 1:
        return None
    last, test, latch = exiting[0], exiting[0].condition, loop.latches[0]
    if not test or test.predicate != "slt" or test.args[1] in loops.instructions(loop):
        return None
    if last.successors[0] is not loop.header and (last.successors[0] is not latch or latch.nodes[1:]):
        return None
    counter = next((phi for phi in loop.header.phis if phi.incoming(latch) is test.args[0]), None)
    return (last, counter) if counter else None


def _first_trip_passes(loop: loops.Loop, last: Block, counter: Node, ranges: Ranges) -> bool:
    assert last.condition
    entry = loop.entries[0]
    first = Node("icmp", "i1", [counter.incoming(entry), last.condition.args[1]], predicate="slt")
    return bool(ranges.verdict(first, ranges.facts(entry, loop.header)))


def _unrotate(function: Function, loop: loops.Loop, last: Block, counter: Node) -> None:
    header, jump, (onward, after) = loop.header, last.terminator, last.successors
    _carry_results(function, loop)
    builder, unroll = Builder(function, header), header.terminator.unroll
    builder.place, header.terminator.unroll = jump.place, 0
    builder.move_to_start(header)
    body = builder.split()
    builder.branch(builder.icmp("slt", counter, jump.args[0].args[1]), body, after).unroll = unroll
    after.replace_predecessor(body if last is header else last, header)
    jump.args, jump.blocks = [], [onward]


def _carry_results(function: Function, loop: loops.Loop) -> None:
    """What is read after the loop passes through a phi of its header, where the loop will end."""
    inside, (entry,), (latch,) = set(loops.instructions(loop)), loop.entries, loop.latches
    carried = {phi.incoming(latch): phi for phi in loop.header.phis}
    for user in [node for node in function.nodes() if node not in inside]:
        for value in (arg for arg in user.args if arg in inside and arg not in carried):
            never_read = literal(value.type, "undef")  # the loop makes at least one trip
            carried[value] = value.derive("phi", value.type, never_read, value, blocks=[entry, latch])
            loop.header.nodes.insert(0, carried[value])
        user.args = [carried[arg] if arg in inside else arg for arg in user.args]
