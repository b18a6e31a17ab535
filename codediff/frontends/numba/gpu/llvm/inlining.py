"""Reads Numba's LLVM IR as one function of scalars: device functions are inlined and structs taken to pieces."""

import copy
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from llvmlite import ir

from codediff.frontends.numba.gpu.llvm.scalars import ScalarBuilder, Value, add_incoming, part_at, with_part
from codediff.frontends.numba.nvvm.debug_info import ASKED_FLOAT64, LOCATION
from codediff.ir.llvm.core import types
from codediff.ir.llvm.core.graph import (
    CASTS,
    FLOAT_OPS,
    INTEGER_OPS,
    Block,
    Function,
    Node,
    Origin,
    const,
    literal,
)
from codediff.ir.llvm.core.patterns import match
from codediff.ir.llvm.core.syntax import Unreadable

_MOST_INSTRUCTIONS = 400_000
_POINTER_ADD = ("add", ("ptrtoint", "pointer"), "bytes")  # as Numba moves a pointer
_LARGE_CONSTANT = 256  # bytes; it is stored whole


class Callee(NamedTuple):
    function: Any
    respell: Callable[[str], str]  # gives its module's private globals their names in the joined module


def inlined(
    kernel: Callee, defined: Mapping[str, Callee], origins: Mapping[int, int], layout: types.Layout
) -> Function:
    """`origins` numbers llvmlite's instructions, by their `id`."""
    function = Function([], [])
    params = [function.new_param(str(arg.type), arg.name) for arg in kernel.function.args]
    if any(types.is_aggregate(param.type) for param in params):
        raise Unreadable("it takes a struct by value")
    writer = _Inliner(function, layout, defined, origins)
    _Frame(writer, kernel, params, ()).read()
    writer.add("ret", "void")
    function.blocks[0].nodes[:0] = writer.allocas
    return function


class _Inliner(ScalarBuilder):
    def __init__(
        self,
        function: Function,
        layout: types.Layout,
        defined: Mapping[str, Callee],
        origins: Mapping[int, int],
    ) -> None:
        super().__init__(function, layout)
        self.defined, self.origins = defined, origins
        self.allocas: list[Node] = []
        self.globals: dict[str, Node] = {}
        self.count = 0  # of the instructions read


