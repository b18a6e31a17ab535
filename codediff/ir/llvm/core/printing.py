"""Writes a function as text: for NVVM in the dialect of LLVM 7, which it reads for every GPU, or for people."""

from collections.abc import Callable, Iterator, Mapping

from codediff.ir.llvm.core import intrinsics, types
from codediff.ir.llvm.core.graph import CASTS, LEAVES, PINNED_OPS, Block, Function, Node

INVARIANT = "invariant"  # the flag of a load from memory that never changes
TRUE_LENGTH = "true_length"  # the flag of a `trips` that is right even where `stop - start` overflows
_HALF_INSTRUCTIONS = {
    "fadd": "add",
    "fsub": "sub",
    "fmul": "mul",
    "fneg": "neg",
    "fma": "fma.rn",
    "add_rn": "add.rn",
}


def parameters(function: Function) -> str:
    return ", ".join(
        " ".join((param.type, *function.attributes.get(param.position, ()), f'%"{param.name}"'))
        for param in function.params
    )


def body(function: Function, attachments: Callable[[Node], str] = lambda _: "") -> str:
    """The blocks for NVVM. `attachments` gives the metadata that ends each of an instruction's lines."""
    return _NvvmPrinter(_numbered(function, '%"{}"', "%.b{}", "%.v{}")).blocks(function, attachments)


def declarations(function: Function) -> dict[str, str]:
    """By name, the declaration of each function that it calls and the definition of each of its shared arrays."""
    found = {}
    for node in function.nodes():
        if name := _callee(node):
            found[name] = f'declare {node.type} @"{name}"({", ".join(arg.type for arg in node.args)})'
    return found | _shared_arrays(function)


def listing(function: Function) -> str:
    """The function for people and for tests: LLVM's syntax with the IR's own operations. `parsing` reads it back."""
    printer = _Printer(_numbered(function, "%{}", "%b{}", "%v{}"))

    def attachments(node: Node) -> str:
        return f", !unroll {node.unroll}" * bool(node.unroll) + ", !invariant.load" * (
            INVARIANT in node.flags
        )

    header = f"define void @kernel({parameters(function)}) {{".replace('"', "")
    return "\n".join((*_shared_arrays(function).values(), header, printer.blocks(function, attachments), "}"))


def described(node: Node) -> str:
    """One value outside its function, with its operands named by their operations."""
    names: dict[Node | Block, str] = {each: f"%{each.name or each.op}" for each in (node, *node.args)}
    printer = _Printer(names | dict.fromkeys(node.blocks, "%block"))
    return f"<{node.type} {printer.plain(node)}>" if node.op in LEAVES else f"<{next(printer.lines(node))}>"


def _shared_arrays(function: Function) -> dict[str, str]:
    used = (arg for node in function.nodes() for arg in node.args if arg.op == "global")
    return {
        each.name: f'@"{each.name}" = internal addrspace(3) global {each.held} undef{_aligned(each)}'
        for each in used
        if types.address_space(each.type) == types.SHARED
    }


def _numbered(function: Function, param: str, block: str, value: str) -> dict[Node | Block, str]:
    names: dict[Node | Block, str] = {each: param.format(each.name) for each in function.params}
    names.update((each, block.format(n)) for n, each in enumerate(function.blocks))
    results = (node for node in function.nodes() if node.type != "void")
    names.update((each, value.format(n)) for n, each in enumerate(results))
    return names


def _callee(node: Node) -> str:
    if node.op == "special":
        return intrinsics.SPECIAL + node.name
    return node.name if node.op in ("call", "atomic") or (node.op in PINNED_OPS and not node.bits) else ""


def _assembly(node: Node, instruction: str, operands: str) -> str:
    """One PTX instruction on integer registers."""
    places, register = range(len(node.args) + 1), {16: "h", 32: "r", 64: "l"}[node.bits]
    text, constraints = ", ".join(f"${n}" for n in places), ",".join(register for _ in places)
    return f'call {node.type} asm "{instruction} {text};", "={constraints}"({operands}) nounwind readnone'


def _aligned(node: Node) -> str:
    return f", align {node.align}" if node.align else ""


class _Printer:
    def __init__(self, names: Mapping[Node | Block, str]) -> None:
        self._names = names

    def blocks(self, function: Function, attachments: Callable[[Node], str]) -> str:
        lines = []
        for block in function.blocks:
            lines.append(f"{self._names[block][1:]}:")
            for node in block.nodes:
                *steps, last = self.lines(node)
                result, ending = "" if node.type == "void" else f"{self._names[node]} = ", attachments(node)
                lines += (f"  {line}{ending}" for line in (*steps, result + last))
        return "\n".join(lines)

    def plain(self, node: Node) -> str:
        if node.op == "const":
            return str(-node.value if node.type == "i1" else node.value)
        if node.op == "global":
            return f'@"{node.name}"'
        return node.name if node.op == "literal" else self._names.get(node, "%missing")

    def lines(self, node: Node) -> Iterator[str]:
        """The instructions for a node. The last gives its value."""
        plain = [self.plain(arg) for arg in node.args]
        typed = [f"{arg.type} {text}" for arg, text in zip(node.args, plain, strict=True)]
        op, listed = " ".join((node.op, *node.flags)), ", ".join(typed)
        labels = [self._names.get(block, "%missing") for block in node.blocks]
        match node.op:
            case "offset":
                yield f"{op} {listed}, scale {node.scale} to {node.type}"
            case "special":
                yield f"special {node.name}"
            case "other":
                pieces = node.text.split("\0")  # text and operand numbers take turns
                yield "".join(plain[int(piece)] if at % 2 else piece for at, piece in enumerate(pieces))
            case "opaque":
                yield _assembly(node, f"mov.b{node.bits}", listed)
            case _ if node.bits and node.op in _HALF_INSTRUCTIONS:
                yield _assembly(node, f"{_HALF_INSTRUCTIONS[node.op]}.{node.name}", listed)
            case _ if _callee(node):
                yield _call(node, listed)
            case "atomic":
                instruction = "cmpxchg" if node.operation == "cas" else f"atomicrmw {node.operation}"
                yield f"{instruction} {listed} {' '.join(node.flags)}"
            case "phi":
                ways = (f"[{text}, {label}]" for text, label in zip(plain, labels, strict=True))
                yield f"phi {node.type} {', '.join(ways)}"
            case "br":
                yield "br " + ", ".join((*typed, *(f"label {label}" for label in labels)))
            case "ret" | "unreachable":
                yield f"ret {listed or 'void'}" if node.op == "ret" else node.op
            case "alloca":
                yield f"alloca {node.held}{_aligned(node)}"
            case "load":
                yield f"load {node.type}, {listed}{_aligned(node)}"
            case "store":
                yield f"store {listed}{_aligned(node)}"
            case "extractvalue" | "insertvalue":
                yield f"{op} {listed}, {node.position}"
            case "select":
                yield f"select {listed}"
            case _ if node.op in CASTS:
                yield f"{op} {listed} to {node.type}"
            case _:
                yield " ".join(filter(None, (op, node.predicate, ", ".join((*typed[:1], *plain[1:])))))


