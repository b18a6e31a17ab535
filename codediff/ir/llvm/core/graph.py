"""Values, blocks and the function. Types are LLVM's own spellings, and every value is a scalar or a pointer."""

import functools
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace

Place = tuple[str, int]  # the user's file and line
Origin = tuple[
    int, ...
]  # numbers for one of Numba's own instructions and, before it, the calls that lead there
Interval = tuple[int, int]  # both ends included

INTEGER_OPS = frozenset(
    {"add", "sub", "mul", "sdiv", "udiv", "srem", "urem", "shl", "ashr", "lshr", "and", "or", "xor"}
)
FLOAT_OPS = frozenset({"fadd", "fsub", "fmul", "fdiv", "frem", "fneg"})
INTEGER_CASTS = frozenset({"sext", "zext", "trunc"})
CASTS = INTEGER_CASTS | {"fpext", "fptrunc", "sitofp", "uitofp", "fptosi", "fptoui", "bitcast"}
CASTS |= {"ptrtoint", "inttoptr", "addrspacecast"}
_PURE = INTEGER_OPS | FLOAT_OPS | CASTS
_PURE |= {"icmp", "fcmp", "select", "offset", "special", "trips", "more", "extractvalue", "insertvalue"}
_PURE_CALL = re.compile(
    r"__nv_\w+|llvm\.nvvm\.add\.rn[\w.]+|llvm\.(fabs|fma|sqrt|copysign|floor|ceil|ct(pop|lz|tz))\.\w+"
)


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """An instruction, or a value with no block: a `param`, an integer `const` or any other `literal`.

    These operations are not LLVM's:
    - `offset(pointer, index)` moves a pointer by `index * number` bytes, and may change its type.
    - `special` reads the register `name`, such as tid.x.
    - `trips(start, stop, step)` is the length that Numba gives a `range`.
    - `more(left, value, start, stop, step)` is `left > 0` in a loop over that range, at the item `value`.
    - `other` is any instruction that is not understood: `text` has a hole for each operand.
    """

    op: str
    type: str
    args: list["Node"] = field(default_factory=list)
    name: str = ""  # a comparison's predicate, a callee, a literal's spelling
    number: int = (
        0  # a const's signed value, a param's position, an access's alignment, a loop test's unroll factor
    )
    flags: tuple[str, ...] = ()
    blocks: list["Block"] = field(default_factory=list)  # a branch's targets, or where a phi's args come from
    text: str = ""
    place: Place | None = None
    origin: Origin = ()

    @property
    def is_pure(self) -> bool:
        """Its value follows from its operands, and it does nothing else."""
        if self.op == "call":
            return bool(_PURE_CALL.fullmatch(self.name)) and not any(arg.is_pointer for arg in self.args)
        return self.op in _PURE

    @property
    def has_effect(self) -> bool:
        return not self.is_pure and self.op not in ("phi", "load", "alloca")

    @property
    def is_pointer(self) -> bool:
        return self.type.endswith("*")

    @property
    def bits(self) -> int:
        """0 unless it is an integer."""
        return _bits(self.type)

    def equals(self, number: int) -> bool:
        return self.op == "const" and self.number == number

    def derive(self, op: str, type: str, *args: "Node", name: str = "", number: int = 0) -> "Node":
        """A new instruction on the same source line."""
        return Node(op, type, list(args), name, number, place=self.place)

    def become(self, op: str, *args: "Node", name: str = "") -> None:
        self.op, self.args, self.name, self.flags, self.blocks = op, list(args), name, (), []

    def clone(self) -> "Node":
        clone = copy(self)
        clone.args, clone.blocks = list(self.args), list(self.blocks)
        return clone


@functools.cache
def _bits(type: str) -> int:
    return int(type[1:]) if re.fullmatch(r"i\d+", type) else 0


def whole_range(bits: int) -> Interval:
    return -(1 << bits - 1), (1 << bits - 1) - 1


