"""Writes a function's body in the dialect of LLVM 7, which NVVM reads for every GPU."""

from collections.abc import Callable, Iterator

from codediff.ir.llvm.core.graph import CASTS, Block, Function, Node

_SIZES = {"i8*": 1, "i16*": 2, "half*": 2, "i32*": 4, "float*": 4, "i64*": 8, "double*": 8}


def parameters(function: Function) -> str:
    return ", ".join(
        " ".join((param.type, *function.attributes.get(param.number, ()), f'%"{param.name}"'))
        for param in function.params
    )


def body(function: Function, attachments: Callable[[Node], str]) -> str:
    """`attachments` gives the metadata that ends each of an instruction's lines."""
    printer, lines = _Printer(function), []
    for block in function.blocks:
        lines.append(f"{printer.names[block][1:]}:")
        for node in block.nodes:
            *steps, last = printer.lines(node)
            result = "" if node.type == "void" else f"{printer.names[node]} = "
            lines += (f"  {line}{attachments(node)}" for line in (*steps, result + last))
    return "\n".join(lines)


def declarations(function: Function) -> dict[str, str]:
    """Of all that it calls, by name."""
    found = {}
    for node in function.nodes():
        if node.op in ("call", "special"):
            name = _callee(node)
            found[name] = f'declare {node.type} @"{name}"({", ".join(arg.type for arg in node.args)})'
    return found


def _callee(node: Node) -> str:
    return f"llvm.nvvm.read.ptx.sreg.{node.name}" if node.op == "special" else node.name


class _Printer:
    def __init__(self, function: Function) -> None:
        self.names: dict[Node | Block, str] = {param: f'%"{param.name}"' for param in function.params}
        self.names.update((block, f"%.b{n}") for n, block in enumerate(function.blocks))
        self.names.update((node, f"%.v{n}") for n, node in enumerate(function.nodes()))

    def _plain(self, node: Node) -> str:
        if node.op == "const":
            return str(-node.number if node.type == "i1" else node.number)
        return node.name if node.op == "literal" else self.names[node]

    def lines(self, node: Node) -> Iterator[str]:
        """The last gives its value."""
        plain = [self._plain(arg) for arg in node.args]
        typed = [f"{arg.type} {text}" for arg, text in zip(node.args, plain, strict=True)]
        op, listed = " ".join((node.op, *node.flags)), ", ".join(typed)
        aligned = f", align {node.number}" if node.number else ""
        match node.op:
            case "offset":
                yield from self._offset(node, *typed)
            case "trips":
                yield from self._trips(node, *plain)
            case "more":
                yield f"icmp sgt {typed[0]}, 0"
            case "call" | "special":
                yield f'{" ".join(("call", *node.flags))} {node.type} @"{_callee(node)}"({listed})'
            case "other":
                pieces = node.text.split("\0")  # text and operand numbers take turns
                yield "".join(plain[int(piece)] if at % 2 else piece for at, piece in enumerate(pieces))
            case "phi":
                ways = (f"[{text}, {self.names[way]}]" for text, way in zip(plain, node.blocks, strict=True))
                yield f"phi {node.type} {', '.join(ways)}"
            case "br":
                yield "br " + ", ".join((*typed, *(f"label {self.names[block]}" for block in node.blocks)))
            case "ret" | "unreachable":
                yield "ret void" if node.op == "ret" else node.op
            case "alloca":
                yield f"alloca {node.text}{aligned}"
            case "load":
                yield f"load {node.type}, {listed}{aligned}"
            case "store":
                yield f"store {listed}{aligned}"
            case "extractvalue" | "insertvalue":
                yield f"{op} {listed}, {node.name}"
            case "select":
                yield f"select {listed}"
            case _ if node.op in CASTS:
                yield f"{op} {listed} to {node.type}"
            case _:
                yield f"{op} {node.name} {', '.join((typed[0], *plain[1:]))}"

    def _offset(self, node: Node, pointer: str, index: str) -> Iterator[str]:
        if node.args[1].equals(0):
            yield f"bitcast {pointer} to {node.type}"
            return
        step, name = " ".join(("getelementptr", *node.flags)), self.names[node]
        if node.args[0].type == node.type and _SIZES.get(node.type) == node.number:
            yield f"{step} {node.type[:-1]}, {pointer}, {index}"
            return
        unit = "i8" if node.number == 1 else f"[{node.number} x i8]"
        head, _, last = node.type.rpartition(" ")
        unit_pointer = (
            f"{unit} {last}" if head and last.startswith("addrspace") and last.endswith(")*") else f"{unit}*"
        )
        yield f"{name}.from = bitcast {pointer} to {unit_pointer}"
        yield f"{name}.to = {step} {unit}, {unit_pointer} {name}.from, {index}"
        yield f"bitcast {unit_pointer} {name}.to to {node.type}"

    def _trips(self, node: Node, start: str, stop: str, step: str) -> Iterator[str]:
        type = node.type
        span, forward, upward, empty, whole, rest, uneven, extra, count = (
            f"{self.names[node]}.{n}" for n in range(9)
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
