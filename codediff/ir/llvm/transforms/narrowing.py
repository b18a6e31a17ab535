"""Does 64-bit integer arithmetic in 32 bits.

The low half of a sum, a difference or a product depends only on the low halves of its operands. So any
value that itself fits 32 bits can be computed in them, whatever happens on the way.
"""

from collections.abc import Collection

from codediff.ir import intervals
from codediff.ir.intervals import Interval, whole_range
from codediff.ir.llvm.analyses import memory
from codediff.ir.llvm.analyses.branch_conditions import Facts
from codediff.ir.llvm.analyses.ranges import Ranges
from codediff.ir.llvm.analyses.verifier import verified
from codediff.ir.llvm.core.graph import Block, Function, Node, const
from codediff.ir.llvm.core.patterns import match
from codediff.ir.llvm.transforms.cleanup import eliminate_dead_code

MOST_BYTES = 2**31 - 1
_MODULAR = ("add", "sub", "mul", "and", "or", "xor")
_BY_VALUE = ("sdiv", "srem", "udiv", "urem", "ashr", "lshr")
_DEEPEST = 12  # operations below an address that are built for it alone


@verified
def narrow(function: Function, ranges: Ranges, small: Collection[int]) -> set[int]:
    """`small` are pointer parameters whose arrays may be taken to span `MOST_BYTES`. Returns those it relies on."""
    narrower = _Narrower(function, ranges)
    narrower.make_halves()
    relied_on = set()
    if not any(
        node.op == "ptrtoint" for node in function.nodes()
    ):  # else an offset may lead to another array
        for access in list(memory.accesses(function)):
            root, terms = _terms(access.pointer)
            is_small = root.position in small if root.op == "param" else _is_start_of_private(root)
            if is_small and narrower.rebuild(access, root, terms) and root.op == "param":
                relied_on.add(root.position)
    narrower.use_halves()
    eliminate_dead_code(function)  # or an unused half would take the place of an address's, which says more
    return relied_on


def _is_start_of_private(root: Node) -> bool:
    return root.op != "phi" and all(map(memory.is_private, memory.origins(root)))


def _terms(pointer: Node) -> tuple[Node, list[tuple[Node, int]]]:
    terms = []
    while pointer.op == "offset":
        terms.append((pointer.args[1], pointer.scale))
        pointer = pointer.args[0]
    return pointer, terms[::-1]