_constants: dict[tuple[str, int | str], Node] = {}  # so that equal constants are one object


def const(type: str, number: int) -> Node:
    """The number wraps to the type, so the `i1` for true is -1."""
    half = 1 << _bits(type) - 1
    number = (number + half) % (2 * half) - half
    return _constants.get((type, number)) or _constants.setdefault(
        (type, number), Node("const", type, number=number)
    )


def literal(type: str, spelling: str) -> Node:
    return _constants.setdefault((type, spelling), Node("literal", type, name=spelling))


def float_literal(type: str, value: float) -> Node:
    rounded = struct.unpack("f", struct.pack("f", value))[0] if type == "float" else value
    return literal(type, f"0x{struct.pack('>d', rounded).hex()}")  # LLVM spells every one as a double


def float_value(node: Node) -> float | None:
    if node.op != "literal" or node.type not in ("float", "double") or not re.match(r"-?\d", node.name):
        return None
    is_bits = node.name.startswith("0x")
    return float(struct.unpack(">d", int(node.name, 16).to_bytes(8))[0] if is_bits else node.name)


@dataclass(eq=False, slots=True, repr=False)
class Block:
    nodes: list[Node] = field(default_factory=list)  # phis first; a `br`, `ret` or `unreachable` last

    @property
    def end(self) -> Node:
        return self.nodes[-1]

    @property
    def phis(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "phi"]

    def insert(self, *nodes: Node) -> None:
        """Before its branch."""
        self.nodes[-1:-1] = nodes

    def drop_edge_from(self, source: "Block") -> None:
        for phi in self.phis:
            at = phi.blocks.index(source)
            del phi.args[at], phi.blocks[at]


@dataclass(eq=False)
class Function:
    params: Sequence[Node]
    blocks: list[Block]  # the entry first
    attributes: dict[int, tuple[str, ...]] = field(default_factory=dict)  # of parameters, by position
    # What guards vouch for: of a parameter by its position, and of the grid's threads along "x", "y" or "z".
    limits: dict[int | str, Interval] = field(default_factory=dict)

    def nodes(self) -> Iterator[Node]:
        return (node for block in self.blocks for node in block.nodes)

    def used_params(self) -> set[int]:
        return {arg.number for node in self.nodes() for arg in node.args if arg.op == "param"}

    def substitute(self, values: Mapping[Node, Node]) -> None:
        """Each key's users get its value, and the key goes."""
        for block in self.blocks:
            block.nodes = [node for node in block.nodes if node not in values]
            for node in block.nodes:
                node.args = [resolved(arg, values) for arg in node.args]

    def copy(self) -> "Function":
        blocks = list(clone_blocks(self.blocks)[0].values())
        return replace(self, blocks=blocks, attributes=dict(self.attributes), limits=dict(self.limits))


def resolved(node: Node, values: Mapping[Node, Node]) -> Node:
    while node in values:
        node = values[node]
    return node


def clone_blocks(originals: Iterable[Block]) -> tuple[dict[Block, Block], dict[Node, Node]]:
    """The clones refer to each other where the originals do."""
    blocks = {block: Block([node.clone() for node in block.nodes]) for block in originals}
    nodes = {
        old: new for block, clone in blocks.items() for old, new in zip(block.nodes, clone.nodes, strict=True)
    }
    for node in nodes.values():
        node.args = [nodes.get(arg, arg) for arg in node.args]
        node.blocks = [blocks.get(block, block) for block in node.blocks]
    return blocks, nodes


def reached(roots: Iterable[Node], through: Iterable[str] | None = None) -> dict[Node, None]:
    """The roots and all that they are computed from, in a fixed order; only `through` those operations, if given."""
    seen, ops = dict.fromkeys(roots), None if through is None else frozenset(through)
    waiting = list(seen)
    while waiting:
        node = waiting.pop()
        for arg in node.args if ops is None or node.op in ops else ():
            if arg not in seen:
                seen[arg] = None
                waiting.append(arg)
    return seen
