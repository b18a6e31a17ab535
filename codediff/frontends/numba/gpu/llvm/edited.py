"""Compiles an edited draft as its kernel was compiled. It needs neither Numba's compiler nor its lock."""

import logging
from dataclasses import replace
from typing import Any

from codediff.frontends.numba.gpu.compiled import NumbaCompile
from codediff.frontends.numba.gpu.linking import Linked
from codediff.frontends.numba.gpu.llvm import debug_info, fusion
from codediff.frontends.numba.gpu.llvm.draft import Draft
from codediff.frontends.numba.gpu.llvm.joined import JoinedModule
from codediff.ir.llvm.analyses.contraction_matching import BuiltSum
from codediff.ir.llvm.analyses.memory import origins
from codediff.ir.llvm.core.graph import Function, Node, Place
from codediff.ir.llvm.core.printing import INVARIANT
from codediff.ir.llvm.core.syntax import Unreadable
from codediff.ir.llvm.transforms.fma_contraction import check_contractions, pin_exposed
from codediff.ir.llvm.transforms.opaque_constants import hide_conversions
from codediff.ir.llvm.transforms.range_simplification import mark_arithmetic
from codediff.ir.ptx.module import parse
from codediff.ir.ptx.pointers import pointers_of
from codediff.ir.ptx.ptxas_faults import refuse_miscompiled
from codediff.model.binary import Build, PtxModule
from codediff.model.errors import Refused
from codediff.support import collector

_log = logging.getLogger("codediff")


def first_draft(original: NumbaCompile) -> Draft | None:
    def read() -> Draft | None:
        if not original.is_kernel or original.has_own_lines or not original.target.nvvm_options.get("opt"):
            return None  # whoever debugs wants the code as it was written
        try:
            with collector.paused():
                return _joined(original).first_draft(lambda: _built_sums(original))
        except Unreadable as reason:
            _log.info("%s gets no edits before NVVM: %s", original.kernel.py_func.__name__, reason)
            return None

    return original.once("draft", read)


def edited(original: NumbaCompile, draft: Draft) -> Linked:
    """Drafts that come to the same text share one compile."""

    def finish() -> Linked:
        function = draft.function.copy()
        mark_arithmetic(function)
        if draft.is_exact:
            hide_conversions(function)
        if unpinned := pin_exposed(function):
            for number, node in enumerate(
                function.nodes(), fusion.UNNUMBERED + 1
            ):  # for `check_contractions`
                node.origin = (number,) if node.type in ("float", "double") else ()
        made = _Edited(original, function, draft.fastmath, unpinned)
        return original.once((made.llvm(False), draft.fastmath, bool(unpinned)), lambda: made)

    return draft.once("linked", finish)


class _Edited(Linked):
    def __init__(
        self, original: NumbaCompile, function: Function, fastmath: bool, unpinned: list[Node]
    ) -> None:
        options = {**original.target.nvvm_options, **({"fastmath": True} if fastmath else {})}
        super().__init__(replace(original.target, nvvm_options=options))
        self._original, self._function, self._unpinned = original, function, unpinned

    def modules(self, lines: bool) -> list[str]:
        place_of = (lambda node: node.place) if lines else None
        return [self.once(("llvm", lines), lambda: _joined(self._original).text(self._function, place_of))]

    def module(self, lines: bool) -> PtxModule:
        self.once("checked", self._check)
        return super().module(lines)

    def build(self, lines: bool) -> Build:
        self.once("checked", self._check)
        return super().build(lines)

    def _check(self) -> None:
        if self._unpinned:
            text = _joined(self._original).text(self._function, lambda node: _marked(*node.origin))
            check_contractions(self._function, self._unpinned, _read(self._original, [text]))
        refuse_miscompiled(super().module(False).text, self.entry)
        if self._loads_stale():
            raise Refused(
                "NVVM loads an array that may change as if it were constant.", "Leave no_alias out."
            )

    def _loads_stale(self) -> bool:
        """NVVM 13 has been seen to, where a load chooses between two arrays."""
        function = self._function
        loads = (node for node in function.nodes() if INVARIANT in node.flags)
        constant = {origin.position for load in loads for origin in origins(load.args[0])}
        separate = {at for at, marks in function.attributes.items() if "noalias" in marks}
        if not constant and not separate:
            return False
        module = parse(super().module(False).text)
        arrays = frozenset(param.position for param in function.params if param.is_pointer)
        pointers = pointers_of(module, self.entry, arrays)
        changing = arrays - constant - (separate - pointers.stored)
        instructions = module.function(self.entry).instructions
        return any(pointers.origin(each).bases & changing for each in instructions if "nc" in each.modifiers)


def _joined(original: NumbaCompile) -> JoinedModule:
    return original.once("joined", lambda: JoinedModule(original.kernel))


def _built_sums(original: NumbaCompile) -> list[BuiltSum]:
    def compile_marked() -> list[BuiltSum]:
        joined = _joined(original)

        def place_of(value: Any) -> Place:
            return _marked(joined.origins.get(id(value)))

        modules = [debug_info.with_lines(module, place_of) for module in joined.modules]
        return _read(original, modules)

    return original.once("built_sums", compile_marked)


def _read(original: NumbaCompile, modules: list[str]) -> list[BuiltSum]:
    draft, target = first_draft(original), original.target
    arrays = frozenset(array.pointer for array in draft.arrays) if draft else frozenset()
    return fusion.read(target.ptx(target.compile(modules)), target.entry, arrays, target.cubin_with_lines)


def _marked(number: int | None = None) -> Place:
    return "instructions", number or fusion.UNNUMBERED
