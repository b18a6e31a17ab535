"""A compiled kernel's LLVM modules as one: the first draft of its code, and the text of any later one."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numba.cuda import types

from codediff.frontends.numba.gpu.llvm import debug_info
from codediff.frontends.numba.gpu.llvm.draft import ArrayParameters, Draft
from codediff.frontends.numba.gpu.llvm.inlining import Callee, inlined
from codediff.ir.intervals import whole_range
from codediff.ir.llvm.analyses.contraction_matching import BuiltSum
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.core import printing
from codediff.ir.llvm.core.graph import FLOAT_OPS, Function, Node, Place
from codediff.ir.llvm.core.printing import INVARIANT
from codediff.ir.llvm.core.syntax import Unreadable
from codediff.ir.llvm.core.types import Layout
from codediff.ir.llvm.transforms.canonicalisation import canonicalise

_GLOBAL = re.compile(r'@"([^"]*)"')
_NUMBERED = FLOAT_OPS | {"fptrunc", "call"}
_KEPT_METADATA = ("nvvmir.version", "nvvm.annotations")


class JoinedModule:
    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self.modules: list[Any] = list({id(module): module for module in kernel.library.modules}.values())
        self._globals: dict[str, str] = {}  # variables, and the functions that are only declared
        self._defined: dict[str, Callee] = {}
        for number, module in enumerate(self.modules):
            own = {v.name for v in module.global_values if v.linkage in ("internal", "private")}
            respell = functools.partial(
                _respelt, {name: f"{name}.{number}" for name in own & self._globals.keys()}
            )
            for value in module.global_values:
                if getattr(value, "blocks", None):
                    self._defined.setdefault(value.name, Callee(value, respell))
                else:
                    self._globals.setdefault(
                        respell(value.get_reference())[2:-1], respell(str(value).strip())
                    )
        self._entry = self._defined[kernel.entry_name]
        every = (i for f, _ in self._defined.values() for block in f.blocks for i in block.instructions)
        self.origins = {id(i): n for n, i in enumerate((i for i in every if i.opname in _NUMBERED), 2)}

    def first_draft(self, built_sums: Callable[[], Sequence[BuiltSum]]) -> Draft:
        structs = (each for module in self.modules for each in module.get_identified_types().values())
        layout = Layout({str(each): each.structure_repr() for each in structs if not each.is_opaque})
        function = inlined(self._entry, self._defined, self.origins, layout)
        arrays, integers, count = list[ArrayParameters](), list[int](), 0
        code = self._kernel.py_func.__code__
        for name, type in _leaves(code.co_varnames, self._kernel.argtypes):
            if isinstance(type, types.Array):
                count += 5 + 2 * type.ndim
                pointer = count - 1 - 2 * type.ndim
                size = layout.size(function.params[pointer].type[:-1])
                arrays.append(ArrayParameters(name, pointer, size, type.ndim, type.layout == "A"))
                continue
            if isinstance(type, types.Record):
                arrays.append(ArrayParameters(name, count, type.size))
            elif isinstance(type, types.Integer):
                integers.append(count)
            count += 2 if isinstance(type, types.Complex) else 1
        if count != len(function.params):
            raise Unreadable("an argument has a type of the user's own")
        function.limits = {at: (0, whole_range(64)[1]) for array in arrays for at in array.sizes}
        canonicalise(function)
        return Draft(function, tuple(arrays), tuple(integers), built_sums)

    def text(self, function: Function, place_of: Callable[[Node], Place | None] | None = None) -> str:
        """With line information, if `place_of` is given."""
        module, kernel = self.modules[0], self._entry.function
        metadata = debug_info.Metadata(len(module.metadata))
        definition = getattr(kernel, debug_info.LOCATION, ("", 1))
        scope = metadata.subprogram(kernel.name, *definition) if place_of else ""

        unrolled = {
            latch.terminator: metadata.unrolling(factor, number)
            for number, loop in enumerate(ControlFlow(function).loops)
            if (factor := loop.header.terminator.unroll)
            for latch in loop.latches
        }

        def attachments(node: Node) -> str:
            line = f", !dbg {metadata.location(scope, *place_of(node) or definition)}" if place_of else ""
            if INVARIANT in node.flags:
                return f"{line}, !invariant.load {metadata.node('!{}')}"
            return f"{line}, !llvm.loop {unrolled[node]}" if node in unrolled else line

        body = printing.body(function, attachments)
        header = f"define void {kernel.get_reference()}({printing.parameters(function)})"
        named = {name: module.namedmetadata[name].operands for name in _KEPT_METADATA}
        text = "\n".join(
            (
                f'target triple = "{module.triple}"',
                f'target datalayout = "{module.data_layout}"',
                *dict.fromkeys(
                    t.get_declaration() for m in self.modules for t in m.get_identified_types().values()
                ),
                *self._needed(body, printing.declarations(function)),
                f"{header}{scope and f' !dbg {scope}'}\n{{\n{body}\n}}",
                *(
                    f"!{name} = !{{{', '.join(n.get_reference() for n in nodes)}}}"
                    for name, nodes in named.items()
                ),
                *(str(node).strip() for nodes in named.values() for node in nodes),
                metadata.text(),
            )
        )
        # The annotations name the kernel with its type, to which an edit may have added parameters.
        pointer = f"void ({', '.join(param.type for param in function.params)})*"
        return text.replace(f"{kernel.type} {kernel.get_reference()}", f"{pointer} {kernel.get_reference()}")

    def _needed(self, body: str, declarations: dict[str, str]) -> list[str]:
        """In Numba's order, which is that of shared memory."""
        known = self._globals | {
            name: text for name, text in declarations.items() if name not in self._globals
        }
        needed, waiting = set(), ["llvm.used", *_GLOBAL.findall(body)]
        while waiting:
            if (name := waiting.pop()) in known and name not in needed and name not in self._defined:
                needed.add(name)
                waiting += _GLOBAL.findall(known[name])
        return [text for name, text in known.items() if name in needed]


def _respelt(names: dict[str, str], text: str) -> str:
    return _GLOBAL.sub(lambda match: f'@"{names.get(match[1], match[1])}"', text) if names else text


def _leaves(names: Sequence[str], argtypes: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    for name, type in zip(names, argtypes, strict=False):
        if isinstance(type, types.BaseTuple):
            yield from _leaves([f"{name}[{n}]" for n in range(len(type))], list(type))
        elif not isinstance(type, types.Omitted):
            yield name, type
