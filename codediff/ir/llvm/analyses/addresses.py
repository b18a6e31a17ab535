"""Addresses as affine forms whose strides may be symbolic, and a test for dependences between threads.

`a[i, k]` in a float32 array with rows of n is `a + 4*n*i + 4*k`: the stride of i is 4*n. An access is taken to stay
inside its array, so nothing on the way to its address overflows, and the widths of the integers do not matter.
"""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from codediff.ir import intervals
from codediff.ir.affine import Affine
from codediff.ir.llvm.analyses import memory
from codediff.ir.llvm.analyses.ranges import Ranges
from codediff.ir.llvm.analyses.uniformity import THREAD_INDICES, Uniformity
from codediff.ir.llvm.core import types
from codediff.ir.llvm.core.graph import Node, reached
from codediff.support import budget

Atom = Node | str  # a value that is not taken apart, or a special register's name
Monomial = frozenset[tuple[Atom, int]]  # a product of atoms, each with its power
Polynomial = Affine[Monomial]
_MOST_TERMS = 16
_DEEPEST = 40  # operations below an address


class Address(NamedTuple):
    base: Node  # a parameter, a global, an alloca, or a pointer that is chosen at run time
    offset: Polynomial  # in bytes


def address_of(pointer: Node, firsts: Mapping[Node, Node] | None = None) -> Address:
    """With `firsts`, which gives some induction variables their first values, it is the first trip's address."""
    offset = Polynomial()
    while pointer.op in ("offset", "addrspacecast"):
        if pointer.op == "offset":
            offset = offset.plus(polynomial(pointer.args[1], firsts), pointer.scale)
        pointer = pointer.args[0]
    return Address(pointer, offset)


def polynomial(node: Node, firsts: Mapping[Node, Node] | None = None, depth: int = _DEEPEST) -> Polynomial:
    """An index as a sum of products."""
    node = firsts.get(node, node) if firsts else node
    if node.op == "const":
        return Affine(constant=node.value)
    found = None
    if depth and node.op in ("sext", "trunc") and min(node.bits, node.args[0].bits) >= 32:
        found = polynomial(node.args[0], firsts, depth - 1)
    elif depth and node.op in ("add", "sub", "mul") and node.bits >= 32:
        left, right = (polynomial(arg, firsts, depth * 3 // 4) for arg in node.args)
        found = _product(left, right) if node.op == "mul" else left.plus(right, 1 if node.op == "add" else -1)
    if found is not None and len(found.terms) <= _MOST_TERMS:
        return found
    return Affine({frozenset({(node.name if node.op == "special" else node, 1)}): 1})


def atoms(form: Polynomial) -> set[Atom]:
    return {atom for monomial in form.terms for atom, _ in monomial}


def stride(offset: Polynomial, variable: Atom) -> Polynomial | None:
    """What the offset gains when the variable gains 1; None unless the offset is affine in the variable."""
    others = reached(atom for atom in atoms(offset) - {variable} if isinstance(atom, Node))
    budget.spend(len(others))
    if any(variable is node or (node.op, node.name) == ("special", variable) for node in others):
        return None
    found = Polynomial()
    for monomial, factor in offset.terms.items():
        if (power := dict(monomial).get(variable, 0)) > 1:
            return None
        if power:
            rest = monomial - {(variable, 1)}
            found += Affine({rest: factor}) if rest else factor
    return found


def may_cross_threads(
    first: memory.Access,
    second: memory.Access,
    block: tuple[int, int, int],
    uniformity: Uniformity,
    ranges: Ranges,
) -> bool:
    """Whether two different threads of a block may reach one byte by these accesses, in any trips of their loops.

    Both must step through their array by the same constant strides. Each distance between two threads is then put
    to the GCD test and to Banerjee's test of bounds.
    """
    (base, left), (other, right) = address_of(first.pointer), address_of(second.pointer)
    if base is not other:
        return not memory.origins(base).isdisjoint(memory.origins(other)) or base.op == other.op == "param"
    names = sorted(THREAD_INDICES)
    own = [frozenset[tuple[Atom, int]]({(name, 1)}) for name in names]
    strides = [left.terms.get(monomial, 0) for monomial in own]
    if any(
        stride != right.terms.get(each, 0) and size > 1
        for stride, each, size in zip(strides, own, block, strict=True)
    ):
        return True
    # What is fixed for the whole block cancels. What changes from trip to trip may differ between the two.
    moving, fixed = list[tuple[Monomial, int]](), left - right
    for form, sign in ((left, 1), (right, -1)):
        for monomial, factor in form.terms.items():
            if monomial not in own and (fixed.terms.get(monomial) or not _is_fixed(monomial, uniformity)):
                moving.append((monomial, sign * factor))
    spans = [intervals.product(_interval(monomial, ranges), (factor, factor)) for monomial, factor in moving]
    low, high = (sum(span[end] for span in spans) for end in (0, 1))
    divisor = math.gcd(*(factor for _, factor in moving))
    for distance in itertools.product(*(range(1 - size, size) for size in block)):
        gap = fixed.constant + sum(map(math.prod, zip(strides, distance, strict=True)))
        for overlap in range(1 - size_of(first), size_of(second)) if any(distance) else ():
            if low <= overlap - gap <= high and (not divisor or (overlap - gap) % divisor == 0):
                return True
    return False


def size_of(access: memory.Access) -> int:
    """The bytes that an access covers."""
    node = access.node
    type = node.type if node.op == "load" else node.args[node.op == "atomic"].type
    return types.Layout().size(type)


def _is_fixed(monomial: Monomial, uniformity: Uniformity) -> bool:
    flow = uniformity.flow
    return not any(
        atom in (*THREAD_INDICES, "laneid")
        if isinstance(atom, str)
        else uniformity.varies(atom) & THREAD_INDICES or flow.block_of.get(atom) in flow.loop_of
        for atom, _ in monomial
    )


def _interval(monomial: Monomial, ranges: Ranges) -> intervals.Interval:
    found = 1, 1
    for atom, power in monomial:
        for _ in range(power):
            found = intervals.product(found, (0, 2**31) if isinstance(atom, str) else ranges.of(atom))
    return found


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    found = (left * right.constant).plus(Affine(right.terms), left.constant)
    for (first, a), (second, b) in itertools.product(left.terms.items(), right.terms.items()):
        powers = Counter(dict(first)) + Counter(dict(second))
        found += Affine({frozenset(powers.items()): a * b})
    return found