class _Frame:
    """One call of one function."""

    def __init__(self, writer: _Inliner, callee: Callee, args: list[Value], callers: tuple[Any, ...]) -> None:
        self._writer, self._function, self._respell = writer, callee.function, callee.respell
        self._callers = callers  # the calls that lead here
        self._values = {id(param): arg for param, arg in zip(callee.function.args, args, strict=True)}
        self._blocks: dict[int, Block] = {}
        self._waiting: list[Any] = []
        self._edges: dict[tuple[int, int], list[Block]] = {}
        self._returns: list[tuple[Value, Block]] = []

    def read(self) -> Value:
        """A block is read after one that leads to it, and so after all that dominate it."""
        writer, after, phis = self._writer, self._writer.function.new_block(), []
        called_at = writer.place
        writer.jump(self._block(self._function.blocks[0]))
        for block in self._waiting:
            writer.block = self._blocks[id(block)]
            writer.count += len(block.instructions)
            if writer.count > _MOST_INSTRUCTIONS:
                raise Unreadable(
                    f"it has over {_MOST_INSTRUCTIONS} LLVM instructions, with all that it calls"
                )
            writer.place = called_at or getattr(self._function, LOCATION, None)
            for instruction in block.instructions:
                writer.place = getattr(instruction, LOCATION, None) or writer.place
                if instruction.opname == "phi":
                    phis.append((instruction, block))
                if isinstance(instruction, ir.Terminator):
                    self._end(instruction, block, after)
                else:
                    self._values[id(instruction)] = self._as_asked(
                        instruction, self._instruction(instruction)
                    )
        for phi, block in phis:
            for source, value in {id(source): value for value, source in phi.incomings}.items():
                for way in self._edges.get((source, id(block)), ()):
                    add_incoming(self._values[id(phi)], self._value(value), way)
        writer.block, writer.place = after, called_at
        if not self._returns or self._returns[0][0] is None:
            return self._constant(ir.Constant(self._function.ftype.return_type, ir.Undefined))
        result = writer.phi(str(self._function.ftype.return_type))
        for value, way in self._returns:
            add_incoming(result, value, way)
        return result

    def _block(self, block: Any) -> Block:
        if id(block) not in self._blocks:
            self._blocks[id(block)] = self._writer.function.new_block()
            self._waiting.append(block)
        return self._blocks[id(block)]

    def _edge(self, source: Any, target: Any) -> Block:
        """A block of its own, so that no branch has the same target twice."""
        edge = self._writer.function.new_block()
        edge.nodes.append(Node("br", "void", blocks=[self._block(target)], place=self._writer.place))
        self._edges.setdefault((id(source), id(target)), []).append(edge)
        return edge

    def _end(self, instruction: Any, block: Any, after: Block) -> None:
        writer, operands = self._writer, instruction.operands
        if isinstance(instruction, ir.Ret):
            self._returns.append((self._value(operands[0]) if operands else None, writer.block))
            writer.jump(after)
        elif instruction.opname == "switch":
            for case, target in instruction.cases:
                is_it = writer.icmp("eq", self._value(operands[0]), self._value(case))
                writer.branch(is_it, self._edge(block, target), rest := writer.function.new_block())
                writer.block = rest
            writer.jump(self._edge(block, instruction.default))
        elif instruction.opname == "br":
            test = map(self._value, operands[:-2])
            targets = [self._edge(block, target) for target in operands[-2:]]
            writer.add("br", "void", *test, blocks=targets)
        elif instruction.opname == "unreachable":
            writer.add("unreachable", "void")
        else:
            raise Unreadable(f"it has the instruction {instruction.opname}")

    def _value(self, value: Any) -> Value:
        return self._values[id(value)] if id(value) in self._values else self._constant(value)

    def _constant(self, value: Any) -> Value:
        content = getattr(value, "constant", "")
        if types.is_aggregate(str(value.type)):
            if content is None or content is ir.Undefined:
                content = [content] * len(value.type.elements)
            elif isinstance(content, str):
                raise Unreadable("it has a struct that is a constant expression")
            parts = zip(value.type.elements, content, strict=True)
            return tuple(self._value(p if isinstance(p, ir.Value) else ir.Constant(t, p)) for t, p in parts)
        if isinstance(value.type, ir.IntType) and (content is None or isinstance(content, int)):
            return const(str(value.type), int(content or 0))
        if isinstance(value, ir.Function) and value.name in self._writer.defined:
            raise Unreadable("it takes the address of a function")
        if isinstance(value, ir.Instruction):
            raise Unreadable("it uses a value before its definition")
        spelling = "undef" if isinstance(value.type, ir.VoidType) else value.get_reference().strip()
        if isinstance(value, ir.GlobalVariable):
            name, held = self._respell(spelling)[2:-1], str(value.value_type)
            variable = Node("global", str(value.type), name=name, held=held, align=value.align or 0)
            return self._writer.globals.setdefault(name, variable)
        return literal(str(value.type), self._respell(spelling))

    def _instruction(self, instruction: Any) -> Value:
        writer, op, operands = self._writer, instruction.opname, instruction.operands
        type, flags = str(instruction.type), tuple(instruction.flags)
        if op == "call":
            return self._call(instruction)
        if op == "phi":
            return writer.phi(type)
        if (
            op == "store"
            and writer.layout.size(str(operands[0].type)) > _LARGE_CONSTANT
            and isinstance(operands[0], ir.Constant)
        ):
            whole = literal(str(operands[0].type), self._respell(operands[0].get_reference()))
            return writer.add("store", "void", whole, self._value(operands[1]))
        args = [self._value(operand) for operand in operands]
        align = getattr(instruction, "align", None) or 0
        match op:
            case "alloca" if not args or args[0].op == "const":
                held = f"[{args[0].value} x {type[:-1]}]" if args else type[:-1]
                writer.allocas.append(Node("alloca", f"{held}*", align=align, held=held))
                return writer.offset(writer.allocas[-1], 0, 1, type) if args else writer.allocas[-1]
            case "load":
                return writer.load_all(args[0], type, align)
            case "store":
                value = self._as_asked(instruction, args[0])
                return writer.store_all(value, args[1], str(operands[0].type), align)
            case "getelementptr":
                return writer.element_address(args[0], str(operands[0].type.pointee), args[1:], writer.layout)
            case "extractvalue":
                return part_at(args[0], instruction.indices)
            case "insertvalue":
                return with_part(args[0], instruction.indices, args[1])
            case "select":
                return writer.select_all(*args)
            case "icmp" | "fcmp":
                return writer.add(op, type, *args, predicate=instruction.op, flags=flags)
            case "atomicrmw":
                return writer.add(
                    "atomic", type, *args, operation=instruction.operation, flags=(instruction.ordering,)
                )
            case "cmpxchg":
                orderings = instruction.ordering, instruction.failordering
                return writer.unpacked(writer.add("atomic", type, *args, operation="cas", flags=orderings))
            case "bitcast" if args[0].is_pointer:
                return writer.offset(args[0], 0, 1, type)
            case "inttoptr" if found := match(args[0], _POINTER_ADD):
                if "addrspace" not in type + found["pointer"].type:
                    return writer.offset(found["pointer"], found["bytes"], 1, type)
        if op in CASTS or op in FLOAT_OPS or (op in INTEGER_OPS and types.bits(type)):
            return writer.add(op, type, *args, flags=flags, origin=self._origin(instruction))
        return self._other(instruction, op, 0)

    def _origin(self, instruction: Any) -> Origin:
        numbers = self._writer.origins
        return (
            tuple(numbers[id(i)] for i in (*self._callers, instruction)) if id(instruction) in numbers else ()
        )

    def _as_asked(self, instruction: Any, value: Value) -> Value:
        """A cast to its own type marks a float64 that the user asked for, which `float32` then leaves."""
        is_asked = getattr(instruction, ASKED_FLOAT64, False) and instruction.opname != "phi"
        if is_asked and isinstance(value, Node) and value.type == "double":
            return self._writer.add("bitcast", "double", value)
        return value

    def _call(self, call: Any) -> Value:
        writer, callee = self._writer, call.callee
        if isinstance(callee, ir.InlineAsm):
            return self._other(call, "asm", 1)
        if not isinstance(callee, ir.Function):
            return self._other(call, "call", 0)
        if callee.name.startswith("llvm.dbg."):
            return None
        if any(call is outer for outer in self._callers):
            raise Unreadable("it is recursive")
        args = [self._value(arg) for arg in call.args]
        if callee.name in writer.defined:
            return _Frame(writer, writer.defined[callee.name], args, (*self._callers, call)).read()
        if callee.ftype.var_arg or call.cconv or call.arg_attributes:
            return self._other(call, "call", 0)
        whole = [writer.packed(arg, str(given.type)) for arg, given in zip(args, call.args, strict=True)]
        node = writer.call(str(call.type), callee.name, *whole)
        node.origin = self._origin(call) if node.op == "call" else ()
        return writer.unpacked(node)

    def _other(self, instruction: Any, name: str, first: int) -> Value:
        """It keeps llvmlite's text. The operands before `first` are part of that."""
        operands, blank, pieces = instruction.operands[first:], copy.copy(instruction), list[str]()
        holes = [
            SimpleNamespace(**{**vars(operand), "get_reference": f"\0{n}\0".__str__})
            for n, operand in enumerate(operands)
        ]
        if name == "call":
            holes[0].function_type = operands[0].function_type
        blank.operands, blank.metadata = [*instruction.operands[:first], *holes], {}
        blank.descr(pieces)
        args = [self._writer.packed(self._value(operand), str(operand.type)) for operand in operands]
        node = self._writer.add(
            "other", str(instruction.type), *args, name=name, text="".join(pieces).strip()
        )
        return self._writer.unpacked(node)
