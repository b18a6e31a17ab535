"""Values, basic blocks and the function. Every value is a scalar or a pointer, but for what a call takes or gives."""

import dataclasses
import operator
import re
import struct
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from codediff.ir.intervals import Interval
from codediff.ir.llvm.core import types
from codediff.support import budget

Place = tuple[str, int]  # the user's file and line
Origin = tuple[int, ...]  # numbers for the calls that lead to one of Numba's own instructions, and for that

INTEGER_OPS = frozenset(
    {"add", "sub", "mul", "sdiv", "udiv", "srem", "urem", "shl", "ashr", "lshr", "and", "or", "xor"}
)
FLOAT_OPS = frozenset({"fadd", "fsub", "fmul", "fdiv", "frem", "fneg"})
PINNED_OPS = frozenset({"fma", "add_rn"})
COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "fadd", "fmul"})
INTEGER_CASTS = frozenset({"sext", "zext", "trunc"})
CASTS = INTEGER_CASTS | {"fpext", "fptrunc", "sitofp", "uitofp", "fptosi", "fptoui", "bitcast"}
CASTS |= {"ptrtoint", "inttoptr", "addrspacecast"}
TERMINATORS = frozenset({"br", "ret", "unreachable"})
LEAVES = frozenset({"param", "const", "literal", "global"})  # the values that stand in no block
_PURE = INTEGER_OPS | FLOAT_OPS | PINNED_OPS | CASTS
_PURE |= {
    "icmp",
    "fcmp",
    "select",
    "offset",
    "special",
    "trips",
    "more",
    "opaque",
    "extractvalue",
    "insertvalue",
}
_PURE_CALL = re.compile(r"__nv_\w+|llvm\.(fabs|fma|sqrt|copysign|floor|ceil|ct(pop|lz|tz))\.\w+")
UNROLL_FULLY, NO_UNROLLING = -1, 1


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """An instruction, or one of the `LEAVES`: a `param`, a `global`, an integer `const` or any other `literal`.

    These operations are not LLVM's:
    - `offset(pointer, index)` moves a pointer by `index * scale` bytes, and may change its type.
    - `special` reads the register `name`, such as tid.x.
    - `atomic(pointer, values...)` does `operation`, by an instruction or by a call of `name`.
    - `fma(a, b, c)` and `add_rn(a, b)` are sums that NVVM cannot round otherwise. They call `name`.
    - Arithmetic on floats may have the type i16. `name` is then their format, f16 or bf16.
    - `opaque(value)` is that integer, of which NVVM and the passes know nothing.
    - `trips(start, stop, step)` is the length that Numba gives a `range`; or its true one, with that flag.
    - `more(left, value, start, stop, step)` is `left > 0` in a loop over that range, at the item `value`.
    - `other` is any instruction that is not understood. `name` is its opcode.
    """

    op: str
    type: str
    args: list["Node"] = field(default_factory=list)
    name: str = ""  # of a callee, a parameter or a global; or a literal's spelling
    flags: tuple[str, ...] = ()  # such as nsw, inbounds, or an atomic's orderings
    blocks: list["Block"] = field(default_factory=list)  # a branch's targets, or a phi's incoming blocks
    predicate: str = ""  # of a comparison
    operation: str = ""  # of an atomic: atomicrmw's own, cas, inc, dec, nanmax or nanmin
    value: int = 0  # of a const, signed
    position: int = 0  # of a param; or of the member that extractvalue or insertvalue names
    scale: int = 0  # of an offset
    align: int = 0  # in bytes, of an access, an alloca or a global; 0 for the type's own
    held: str = ""  # the type that an alloca or a global holds
    unroll: int = 0  # on the terminator of a loop's header: a factor, UNROLL_FULLY, or 0 for NVVM's choice
    text: str = ""  # of an `other`, with each operand's number between two NULs
    hidden_by: "Node | None" = None  # a parameter that is 0, which hides a conversion's operand from NVVM
    # Of an operation whose fusion is left to the compilers: the operand that the original fuses, or one for each copy.
    unpinned: tuple[int, ...] = ()
    place: Place | None = None
    origin: Origin = ()

    @property
    def is_pure(self) -> bool:
        """Whether its value follows from its operands, and it does nothing else."""
        if self.op == "call":
            return bool(_PURE_CALL.fullmatch(self.name)) and not any(arg.is_pointer for arg in self.args)
        return self.op in _PURE

    @property
    def has_effect(self) -> bool:
        return not self.is_pure and self.op not in ("phi", "load", "alloca")

    @property
    def is_pointer(self) -> bool:
        return types.is_pointer(self.type)

    @property
    def bits(self) -> int:
        return types.bits(self.type)

    def equals(self, number: int) -> bool:
        return self.op == "const" and self.value == number

    def derive(self, op: str, type: str, *args: "Node", **attributes: Any) -> "Node":
        """A new instruction on the same source line, in no block yet."""
        return Node(op, type, list(args), place=self.place, **attributes)

    def become(self, op: str, *args: "Node", name: str = "", predicate: str = "") -> None:
        """Changes the instruction in place, so that its users need no change."""
        self.op, self.args, self.name, self.predicate = op, list(args), name, predicate
        self.flags, self.blocks = (), []

    def clone(self) -> "Node":
        clone = Node(*_fields(self))
        clone.args, clone.blocks = list(self.args), list(self.blocks)
        return clone

    def incoming(self, predecessor: "Block") -> "Node":
        """The value that a phi takes from that block."""
        return self.args[self.blocks.index(predecessor)]

    def add_incoming(self, value: "Node", predecessor: "Block") -> None:
        self.args.append(value)
        self.blocks.append(predecessor)

    def __repr__(self) -> str:
        from codediff.ir.llvm.core.printing import described

        return described(self)


