"""Checks that a function is well formed, so that a faulty pass is stopped where it ran, and not by NVVM or a GPU."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Concatenate, ParamSpec, TypeVar

from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.core import types
from codediff.ir.llvm.core.graph import FLOAT_OPS, INTEGER_OPS, LEAVES, TERMINATORS, Block, Function, Node

P = ParamSpec("P")
T = TypeVar("T")
SWITCH = "CODEDIFF_VERIFY_IR"  # the tests set this environment variable


class MalformedError(Exception):
    """A pass has a fault."""


def verified(run: Callable[Concatenate[Function, P], T]) -> Callable[Concatenate[Function, P], T]:
    """Marks a pass, whose result is verified if `SWITCH` is set."""

    @functools.wraps(run)
    def checked(function: Function, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result = run(function, *args, **kwargs)
        if os.environ.get(SWITCH):
            verify(function, run.__name__)
        return result

    return checked


def verify(function: Function, after: str = "the last pass") -> None:
    if fault := next(_faults(function), None):
        raise MalformedError(f"After {after}, {fault}.\n{function!r}")


def _faults(function: Function) -> Iterator[str]:
    for block in function.blocks:
        if [node for node in block.nodes if node.op in TERMINATORS] != block.nodes[-1:] or not block.nodes:
            yield f"{block} does not end in its only terminator"
    flow = ControlFlow(function)
    if not set(flow.order) <= set(function.blocks):
        yield "a branch leads to a block that is not in the function"
    if len(flow.block_of) != sum(len(block.nodes) for block in flow.order):
        yield "an instruction stands in two places"
    if flow.predecessors[function.blocks[0]]:
        yield "a branch leads to the entry block"
    for block in flow.order:
        yield from _block_faults(function, flow, block)


def _block_faults(function: Function, flow: ControlFlow, block: Block) -> Iterator[str]:
    phis, defined = block.phis, set[Node]()
    if block.nodes[: len(phis)] != phis:
        yield f"a phi follows another instruction in {block}"
    for phi in phis:
        if len(phi.args) != len(phi.blocks) or sorted(map(id, phi.blocks)) != sorted(
            map(id, flow.predecessors[block])
        ):
            yield "a phi does not have one value for each predecessor"
    for node in block.nodes:
        if not _is_well_typed(node):
            yield f"the operands of {node} have the wrong types"
        for at, arg in enumerate(node.args):
            if arg.op in LEAVES:
                is_defined = arg.op != "param" or arg in function.params[arg.position : arg.position + 1]
            elif (home := flow.block_of.get(arg)) is block and node.op != "phi":
                is_defined = arg in defined
            else:
                is_defined = bool(
                    home and flow.dominates(home, node.blocks[at] if node.op == "phi" else block)
                )
            if not is_defined:
                yield f"{node} uses {arg}, whose definition does not dominate it"
        defined.add(node)


def _is_well_typed(node: Node) -> bool:
    op, given = node.op, [arg.type for arg in node.args]
    if op in INTEGER_OPS or op == "trips":
        return bool(node.bits) and given == [node.type] * (3 if op == "trips" else 2)
    if op in FLOAT_OPS or op in ("fma", "add_rn", "phi"):
        return set(given) == {node.type}
    match op, node.args:
        case "icmp" | "fcmp", [left, right]:
            return node.type == "i1" and left.type == right.type and bool(node.predicate)
        case "select", _:
            return given == ["i1", node.type, node.type]
        case "sext" | "zext", [source]:
            return 0 < source.bits < node.bits
        case "trunc", [source]:
            return 0 < node.bits < source.bits
        case "offset", [pointer, index]:
            is_same_space = types.address_space(pointer.type) == types.address_space(node.type)
            return pointer.is_pointer and node.is_pointer and is_same_space and bool(index.bits)
        case "load", [pointer]:
            return pointer.type == types.retyped(pointer.type, node.type)
        case ("store", [value, pointer]) | ("atomic", [pointer, value, *_]):
            return pointer.type == types.retyped(pointer.type, value.type)
        case "br", _:
            return given == ["i1"] * (len(node.blocks) - 1) and len(set(node.blocks)) == len(given) + 1
    return op not in ("icmp", "fcmp", "sext", "zext", "trunc", "offset", "load", "store", "atomic", *LEAVES)