class _Narrower:
    def __init__(self, function: Function, ranges: Ranges) -> None:
        self._function, self._ranges = function, ranges
        self._homes = dict(ranges.flow.block_of)
        self._halves: dict[Node, Node] = {}
        self._before: dict[Node, list[Node]] = {}  # new instructions

    def _half(self, node: Node) -> Node:
        return const("i32", node.value) if node.op == "const" else self._halves.get(node, node)

    def _fits(self, node: Node, block: Block) -> bool:
        return node.op != "literal" and intervals.fits(self._ranges.at(node, self._ranges.facts(block)))

    def make_halves(self) -> None:
        """Makes a 32-bit half for every 64-bit value. Those that nothing uses go later."""
        entry = self._function.blocks[0].nodes[0]
        outer = {arg: None for node in self._homes for arg in node.args if arg.op in ("param", "literal")}
        for node in (node for node in outer if node.bits == 64):
            self._halves[node] = node.derive("trunc", "i32", node)
            self._before.setdefault(entry, []).append(self._halves[node])
        for block in self._function.blocks:
            first = block.nodes[len(block.phis)]
            for node, following in zip(block.nodes, block.nodes[1:], strict=False):
                if node.bits == 64:
                    half = self._halves[node] = self._new_half(node, block)
                    place = block.nodes[0] if half.op == "phi" else first if node.op == "phi" else following
                    if half not in node.args:
                        self._before.setdefault(place, []).insert(
                            0 if half.op == "phi" else len(self._homes), half
                        )
        for node, half in self._halves.items():
            if half.op == "phi" and node.op == "phi":
                half.args = [self._half(arg) for arg in node.args]

    def _new_half(self, node: Node, block: Block) -> Node:
        op, args = node.op, node.args
        if op in ("sext", "zext") and args[0].bits <= 32:
            return args[0] if args[0].bits == 32 else node.derive(op, "i32", args[0])
        if op == "phi" and intervals.fits(self._ranges.of(node)):
            return Node("phi", "i32", blocks=list(node.blocks))
        if op == "select":
            return node.derive(op, "i32", args[0], *map(self._half, args[1:]))
        if op in _MODULAR or op in _BY_VALUE or op == "shl":
            spans = [self._ranges.at(arg, self._ranges.facts(block)) for arg in args]
            is_small = all(map(intervals.fits, (*spans, self._ranges.of(node))))
            is_legal = (
                0 <= spans[1][0] <= spans[1][1] < 32 if "sh" in op else op != "srem" or spans[1][0] >= 0
            )
            is_natural = min(spans[0][0], spans[1][0]) >= 0 or op[0] not in "ul"
            if is_legal and (op not in _BY_VALUE or (is_small and is_natural)):
                half = node.derive(op, "i32", *map(self._half, args))
                half.flags = ("nsw",) if is_small and op in ("add", "sub", "mul") else ()
                return half
        return node.derive("trunc", "i32", node)

    def rebuild(self, access: memory.Access, root: Node, terms: list[tuple[Node, int]]) -> bool:
        """An access lies within its array, so its offset fits, though the ranges may not show that."""
        variable = [(index, scale) for index, scale in terms if index.op != "const"]
        units = {scale for _, scale in variable}
        if not variable or any(index.bits != 64 for index, _ in variable) or 0 in units:
            return False
        unit = min(units)
        fixed = sum(index.value * scale for index, scale in terms if index.op == "const")
        if any(scale % unit for scale in units) or abs(fixed) > 2**20:
            return False
        most = (MOST_BYTES + abs(fixed)) // unit
        if most > MOST_BYTES:
            most, fixed, variable = MOST_BYTES, 0, [*variable, (const("i64", fixed), 1)]
        facts, made = self._ranges.facts(self._homes[access.node]), list[Node]()
        spans = [intervals.product(self._ranges.at(i, facts), (s // unit,) * 2) for i, s in variable]
        total, running = const("i32", 0), (0, 0)
        is_wrapping = not intervals.fits(_sum(spans), 64)
        for at, (index, scale) in enumerate(variable):
            own, before = _part_of((-most, most), spans[at], _sum(spans[:at] + spans[at + 1 :])), running
            running = _part_of((-most, most), _sum(spans[: at + 1]), _sum(spans[at + 1 :]))
            if is_wrapping and len(variable) > 1:
                own = running = whole_range(64)
            part = self._within(index, intervals.hull(own, (0, 0)), facts, made, _DEEPEST)
            if part is None:
                return False
            part = _emit(made, access.node, "mul", part, const("i32", scale // unit), intervals.fits(own))
            total = _emit(
                made, access.node, "add", total, part, all(map(intervals.fits, (own, before, running)))
            )
        wide = access.node.derive("sext", "i64", total)
        moved = access.node.derive("offset", access.pointer.type, root, wide, scale=unit)
        moved.flags = ("inbounds",) if not fixed else ()
        final = access.node.derive("offset", access.pointer.type, moved, const("i64", fixed), scale=1)
        self._before.setdefault(access.node, []).extend((*made, wide, moved, final))
        access.node.args[access.at] = final
        return True

    def _within(
        self, node: Node, bounds: Interval, facts: Facts, made: list[Node], depth: int
    ) -> Node | None:
        """The node's low half, where its value is within the bounds. None if it is better left in 64 bits."""
        if node.op == "phi" and self._half(node).op == "trunc":
            return None
        if (
            node.op not in ("add", "sub", "mul", "select")
            or not depth
            or intervals.fits(self._ranges.of(node))
        ):
            return self._half(node)
        spans = [self._ranges.at(arg, facts) for arg in node.args[-2:]]
        own = intervals.intersection(self._ranges.at(node, facts), bounds)
        if node.op == "select":
            return self._wrapped(node, own, facts, made, depth)
        if node.op == "mul":
            size = intervals.magnitude(own)
            parts = [_factor_of(size, spans[at], spans[1 - at]) for at in (0, 1)]
        else:
            second = spans[1] if node.op == "add" else (-spans[1][1], -spans[1][0])
            parts = [_part_of(own, spans[0], second), _part_of(own, second, spans[0])]
            parts[1] = parts[1] if node.op == "add" else (-parts[1][1], -parts[1][0])
        parts = parts if node in self._ranges.exact else spans
        a, b = (
            self._within(arg, part, facts, made, depth - 1)
            for arg, part in zip(node.args, parts, strict=True)
        )
        is_exact = node in self._ranges.exact and all(map(intervals.fits, (own, *parts)))
        return _emit(made, node, node.op, a, b, is_exact) if a and b else None

    def _wrapped(self, node: Node, own: Interval, facts: Facts, made: list[Node], depth: int) -> Node | None:
        """Python's `index + size if index < 0 else index`: if that is small, so is the index."""
        if found := match(node, ("select", ("slt", "index", 0), ("add", "index", "size"), "index")):
            test, index, size = node.args[0], found["index"], found["size"]
            least, most = self._ranges.at(size, facts)
            if (
                least >= 0
                and intervals.fits(bounds := (min(own[0], 0) - most, own[1]))
                and self._fits_anywhere(size)
            ):
                if (half := self._within(index, bounds, facts, made, depth - 1)) is None:
                    return None
                made.append(negative := test.derive("icmp", "i1", half, const("i32", 0), predicate="slt"))
                moved = _emit(made, node, "add", half, self._half(size), False)
                made.append(node.derive("select", "i32", negative, moved, half))
                return made[-1]
        return self._half(node)

    def _fits_anywhere(self, node: Node) -> bool:
        return intervals.fits(self._ranges.of(node))

    def use_halves(self) -> None:
        values: dict[Node, Node] = {}
        for block in self._function.blocks:
            nodes, widened = list[Node](), list[Node]()
            for node in block.nodes:
                nodes += self._before.get(node, ())
                nodes.append(node)
                if node.op in ("icmp", "sitofp") and all(
                    a.bits == 64 and self._fits(a, block) for a in node.args
                ):
                    node.args = [self._half(arg) for arg in node.args]
                elif node.op == "trunc" and node.bits == 32 and node.args[0].bits == 64:
                    values[node] = self._half(node.args[0])
                elif node.bits == 64 and self._fits_anywhere(node) and self._half(node).op != "trunc":
                    widened.append(node)
            for node in (node for node in widened if node.op not in ("sext", "zext")):
                half = self._half(node)
                values[node] = node.derive("sext", "i64", half)
                after = max(nodes.index(half) + 1, sum(other.op == "phi" for other in nodes))
                nodes.insert(after, values[node])
            block.nodes = nodes
        self._function.substitute(values)


def _emit(made: list[Node], source: Node, op: str, a: Node, b: Node, is_exact: bool) -> Node:
    made.append(source.derive(op, "i32", a, b))
    made[-1].flags = ("nsw",) if is_exact else ()
    return made[-1]


def _sum(spans: list[Interval]) -> Interval:
    return sum(low for low, _ in spans), sum(high for _, high in spans)


def _part_of(total: Interval, own: Interval, rest: Interval) -> Interval:
    return intervals.intersection(own, (total[0] - rest[1], total[1] - rest[0]))


def _factor_of(size: int, own: Interval, other: Interval) -> Interval:
    return intervals.intersection(own, (-size, size)) if other[0] > 0 else own