_fields = operator.attrgetter(*(each.name for each in dataclasses.fields(Node)))
_constants: dict[tuple[str, int | str], Node] = {}  # so that equal constants are one object


def const(type: str, number: int) -> Node:
    """An integer constant. The number wraps to the type, so the `i1` for true is -1."""
    half = 1 << types.bits(type) - 1
    number = (number + half) % (2 * half) - half
    return _constants.get((type, number)) or _constants.setdefault(
        (type, number), Node("const", type, value=number)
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


def shared_array(name: str, held: str, align: int) -> Node:
    """A new global in shared memory, which the printer defines. `held` is an array type such as `[64 x float]`."""
    return Node("global", types.pointer_to(held, types.SHARED), name=name, held=held, align=align)


@dataclass(eq=False, slots=True, repr=False)
class Block:
    """A basic block: phis first, and a terminator last. No branch has the same target twice."""

    nodes: list[Node] = field(default_factory=list)

    @property
    def terminator(self) -> Node:
        return self.nodes[-1]

    @property
    def successors(self) -> list["Block"]:
        return self.nodes[-1].blocks

    @property
    def condition(self) -> Node | None:
        """What its branch tests. The first successor is taken if that is true."""
        terminator = self.nodes[-1]
        return terminator.args[0] if terminator.op == "br" and terminator.args else None

    @property
    def phis(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "phi"]

    def add_predecessor(self, new: "Block", values: Iterable[Node]) -> None:
        """Gives each phi, in turn, its value on a new edge."""
        for phi, value in zip(self.phis, values, strict=True):
            phi.add_incoming(value, new)

    def remove_predecessor(self, old: "Block") -> list[Node]:
        """Returns the value that each phi took on that edge."""
        values = []
        for phi in self.phis:
            at = phi.blocks.index(old)
            values.append(phi.args.pop(at))
            del phi.blocks[at]
        return values

    def replace_predecessor(self, old: "Block", new: "Block") -> None:
        for phi in self.phis:
            phi.blocks[phi.blocks.index(old)] = new

    def __repr__(self) -> str:
        return f"<Block of {len(self.nodes)} instructions, ending in {self.nodes[-1:]}>"


@dataclass(eq=False, repr=False)
class Function:
    """Between passes its blocks are in reverse postorder, so a value comes before all its users but phis."""

    params: Sequence[Node]
    blocks: list[Block]  # the entry first
    attributes: dict[int, tuple[str, ...]] = field(default_factory=dict)  # of parameters, by position
    # What guards make sure of: a parameter by its position, and the grid's threads along "x", "y" or "z".
    limits: dict[int | str, Interval] = field(default_factory=dict)
    block: tuple[int, int, int] | None = None  # that it runs in, once an edit has fixed that

    def nodes(self) -> Iterator[Node]:
        return (node for block in self.blocks for node in block.nodes)

    def new_block(self) -> Block:
        self.blocks.append(Block())
        return self.blocks[-1]

    def new_param(self, type: str, name: str) -> Node:
        self.params = [*self.params, Node("param", type, name=name, position=len(self.params))]
        return self.params[-1]

    def use_lists(self) -> dict[Node, list[Node]]:
        """The users of each value as they stand, with one entry for each use."""
        users = defaultdict[Node, list[Node]](list)
        for node in self.nodes():
            for arg in node.args:
                users[arg].append(node)
        return users

    def used_params(self) -> set[int]:
        return {arg.position for node in self.nodes() for arg in node.args if arg.op == "param"}

    def substitute(self, values: Mapping[Node, Node]) -> None:
        """Replaces all uses of each key with its value, and erases the key."""
        for block in self.blocks if values else ():
            block.nodes = [node for node in block.nodes if node not in values]
            for node in block.nodes:
                node.args = [resolved(arg, values) if arg in values else arg for arg in node.args]

    def copy(self) -> "Function":
        blocks = list(clone_blocks(self.blocks)[0].values())
        return replace(self, blocks=blocks, attributes=dict(self.attributes), limits=dict(self.limits))

    def __repr__(self) -> str:
        from codediff.ir.llvm.core.printing import listing

        return listing(self)


def resolved(node: Node, values: Mapping[Node, Node]) -> Node:
    while node in values:
        node = values[node]
    return node


def clone_blocks(originals: Iterable[Block]) -> tuple[dict[Block, Block], dict[Node, Node]]:
    """Copies of the blocks and of their instructions, which refer to each other where the originals do."""
    blocks = {block: Block([node.clone() for node in block.nodes]) for block in originals}
    nodes = {
        old: new for block, clone in blocks.items() for old, new in zip(block.nodes, clone.nodes, strict=True)
    }
    for node in nodes.values():
        node.args = [nodes.get(arg, arg) for arg in node.args]
        node.blocks = [blocks.get(block, block) for block in node.blocks]
    return blocks, nodes


def reached(
    roots: Iterable[Node], through: Iterable[str] | None = None, within: Container[Node] | None = None
) -> dict[Node, None]:
    """The roots and all that they are computed from, in a fixed order.

    It looks only `through` those operations and `within` those instructions, where these are given.
    """
    seen, ops = dict.fromkeys(roots), None if through is None else frozenset(through)
    waiting = list(seen)
    while waiting:
        node = waiting.pop()
        is_open = (ops is None or node.op in ops) and (within is None or node in within)
        for arg in node.args if is_open else ():
            if arg not in seen:
                seen[arg] = None
                waiting.append(arg)
    budget.spend(len(seen) // 10)
    return seen
