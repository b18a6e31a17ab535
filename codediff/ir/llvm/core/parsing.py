"""Reads LLVM text: what `printing` writes, and what another compiler does, with typed or opaque pointers.

Inline assembly and fences become an `other`, which keeps its text. Any other line that is not understood is an error.
An instruction's `origin` is the number of its `!dbg` node.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from codediff.ir.llvm.core import intrinsics, types
from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import CASTS, FLOAT_OPS, INTEGER_OPS, Block, Function, Node, const, literal
from codediff.ir.llvm.core.printing import INVARIANT
from codediff.ir.llvm.core.syntax import NAME, Unreadable, leading_type, leading_words, typed, unquoted

_DEFINITION = re.compile(rf"^define [^@\n]*@({NAME})\((.*)\)[^(){{\n]*\s*{{\n(.*?)^}}", re.M | re.S)
_GLOBAL = re.compile(rf"^@({NAME}) = (.*?)\b(?:global|constant) (.*)$", re.M)
_NAMED_TYPE = re.compile(rf"^(%{NAME}) = type (.*)$", re.M)
_LABEL = re.compile(rf"(?:; <label>:)?({NAME}):")
_INSTRUCTION = re.compile(rf"(?:%({NAME}) = )?(?:tail |notail )?(\w+) ?(.*)")
_CALL = re.compile(rf'(?:@({NAME})|%{NAME}|(asm(?: \w+)* "[^"]*", "[^"]*")) ?\((.*)\)[^()]*')
_REGISTER_READ = re.compile(r'asm "mov\.u32 \$0, %([\w.]+);", "=r"')  # as numba-cuda-mlir writes threadIdx
_BARRIER = 'asm sideeffect "bar.sync 0;", ""'
_ORDERINGS = re.compile(r"(?: (?:monotonic|acquire|release|acq_rel|seq_cst))+$")


class Module(NamedTuple):
    functions: dict[str, Function]  # their blocks are as the text has them, until a pass sorts them
    globals: dict[str, Node]
    rest: str  # the text without the functions' definitions


def parse(text: str) -> Module:
    layout = types.Layout(dict(_NAMED_TYPE.findall(text)))
    variables = {}
    for name, words, rest in _GLOBAL.findall(text):
        held, space = leading_type(rest)[0], re.search(r"addrspace\((\d+)\)", words)
        pointer = types.pointer_to(held, int(space[1]) if space else types.GENERIC)
        variables[unquoted(name)] = Node(
            "global", pointer, name=unquoted(name), held=held, align=_align(rest)
        )
    functions, rest = {}, []
    for piece in re.split(r"^(?=define )", text, flags=re.M):
        end = re.search(r"^}", piece, re.M) if piece.startswith("define ") else None
        if end and (found := _DEFINITION.match(piece[: end.end()])):
            functions[unquoted(found[1])] = _FunctionReader(found[2], variables, layout).read(found[3])
        elif piece.startswith("define "):
            raise Unreadable(f"it has a function that is cut short: {piece[:80]}")
        rest.append(piece[end.end() if end else 0 :])
    return Module(functions, variables, "".join(rest))


def _align(text: str) -> int:
    found = re.search(r", align (\d+)", text)
    return int(found[1]) if found else 0


class _FunctionReader:
    def __init__(self, params: str, variables: Mapping[str, Node], layout: types.Layout) -> None:
        self._variables, self._layout = dict(variables), layout
        self._function = function = Function([], [Block()])
        self._builder = Builder(function, function.blocks[0])
        self._values: dict[str, Node] = {}
        self._ahead: dict[str, Node] = {}  # stand-ins for the values that are used before their line
        self._blocks: dict[str, Block] = {}
        self._cases: list[tuple[Block, Block]] = []  # each block that a switch added, with the switch's own
        self._is_opaque = bool(re.search(r"\bptr\b(?![.\w])[ ,]", params)) and "*" not in params
        self._unnamed = 0  # LLVM numbers parameters and the entry block that have no name
        for text in types.split_list(params):
            type, rest = leading_type(text)
            named = re.search(rf"%({NAME})$", rest)
            name = unquoted(named[1]) if named else str(self._unnamed)
            self._unnamed += name.isdigit()
            self._values[name] = param = function.new_param(type, name)
            if marks := re.findall(r"noalias|align \d+", rest[: named.start() if named else None]):
                function.attributes[param.position] = tuple(marks)

    def read(self, body: str) -> Function:
        function, builder = self._function, self._builder
        body = re.sub(r"(?s)\bswitch [^\n]*\[.*?\]", lambda switch: " ".join(switch[0].split()), body)
        lines = [line.strip() for line in body.splitlines() if line.strip()]
        first = _LABEL.match(lines[0]) if lines else None
        self._blocks[unquoted(first[1]) if first else str(self._unnamed)] = builder.block
        for line in lines[bool(first) :]:
            if label := _LABEL.match(line):
                builder.block = self._block(label[1])
                function.blocks.append(builder.block)
            elif not line.startswith(";") and not re.search(r'@"?llvm\.dbg\.|^#dbg_', line):
                self._line(line)
        missing = [name for name in self._ahead if name not in self._values]
        if missing := missing + [name for name, block in self._blocks.items() if not block.nodes]:
            raise Unreadable(f"it uses %{missing[0]}, which it does not define")
        function.substitute({ahead: self._values[name] for name, ahead in self._ahead.items()})
        self._mend_phis()
        return function

    def _mend_phis(self) -> None:
        """Gives a phi one entry for each predecessor, now that every case of a switch has a block of its own."""
        for phi in (node for node in self._function.nodes() if node.op == "phi"):
            ways = dict(zip(phi.blocks, phi.args, strict=True))
            phi.blocks, phi.args = list(ways), list(ways.values())
        for case, switch in self._cases:
            for target in (target for target in case.successors if target.phis):
                target.add_predecessor(case, [phi.incoming(switch) for phi in target.phis])
        for switch, target in {(s, t) for case, s in self._cases for t in case.successors}:
            if target.phis and target not in switch.successors:
                target.remove_predecessor(switch)
        for block in [block for block in self._function.blocks if len(set(block.successors)) == 1]:
            del block.terminator.args[:], block.successors[1:]

    def _line(self, line: str) -> None:
        try:
            line = re.sub(r' *;[^"]*$', "", line)
            name, op, rest = _INSTRUCTION.fullmatch(line).groups()  # type: ignore[union-attr]
            items = types.split_list(rest)
            attached = [item for item in items if item.startswith("!")]
            kept = [item for item in items if not item.startswith(("!", "align "))]
            node = self._instruction(op, kept, _align(rest))
        except (AttributeError, IndexError, ValueError):
            raise Unreadable(f"it has the line {line[:200]}") from None
        for item in attached:
            node.unroll = int(item.split()[1]) if item.startswith("!unroll ") else node.unroll
            node.origin = (int(item[6:]),) if item.startswith("!dbg ") else node.origin
            node.flags += (INVARIANT,) * item.startswith("!invariant.load")
        if name:
            self._values[unquoted(name)] = node

    def _instruction(self, op: str, items: list[str], align: int) -> Node:
        builder = self._builder
        if op == "special":
            return builder.special(items[0])
        if op in ("br", "switch", "ret", "unreachable"):
            return self._terminator(op, items)
        if op == "fence":
            return builder.add("other", "void", name=op, text=f"fence {items[0]}")
        flags, items[0] = leading_words(items[0])
        type, rest = leading_type(items[0])
        if {"volatile", "atomic", "weak"}.intersection(flags):
            raise ValueError
        if op in INTEGER_OPS or op in FLOAT_OPS or op in ("icmp", "fcmp", "trips", "more"):
            args = [self._value(type, text) for text in (rest, *items[1:])]
            predicate = flags.pop() if op in ("icmp", "fcmp") else ""
            result = "i1" if predicate or op == "more" else type
            if type.startswith("<"):
                raise ValueError
            return builder.add(op, result, *args, flags=tuple(flags), predicate=predicate)
        if op in CASTS:
            source, _, type = items[0].rpartition(" to ")
            if op == "bitcast" and types.is_pointer(type):
                return builder.offset(self._operand(source), 0, 1, type)
            return builder.add(op, type, self._operand(source))
        match op:
            case "phi":
                ways = [types.split_list(way[1:-1]) for way in (rest, *items[1:])]
                values = [self._value(type, value) for value, _ in ways]
                return builder.add(op, type, *values, blocks=[self._block(label) for _, label in ways])
            case "select":
                return builder.select(*map(self._operand, items))
            case "load":
                return builder.load(self._operand(items[1]), type, align)
            case "store":
                return builder.store(self._operand(items[0]), self._operand(items[1]), align)
            case "alloca":
                return self._alloca(type, int(items[1].split()[1]) if items[1:] else 1, align)
            case "getelementptr":
                pointer, *indices = map(self._operand, items[1:])
                inbounds = [flag for flag in flags if flag == "inbounds"]
                return builder.element_address(pointer, type, indices, self._layout, *inbounds)
            case "offset":
                _, scale, _, type = items[2].split(" ", 3)
                args = [self._operand(item) for item in items[:2]]
                return builder.add(op, type, *args, scale=int(scale), flags=tuple(flags))
            case "extractvalue" | "insertvalue":
                args, position = [self._operand(item) for item in items[:-1]], int(items[-1])
                result = self._layout.members(type)[position][1] if op == "extractvalue" else type
                return builder.add(op, result, *args, position=position)
            case "atomicrmw" | "cmpxchg":
                orderings = tuple(_ORDERINGS.findall(items[-1])[0].split())
                args = [self._operand(_ORDERINGS.sub("", item)) for item in items]
                type, operation = (args[1].type, flags[0]) if flags else (f"{{{args[1].type}, i1}}", "cas")
                return builder.add("atomic", type, *args, operation=operation, flags=orderings)
            case "call":
                return self._call(type, ", ".join((rest, *items[1:])))
        raise ValueError

    def _terminator(self, op: str, items: list[str]) -> Node:
        builder = self._builder
        if op == "switch":
            value, (default, _, cases), own = self._operand(items[0]), items[1].partition("["), builder.block
            for number, label in re.findall(rf"(-?\d+), label (%{NAME})", cases):
                is_it, case = builder.icmp("eq", value, int(number)), self._function.new_block()
                builder.branch(is_it, case, following := self._function.new_block())
                Builder(self._function, case).jump(self._block(label))
                self._cases.append((case, own))
                builder.block = following
            self._cases += [(builder.block, own)] * (builder.block is not own)
            return builder.jump(self._block(default.split()[1]))
        args = [self._operand(item) for item in items if item != "void" and not item.startswith("label ")]
        targets = [self._block(item[6:]) for item in items if item.startswith("label ")]
        return builder.add(op, "void", *args, blocks=targets)

    def _alloca(self, type: str, count: int, align: int) -> Node:
        """Reads an `alloca`, which goes to the entry block as Numba's own do."""
        held, entry = type if count == 1 else f"[{count} x {type}]", self._function.blocks[0].nodes
        alloca = Node("alloca", "ptr" if self._is_opaque else types.pointer_to(held), held=held, align=align)
        entry.insert(len(entry) if self._builder.block.nodes is entry else 0, alloca)
        return alloca if count == 1 else self._builder.offset(alloca, 0, 1, types.retyped(alloca.type, type))

    def _call(self, type: str, text: str) -> Node:
        found = _CALL.fullmatch(text)
        if found is None or text.startswith("%"):
            raise ValueError
        builder, args = self._builder, [self._operand(item) for item in types.split_list(found[3])]
        if found[1]:
            return builder.call(type, unquoted(found[1]), *args)
        if register := _REGISTER_READ.fullmatch(found[2]):
            return builder.call(type, intrinsics.SPECIAL + register[1])
        if found[2] == _BARRIER:
            return builder.barrier()
        holes = ", ".join(f"{arg.type} \0{n}\0" for n, arg in enumerate(args))
        return builder.add("other", type, *args, name="asm", text=f"call {type} {found[2]}({holes})")

    def _block(self, label: str) -> Block:
        return self._blocks.setdefault(unquoted(label.removeprefix("%")), Block())

    def _operand(self, text: str) -> Node:
        return self._value(*typed(text))

    def _value(self, type: str, text: str) -> Node:
        name = unquoted(text[1:])
        if text[0] == "%":
            return self._values.get(name) or self._ahead.setdefault(name, Node("literal", type))
        if text[0] == "@" and name in self._variables:
            self._variables[name].type = type  # which may be opaque
            return self._variables[name]
        if types.bits(type) and re.fullmatch(r"-?\d+|true|false|zeroinitializer", text):
            return const(type, int(text) if text[-1].isdigit() else text == "true")
        op, _, rest = text.partition(" ")
        if op in ("getelementptr", "bitcast", "addrspacecast"):  # as an instruction, it shows its global
            words, _, operands = rest.partition("(")
            outer, self._builder = self._builder, Builder(self._function, self._function.blocks[0])
            node = self._instruction(op, types.split_list(words + operands[:-1]), 0)
            self._builder = outer
            return node
        return literal(type, text)
