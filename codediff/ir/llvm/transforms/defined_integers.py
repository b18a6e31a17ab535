"""Gives undefined integer operations the meaning that they have in the kernel's own build, whatever the edits do.

An edit tells NVVM more, and it would conclude more from `nsw`. So that flag must go wherever an overflow can show.
But the own build may rest on it already: it shifts `key * 2654435761` as unsigned, since a product of two numbers
that are not negative "cannot" be negative. Such conclusions are written out, and the flags go only if NVVM then
makes exactly the same PTX without them.
"""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from codediff.ir.affine import Affine
from codediff.ir.intervals import whole_range
from codediff.ir.llvm.analyses import overflow
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import INTEGER_CASTS, INTEGER_OPS, Function, Node, const
from codediff.ir.llvm.core.patterns import match
from codediff.ir.llvm.transforms.canonical_loops import canonicalise_loop_tests, recognise_counted_loops
from codediff.ir.llvm.transforms.tail_duplication import thread_jumps
from codediff.model.errors import Refused

Digest = Callable[[Function], str]  # of the PTX that NVVM makes of a function
_FIRST_MARK = 0x5C1F7A01  # a number that kernels are unlikely to hold
_UNSIGNED = {"ashr": "lshr", "sdiv": "udiv", "srem": "urem", "sext": "zext", "sitofp": "uitofp"}
_MIRRORED = {"slt": "sgt", "sgt": "slt", "sle": "sge", "sge": "sle", "eq": "eq", "ne": "ne"}
# x + 1 <= y is x < y, and so on.
_WITHOUT_THE_ONE = {("sle", 1): "slt", ("sgt", 1): "sge", ("slt", -1): "sle", ("sge", -1): "sgt"}


class Undefined(NamedTuple):
    """A function's operations that may be undefined under its limits."""

    overflows: list[Node]
    shifts: list[Node]
    folded_shifts: list[Node]  # NVVM may know that the count is too large, and make anything of the result


class _Reading(NamedTuple):
    op: str
    args: Sequence[Node]
    predicate: str = ""


def find_undefined(function: Function) -> Undefined:
    """It works on a copy with counted loops, in which the ranges of counters are known."""
    nodes, copy = list(function.nodes()), function.copy()
    for number, node in enumerate(copy.nodes()):
        node.origin = (number,)
    thread_jumps(copy)
    recognise_counted_loops(copy)
    ranges = canonicalise_loop_tests(copy)
    shifts = list(overflow.wide_shifts(ranges))
    folded = [shift for shift in shifts if overflow.is_known_when_compiling(shift.args[1], ranges)]
    found = overflow.observed_overflows(copy, ranges), shifts, folded
    return Undefined(*(list({nodes[node.origin[0]]: None for node in each if node.origin}) for each in found))


def drop_nsw(function: Function, overflows: Sequence[Node], own: str, digest: Digest) -> bool:
    """Drops `nsw` from those operations, if the digest of the PTX then stays `own`. Returns whether it did."""
    for node in overflows:
        node.flags = ()
    if digest(function) == own:
        return True
    for node in overflows:
        node.flags = ("nsw",)
    return False


@verified
def write_out_conclusions(function: Function, overflows: Sequence[Node], own: str, digest: Digest) -> None:
    """Rewrites each operation that looks at an overflow's sign as NVVM does: in a way that leaves the PTX as it is."""
    for node in overflow.observers(function, overflows):
        written = _Reading(node.op, node.args, node.predicate)
        for reading in _readings(node):
            node.op, node.args, node.predicate = reading.op, list(reading.args), reading.predicate
            if digest(function) == own:
                break
            node.op, node.args, node.predicate = written.op, list(written.args), written.predicate


def refuse_folded_shifts(function: Function, undefined: Undefined, ptx_of: Callable[[Function], str]) -> None:
    """NVVM may make anything of a shift whose count it knows to be too large, and an edit need not do the same."""
    if folded := undefined.folded_shifts or _seen_to_be_wide(function, undefined.shifts, ptx_of):
        raise refusal(
            "shift", folded[0], "may be by the whole width or more", "Mask its count, as in `n & 63`."
        )


