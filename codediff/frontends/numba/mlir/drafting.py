"""Reads the LLVM IR that numba-cuda-mlir gives NVVM as a draft, so that the edits before NVVM reach its kernels."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numba_cuda_mlir.numba_cuda.cudadrv import nvvm

from codediff.frontends.numba.mlir.compiling import MlirCompile
from codediff.frontends.numba.mlir.range_loops import recognise_ranges
from codediff.frontends.numba.nvvm import debug_info, probing
from codediff.frontends.numba.nvvm.draft import ArrayParameters, Draft
from codediff.frontends.numba.nvvm.linking import Target
from codediff.frontends.numba.nvvm.original import Original
from codediff.ir.intervals import whole_range
from codediff.ir.llvm.analyses.memory import ERROR_CODE
from codediff.ir.llvm.core import parsing, printing
from codediff.ir.llvm.core.graph import FLOAT_OPS, Function, Place, const
from codediff.ir.llvm.core.syntax import Unreadable
from codediff.ir.llvm.transforms.canonicalisation import canonicalise
from codediff.ir.llvm.transforms.range_simplification import decide_comparisons
from codediff.ir.llvm.transforms.simplification import simplify
from codediff.ir.ptx.digest import code_digest
from codediff.model.errors import Error
from codediff.toolchain.device import capability

_INSTRUCTION = re.compile(r"^  \S.*(?<!\[)$", re.M)  # the last line of one
_ATTACHMENT = re.compile(r",? !dbg (!\d+)")
_DEBUG_METADATA = re.compile(r"^(?:!\d+ = (?:distinct )?!DI|!llvm\.dbg\.cu|!llvm\.module\.flags).*\n", re.M)
_HEADER = re.compile(r"^define [^@\n]*@[^(\n]*\((.*)\)([^(){\n]*) {$", re.M)
_FIRST_NUMBER = probing.UNNUMBERED + 1
_FIRST_METADATA = 1_000_000  # past any that the module has


class _Memref(ArrayParameters):
    """An array is passed as two pointers, an offset, its shape, and its strides in items."""

    @property
    def zero(self) -> int:
        return self.pointer + 1

    @property
    def shape(self) -> range:
        return range(self.pointer + 2, self.pointer + 2 + (self.dimensions or 0))

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.shape)

    @property
    def stride_unit(self) -> int:
        return self.item_bytes


def first_draft(compiled: MlirCompile, with_lines: Callable[[], str]) -> Draft:
    """`with_lines` gives the same LLVM IR with line information."""
    options = compiled.kernel.targetoptions
    if options.get("debug") or options.get("device") or not options.get("opt", True):
        raise Unreadable("it is a debug build or a device function")
    if compiled.module.links or not compiled.metadata["ptx"]:
        raise Unreadable("it links other code")
    original = _Text(compiled)
    function = original.read(with_lines)
    arrays, integers, count = list[ArrayParameters](), list[int](), 0
    for name, type in _leaves(compiled.kernel.py_func.__code__.co_varnames, compiled.argtypes):
        if is_array := hasattr(type, "layout") and hasattr(type.dtype, "bitwidth"):
            arrays.append(_Memref(name, count + 1, type.dtype.bitwidth // 8, type.ndim, is_strided=True))
        elif hasattr(type, "signed"):
            integers.append(count)
        count += 3 + 2 * type.ndim if is_array else 1
    if count != len(function.params):
        raise Unreadable("an argument is no number, array of numbers or tuple of those")
    function.limits = {at: (0, whole_range(64)[1]) for array in arrays for at in array.sizes}
    offsets = {function.params[array.zero] for array in arrays}  # a tuned kernel's launcher always gives 0
    function.substitute(dict.fromkeys(offsets, const("i64", 0)))
    canonicalise(function)
    recognise_ranges(function)
    simplify(function)
    if any(arg.name == ERROR_CODE for node in function.nodes() for arg in node.args):
        decide_comparisons(function)  # so that a step that is never 0 is not tested, which takes an atomic
    return Draft(function, tuple(arrays), tuple(integers), original)


class _Text(Original):
    """The compiler's module as text, in which the kernel is the only function."""

    def __init__(self, compiled: MlirCompile) -> None:
        module, code = compiled.module, compiled.kernel.py_func.__code__
        cc = (*capability(module.arch), module.arch.lstrip("sm_0123456789"))
        target = Target(module.entry, _compile_ir, cc, False, compiled.nvvm_options, module.flags, ())
        super().__init__(target, (code.co_filename, code.co_firstlineno), _FIRST_METADATA)
        self._ptx, self._text = module.text, _completed(_without_lines(compiled.text("llvm")))

    def ptx(self) -> str:
        return self._ptx

    def read(self, with_lines: Callable[[], str]) -> Function:
        entry = self.target.entry
        if code_digest(self.target.ptx(self.target.compile([self._text])), entry) != code_digest(
            self._ptx, entry
        ):
            raise Unreadable("its LLVM IR does not give its own PTX")
        module = parsing.parse(self._attached(lambda number: f"!{number}"))
        if len(module.functions) > 1:
            raise Unreadable("it calls a function that is not inlined")
        self._rest, function = module.rest, module.functions[entry]
        places, place = self._places(with_lines), self._definition
        for node in function.nodes():
            if node.op in FLOAT_OPS and (node.flags or node.type not in ("float", "double")):
                raise Unreadable("it has arithmetic whose rounding cannot be pinned")
            node.place = place = (node.origin and places.get(node.origin[0])) or place
        return function

    def numbered_modules(self) -> list[str]:
        metadata = debug_info.Metadata(_FIRST_METADATA)
        scope = metadata.subprogram(self.target.entry, *probing.numbered())
        text = self._attached(lambda number: metadata.location(scope, *probing.numbered(number)))
        return [_HEADER.sub(lambda header: f"{header[0][:-2]} !dbg {scope} {{", text) + metadata.text()]

    def module_around(self, function: Function, body: str, attachment: str) -> str:
        header = _HEADER.search(self._text)
        assert header is not None
        start, parameters = self._text[header.start() : header.start(1)], printing.parameters(function)
        # The annotations name the kernel with its type, to which an edit may have added parameters.
        named = f"({', '.join(param.type for param in function.params)})* @{self.target.entry}"
        rest = re.sub(rf"(?<=void )\([^@]*\)\* @{re.escape(self.target.entry)}", lambda _: named, self._rest)
        missing = (
            text
            for name, text in printing.declarations(function).items()
            if not re.search(rf'@"?{re.escape(name)}"?[( ]', rest)
        )
        return "\n".join((rest, *missing, f"{start}{parameters}){header[2]}{attachment}\n{{\n{body}\n}}"))

    def _attached(self, location: Callable[[int], str]) -> str:
        """The text with a `!dbg` on each instruction, for its number."""
        numbers = iter(range(_FIRST_NUMBER, _FIRST_METADATA))
        return _INSTRUCTION.sub(lambda line: f"{line[0]}, !dbg {location(next(numbers))}", self._text)

    def _places(self, with_lines: Callable[[], str]) -> dict[int, Place | None]:
        """Each instruction's source line, by its number; none if line information changes the code."""
        try:
            text = with_lines()
        except Error:
            return {}
        nodes, lines = dict(re.findall(r"^(!\d+) = (.*)$", text, re.M)), _INSTRUCTION.findall(text)
        if len(lines) != len(_INSTRUCTION.findall(self._text)):
            return {}
        attached = (_ATTACHMENT.search(line) for line in lines)
        return {
            number: found and _place(nodes, found[1]) for number, found in enumerate(attached, _FIRST_NUMBER)
        }