def _call(node: Node, listed: str) -> str:
    return f'{" ".join(("call", *node.flags))} {node.type} @"{_callee(node)}"({listed})'


class _NvvmPrinter(_Printer):
    """Spells out the operations that LLVM does not have."""

    def lines(self, node: Node) -> Iterator[str]:
        match node.op:
            case "offset":
                yield from self._offset(node, *(f"{arg.type} {self.plain(arg)}" for arg in node.args))
            case "trips" if TRUE_LENGTH in node.flags:
                yield from self._true_length(node, *map(self.plain, node.args))
            case "trips":
                yield from self._trips(node, *map(self.plain, node.args))
            case "more":
                yield f"icmp sgt {node.args[0].type} {self.plain(node.args[0])}, 0"
            case "special":
                yield _call(node, "")
            case _:
                yield from super().lines(node)

    def _offset(self, node: Node, pointer: str, index: str) -> Iterator[str]:
        step, name = " ".join(("getelementptr", *node.flags)), self._names[node]
        unit = "i8" if node.scale == 1 else f"[{node.scale} x i8]"
        if node.args[1].equals(0):
            yield f"bitcast {pointer} to {node.type}"
        elif types.is_opaque_pointer(node.type):
            yield f"{step} {unit}, {pointer}, {index}"
        elif node.args[0].type == node.type and types.scalar_size(node.type[:-1]) == node.scale:
            yield f"{step} {node.type[:-1]}, {pointer}, {index}"
        else:
            unit_pointer = types.retyped(node.type, unit)
            yield f"{name}.from = bitcast {pointer} to {unit_pointer}"
            yield f"{name}.to = {step} {unit}, {unit_pointer} {name}.from, {index}"
            yield f"bitcast {unit_pointer} {name}.to to {node.type}"

    def _trips(self, node: Node, start: str, stop: str, step: str) -> Iterator[str]:
        type = node.type
        span, forward, upward, empty, whole, rest, uneven, extra, count = (
            f"{self._names[node]}.{n}" for n in range(9)
        )
        yield f"{span} = sub {type} {stop}, {start}"
        yield f"{forward} = icmp sgt {type} {span}, 0"
        yield f"{upward} = icmp sgt {type} {step}, 0"
        yield f"{empty} = xor i1 {forward}, {upward}"
        yield f"{whole} = sdiv {type} {span}, {step}"
        yield f"{rest} = srem {type} {span}, {step}"
        yield f"{uneven} = icmp ne {type} {rest}, 0"
        yield f"{extra} = zext i1 {uneven} to {type}"
        yield f"{count} = add {type} {whole}, {extra}"
        yield f"select i1 {empty}, {type} 0, {type} {count}"

    def _true_length(self, node: Node, start: str, stop: str, step: str) -> Iterator[str]:
        """A length past the largest signed number becomes that number, since no loop gets so far."""
        (
            rises,
            low,
            high,
            back,
            size,
            moves,
            divisor,
            ordered,
            has_items,
            span,
            last,
            steps,
            count,
            is_huge,
            most,
        ) = (f"{self._names[node]}.{n}" for n in range(15))
        yield f"{rises} = icmp sgt i64 {step}, 0"
        yield f"{low} = select i1 {rises}, i64 {start}, i64 {stop}"
        yield f"{high} = select i1 {rises}, i64 {stop}, i64 {start}"
        yield f"{back} = sub i64 0, {step}"
        yield f"{size} = select i1 {rises}, i64 {step}, i64 {back}"
        yield f"{moves} = icmp ne i64 {step}, 0"
        yield f"{divisor} = select i1 {moves}, i64 {size}, i64 1"
        yield f"{ordered} = icmp slt i64 {low}, {high}"
        yield f"{has_items} = and i1 {ordered}, {moves}"
        yield f"{span} = sub i64 {high}, {low}"
        yield f"{last} = sub i64 {span}, 1"
        yield f"{steps} = udiv i64 {last}, {divisor}"
        yield f"{count} = add i64 {steps}, 1"
        yield f"{is_huge} = icmp slt i64 {count}, 0"
        yield f"{most} = select i1 {is_huge}, i64 {2**63 - 1}, i64 {count}"
        yield f"select i1 {has_items}, i64 {most}, i64 0"