def _seen_to_be_wide(function: Function, shifts: list[Node], ptx_of: Callable[[Function], str]) -> list[Node]:
    """NVVM knows more than our analyses, as that `i + -i` is 0. So in a copy it must choose each shift's mark or 0."""
    if not shifts:
        return []
    marks, copy = {shift: _FIRST_MARK + number for number, shift in enumerate(shifts)}, function.copy()
    homes = [(node, block) for block in copy.blocks for node in block.nodes]
    for original, (shift, block) in zip(function.nodes(), homes, strict=True):
        if original in marks:
            builder, (value, count) = Builder(copy, block, shift), shift.args
            is_wide = builder.icmp("uge", count, shift.bits)
            mark = builder.add("opaque", "i32", builder.select(is_wide, const("i32", marks[original]), 0))
            defined = builder.binary(shift.op, value, builder.binary("and", count, shift.bits - 1))
            shift.become("xor", defined, builder.resized(mark, shift.type))
    constants = set(map(int, re.findall(r"mov\.[bus]32\s+%\w+, (\d+);", ptx_of(copy))))
    return [shift for shift, mark in marks.items() if mark in constants]


@verified
def hide_counts(function: Function, undefined: Undefined) -> None:
    """Keeps the counts of wide shifts from becoming constants, so that they keep the meaning that PTX gives them.

    The arithmetic with constants that ends a count stays in sight, since NVVM tells a rotation by its `64 - n`.
    """

    def hidden(builder: Builder, value: Node) -> Node:
        if value.op not in INTEGER_OPS | INTEGER_CASTS or sum(arg.op != "const" for arg in value.args) != 1:
            return builder.add("opaque", value.type, value) if value.bits >= 16 else value
        args = [arg if arg.op == "const" else hidden(builder, arg) for arg in value.args]
        return builder.add(value.op, value.type, *args)

    shifts = set(undefined.shifts)
    for block in function.blocks:
        for shift in [node for node in block.nodes if node in shifts]:
            shift.args[1] = hidden(Builder(function, block, shift), shift.args[1])


def refusal(kind: str, node: Node, fault: str, fix: str) -> Refused:
    line = f" at line {node.place[1]}" if node.place else ""
    return Refused(
        f"The {kind}{line} {fault}, and an edit could change what the compiler makes of that.", fix
    )


def _readings(node: Node) -> Iterator[_Reading]:
    """What the operation comes to if nothing overflows, for operands that NVVM may know more about."""
    if node.op in _UNSIGNED:
        yield _Reading(_UNSIGNED[node.op], node.args)
    elif node.op == "and" and node.args[1].equals(whole_range(node.bits)[1]):
        yield _Reading("and", (node.args[0], const(node.type, -1)))
    elif node.op == "icmp" and node.predicate in _MIRRORED:
        (left, right), predicate = node.args, node.predicate
        if right.op == "const" and right.value <= 0:  # for a left side that is not negative
            yield _constant(getattr(operator, predicate[-2:])(1, right.value))
        for part in left.args if match(node, ("slt", ("xor", "x", "y"), 0)) else ():  # as in Python's %
            yield _Reading("icmp", (part, right), predicate)
        for a, b in (
            (_expanded(left), _term(right)),
            (_term(left), _expanded(right)),
            (_expanded(left), _expanded(right)),
        ):
            reading = _comparison(a - b, predicate, left.type)
            if reading and list(reading.args) != [left, right]:
                yield reading
                break
        if predicate[0] == "s" and not right.equals(0):
            yield _Reading("icmp", node.args, f"u{predicate[1:]}")


def _constant(truth: bool) -> _Reading:
    return _Reading("and", (const("i1", truth), const("i1", True)))


def _term(node: Node) -> Affine[Node]:
    return Affine({}, node.value) if node.op == "const" else Affine({node: 1})


def _expanded(node: Node) -> Affine[Node]:
    if "nsw" not in node.flags or node.op not in ("add", "sub", "mul"):
        return _term(node)
    first, second = map(_term, node.args)
    if node.op == "mul":
        return first * node.args[1].value if node.args[1].op == "const" else _term(node)
    return first + second if node.op == "add" else first - second


def _comparison(difference: Affine[Node], predicate: str, type: str) -> _Reading | None:
    """`difference` compared with 0, where that needs no arithmetic."""
    number = difference.constant
    match sorted(difference.terms.items(), key=lambda term: -term[1]):
        case []:
            return _constant(getattr(operator, predicate[-2:])(number, 0))
        case [(value, factor)] if abs(factor) == 1 or not number:
            bound = const(type, -number * factor)
            return _Reading("icmp", (value, bound), predicate if factor > 0 else _MIRRORED[predicate])
        case [(first, 1), (second, -1)] if not number or (predicate, number) in _WITHOUT_THE_ONE:
            return _Reading("icmp", (first, second), _WITHOUT_THE_ONE.get((predicate, number), predicate))
    return None