def _place(nodes: dict[str, str], location: str) -> Place | None:
    line = re.search(r"line: (\d+).*scope: (!\d+)", nodes[location])
    file = line and re.search(r"file: (!\d+)", nodes[line[2]])
    name = file and re.search(r'filename: "(.*?)", directory: "(.*?)"', nodes[file[1]])
    if not (line and name) or "numba_cuda_mlir" in name[0]:
        return None
    return name[1] if name[2] in ("", ".") else f"{name[2]}/{name[1]}", int(line[1])


def _without_lines(text: str) -> str:
    return _DEBUG_METADATA.sub("", _ATTACHMENT.sub("", text))


def _completed(text: str) -> str:
    """With what NVVM's verifier asks of a module's text, and the compiler leaves to its own way in."""
    if "i128:" not in text:
        text = text.replace("-i64:64:64-", "-i64:64:64-i128:128:128-", 1)
    if "!nvvmir.version" not in text:
        version = ", ".join(f"i32 {number}" for number in nvvm.NVVM().get_ir_version())
        text += f"\n!nvvmir.version = !{{!{_FIRST_METADATA - 1}}}\n!{_FIRST_METADATA - 1} = !{{{version}}}\n"
    return text


def _compile_ir(modules: Sequence[str], **options: Any) -> bytes:
    fast = (
        {"ftz": True, "fma": True, "prec_div": False, "prec_sqrt": False}
        if options.pop("fastmath", 0)
        else {}
    )
    unit = nvvm.CompilationUnit(options | fast)
    for module in modules:
        unit.add_module(module.encode())
    unit.lazy_add_module(nvvm.LibDevice().get())
    return bytes(unit.compile())


def _leaves(names: Sequence[str], argtypes: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    for name, type in zip(names, argtypes, strict=False):
        if hasattr(type, "types"):
            yield from _leaves([f"{name}[{n}]" for n in range(len(type.types))], type.types)
        else:
            yield name, type
