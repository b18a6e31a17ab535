"""A listing's basic blocks and loops, in any language with jumps, and which of its lines are slow paths."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from codediff.dialects.base import Flow
from codediff.dialects.registry import dialect
from codediff.ir.ptx.flow import Block, Loop, link
from codediff.model.code import Document, Line
from codediff.support.memo import while_alive

_RARE_ROUTINE = re.compile(r"__cuda_sm\d|slowpath|__assertfail")
# Past these magnitudes, the float32 and float64 sine and cosine reduce their argument the long way.
_LARGE_ANGLES = frozenset({"105615", "0f47CE4780", "2.14748364800000000000e+09", "0d41E0000000000000"})


@dataclass(frozen=True)
class ControlFlow:
    loops: tuple[Loop, ...]  # outer ones first, without those of slow paths
    spans: dict[Block, range]  # each block's lines
    slow: frozenset[int]  # the lines that run only for rare values, or never

    def lines_of(self, blocks: Sequence[Block] | frozenset[Block]) -> list[int]:
        return sorted(index for block in blocks for index in self.spans[block])


@while_alive
def control_flow(document: Document) -> ControlFlow:
    lines, language = document.lines, dialect(document.code.language)

    def flow_at(index: int) -> Flow | None:
        line = lines[index]
        may_jump = line.role == "label" or (line.instruction and line.instruction.kind == "control")
        return language.flow(line) if may_jump else None

    loops, spans, slow = list[Loop](), dict[Block, range](), set[int]()
    for function, group in itertools.groupby(range(len(lines)), lambda index: lines[index].function):
        indices = list(group)
        if _RARE_ROUTINE.search(function or ""):
            slow.update(indices)
            continue
        own = basic_blocks(lines, indices, flow_at)
        found = link(next(iter(own))).loops
        rare = set(_rare_blocks(lines, own))
        slow.update(index for block in rare for index in own[block])
        # A lone jump to itself pads the end of a kernel, or follows a trap.
        loops += (
            loop
            for loop in found
            if loop.header not in rare and sum(len(own[block]) for block in loop.blocks) > 2
        )
        spans |= own
    return ControlFlow(tuple(loops), spans, frozenset(slow))


def basic_blocks(
    lines: Sequence[Line], indices: list[int], flow_at: Callable[[int], Flow | None]
) -> dict[Block, range]:
    """The listing's basic blocks. The first is empty, so that nothing jumps to the entry."""
    starts, labelled, jumps = [indices[0]] * 2, dict[str, int](), dict[int, Flow]()
    for index in indices:
        if (flow := flow_at(index)) is None:
            continue
        if lines[index].role == "label":
            starts.append(index)
            labelled |= dict.fromkeys(flow.writes, len(starts) - 1)
        elif flow.targets or not flow.falls_through:
            jumps[len(starts) - 1] = flow
            starts.append(index + 1)
    blocks = [Block(number) for number in range(len(starts))]
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        jump = jumps.get(block.number)
        targets = [blocks[labelled[name]] for name in (jump.targets if jump else ()) if name in labelled]
        block.taken = targets[0] if targets else None
        block.following = following if jump is None or jump.falls_through else None
        block.successors = list(dict.fromkeys(filter(None, (*targets, block.following))))
    return dict(zip(blocks, map(range, starts, [*starts[1:], indices[-1] + 1]), strict=True))


def _rare_blocks(lines: Sequence[Line], spans: dict[Block, range]) -> Iterator[Block]:
    means_large: dict[str, bool] = {}  # predicates that test for a large angle, and what true says
    for block, span in spans.items():
        instructions = [found for index in span if (found := lines[index].instruction)]
        for instruction in instructions:
            if instruction.operands and _LARGE_ANGLES.intersection(instruction.operands):
                means_large[instruction.operands[0]] = instruction.modifiers[0].lower().startswith("g")
            elif means_large and instruction.operands:
                means_large.pop(instruction.operands[0], None)
        calls = (i for i in instructions if i.opcode == "CALL" and _RARE_ROUTINE.search(i.operands[-1]))
        only_passes_values = all(i.kind in ("move", "control", "uniform") for i in instructions)
        if block.rank < 0 or (only_passes_values and any(calls)):
            yield block
        guard = instructions[-1].predicate or "" if instructions and block.taken else ""
        start = None
        if (is_large := means_large.get(guard.lstrip("@!"))) is not None:
            start = block.taken if is_large != ("!" in guard) else block.following
        elif instructions and instructions[-1].opcode == "BRA" and "DIV" in instructions[-1].modifiers:
            start = block.taken  # warp operations once more, for lanes that do not arrive together
        if start and len(start.predecessors) == 1:
            yield from filter(start.dominates, (other for other in spans if other.rank >= 0))
