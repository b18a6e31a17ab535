"""A compiled kernel's LLVM modules as one: the first draft of its code, and the text of any later one."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from numba.cuda import types

from codediff.frontends.numba.gpu.compiled import NumbaCompile
from codediff.frontends.numba.gpu.llvm import half_arithmetic
from codediff.frontends.numba.gpu.llvm.inlining import Callee, inlined
from codediff.frontends.numba.nvvm import debug_info, probing
from codediff.frontends.numba.nvvm.draft import ArrayParameters, Draft, readable
from codediff.frontends.numba.nvvm.original import Original
from codediff.ir.intervals import whole_range
from codediff.ir.llvm.core import printing
from codediff.ir.llvm.core.graph import FLOAT_OPS, Function
from codediff.ir.llvm.core.syntax import Unreadable
from codediff.ir.llvm.core.types import Layout
from codediff.ir.llvm.transforms.canonicalisation import canonicalise

_GLOBAL = re.compile(r'@"([^"]*)"')
_NUMBERED = FLOAT_OPS | {"call"}
_KEPT_METADATA = ("nvvmir.version", "nvvm.annotations")


def first_draft(compiled: NumbaCompile) -> Draft | None:
    """The kernel's IR before any edit; None for a debug build, whose user wants the code as it was written."""
    if not compiled.is_kernel or compiled.has_own_lines or not compiled.target.nvvm_options.get("opt"):
        return None
    return compiled.once("draft", lambda: readable(compiled.entry, lambda: _Joined(compiled).first_draft()))


class _Joined(Original):
    def __init__(self, compiled: NumbaCompile) -> None:
        self._compiled, self._kernel = compiled, (kernel := compiled.kernel)
        self._modules: list[Any] = list({id(module): module for module in kernel.library.modules}.values())
        self._globals: dict[str, str] = {}  # variables, and the functions that are only declared
        self._defined: dict[str, Callee] = {}
        for number, module in enumerate(self._modules):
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
        self._numbers = {id(i): n for n, i in enumerate((i for i in every if i.opname in _NUMBERED), 2)}
        definition = getattr(self._entry.function, debug_info.LOCATION, ("", 1))
        super().__init__(compiled.target, definition, len(self._modules[0].metadata))

    def first_draft(self) -> Draft:
        structs = (each for module in self._modules for each in module.get_identified_types().values())
        layout = Layout({str(each): each.structure_repr() for each in structs if not each.is_opaque})
        function = inlined(self._entry, self._defined, self._numbers, layout)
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
        if self.target.lto:  # else each stays a call, and nothing is fused
            half_arithmetic.lift(function, ("f16", "bf16") if self.target.cc >= (9, 0) else ("f16",))
        canonicalise(function)
        return Draft(function, tuple(arrays), tuple(integers), self)

    def ptx(self) -> str:
        return self._compiled.module(False).text

    def numbered_modules(self) -> list[str]:
        return [
            debug_info.with_lines(module, lambda value: probing.numbered(self._numbers.get(id(value))))
            for module in self._modules
        ]

    def module_around(self, function: Function, body: str, attachment: str) -> str:
        module, kernel = self._modules[0], self._entry.function
        header = f"define void {kernel.get_reference()}({printing.parameters(function)})"
        named = {name: module.namedmetadata[name].operands for name in _KEPT_METADATA}
        text = "\n".join(
            (
                f'target triple = "{module.triple}"',
                f'target datalayout = "{module.data_layout}"',
                *dict.fromkeys(
                    t.get_declaration() for m in self._modules for t in m.get_identified_types().values()
                ),
                *self._needed(body, printing.declarations(function)),
                f"{header}{attachment}\n{{\n{body}\n}}",
                *(
                    f"!{name} = !{{{', '.join(n.get_reference() for n in nodes)}}}"
                    for name, nodes in named.items()
                ),
                *(str(node).strip() for nodes in named.values() for node in nodes),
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
