"""Uses what the ranges say: comparisons that are sure go, and NVVM is told what cannot overflow."""

from codediff.ir.llvm.analyses.branch_conditions import Facts
from codediff.ir.llvm.analyses.ranges import Ranges
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.graph import Function, Node, const
from codediff.ir.llvm.core.patterns import match
from codediff.ir.llvm.transforms.canonical_loops import canonicalise_loop_tests
from codediff.ir.llvm.transforms.simplification import simplify

_UNSIGNED = {"sdiv": "udiv", "srem": "urem"}


def is_sign_test(node: Node) -> bool:
    return bool(match(node, ("slt", "x", 0)))


@verified
def decide_comparisons(function: Function) -> Ranges:
    """Folds the comparisons that are sure, until no more are. Returns fresh ranges."""
    while True:
        ranges, values = canonicalise_loop_tests(function), dict[Node, Node]()
        is_changed = False
        for block in function.blocks:
            facts = ranges.facts(block)
            for node in block.nodes:
                if node.op == "icmp" and (verdict := ranges.verdict(node, facts)) is not None:
                    values[node] = const("i1", verdict)
                elif simpler := _remainder_test(node, ranges, facts):
                    node.args, is_changed = simpler, True
                elif node.op in ("select", "br") and node.args and node.args[0].op == "icmp":
                    is_shared = ranges.flow.block_of[node.args[0]] is not block  # more may be known here
                    if is_shared and (verdict := ranges.verdict(node.args[0], facts)) is not None:
                        node.args[0], is_changed = const("i1", verdict), True
        if not values and not is_changed:
            return ranges
        function.substitute(values)
        simplify(function)


def _remainder_test(node: Node, ranges: Ranges, facts: Facts) -> list[Node] | None:
    """Python's % asks whether the remainder is not 0 and differs from the divisor in sign: is it negative?"""
    found = match(node, ("slt", ("xor", "rest", "divisor"), 0))
    for rest, divisor in (node.args[0].args, node.args[0].args[::-1]) if found else ():
        if rest.op == "srem" and ranges.at(divisor, facts)[0] >= 0:
            return [rest, node.args[1]]
    if match(node, ("and", ("ne", "x", 0), ("slt", "x", 0))):
        return [next(filter(is_sign_test, node.args)), const("i1", True)]
    return None


@verified
def mark_arithmetic(function: Function) -> None:
    """A product loses Numba's word that it never overflows: with more to go on, NVVM would act on that."""
    ranges = Ranges(function)
    for block in function.blocks:
        for node in (node for node in block.nodes if node.bits > 1):
            if node.op in ("add", "sub", "mul", "shl") and node in ranges.exact:
                node.flags = ("nsw",)
            elif node.op in ("mul", "shl") and node.bits == 64:
                node.flags = ()
            elif node.op in _UNSIGNED and all(
                ranges.at(arg, ranges.facts(block))[0] >= 0 for arg in node.args
            ):
                node.op = _UNSIGNED[node.op]
