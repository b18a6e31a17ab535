"""Runs the threads that the user asked for in blocks of another shape.

Each thread finds its global index in the new launch, ends if that lies past the asked launch, and works out from it
what `threadIdx`, `blockIdx` and `gridDim` would have been. So the kernel sees the launch that it was asked for.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from codediff.analysis.occupancy import registers_for
from codediff.edits.base import Edited, PtxEdit, Refused, Subject
from codediff.edits.launch.likely_shapes import likely_shapes
from codediff.edits.launch.work_sharing import has_rival
from codediff.edits.ptx_rewriting import (
    Change,
    changed,
    entry_of,
    if_useful,
    real_block,
    required_block,
    rewritten,
    with_directive,
)
from codediff.ir.ptx.launch_shape import (
    AXES,
    Coordinate,
    coordinates,
    obstacle,
    specials,
    uses_only_global_indices,
)
from codediff.ir.ptx.module import Function, parse
from codediff.model.binary import PtxModule
from codediff.model.errors import Error
from codediff.model.geometry import Dim3, Reshape, dims_text, is_legal_block
from codediff.model.guards import BlockIs
from codediff.model.launch import dim3
from codediff.model.recipe import Recipe
from codediff.support.arrays import launch_facts

Shape = tuple[Dim3, Dim3, Dim3]  # the asked block, the new block, and the asked axes along its x, y and z
_PREFIX = "codediff_asked_"  # of all the names that it adds
_IN_ORDER = (0, 1, 2)
_MOST_PARAMETER_BYTES = 4096 - 16  # what every driver takes, less the three that it adds
_FORMS = 'Give a block such as (2, 64), or {"block": (32, 8), "axes": "yx"} to put y along threadIdx.x.'


class BlockShape(PtxEdit):
    name = "block_shape"
    objectives = ("time",)

    def offers(self, subject: Subject) -> Sequence[Shape]:
        launch, module = subject.launch, subject.module
        if launch is None or not is_legal_block(launch.block) or obstacle(parse(module.text), module.entry):
            return ()
        kernel = entry_of(module)
        if required_block(kernel) or not uses_only_global_indices(kernel):  # Triton lays out its own threads
            return ()
        if subject.call and subject.call.cooperative:  # all its blocks must fit on the GPU at once
            return ()
        arguments = dict(enumerate(launch_facts(subject.call).values)) if subject.call else {}
        registers = max(subject.resources.registers or 0, *(kernel.directive("maxnreg") or (0,)))
        shapes = (
            (launch.block, shape.block, shape.axes)
            for shape in likely_shapes(kernel, launch, arguments)
            if registers <= (registers_for(1, math.prod(shape.block)) or 0)
        )
        possible = tuple(shape for shape in shapes if not _objection(module, shape))
        # Any other refusal comes of the kernel's own code, so one shape speaks for all.
        return possible if possible and if_useful(self, module, possible[0]) else ()

    def offers_near(self, offers: Sequence[Shape], value: Shape) -> Sequence[Shape]:
        _, leading, leading_axes = value

        def distance(shape: Shape) -> tuple[bool, float]:
            _, block, axes = shape
            doublings = sum(abs(math.log2(new / old)) for new, old in zip(block, leading, strict=True))
            return axes != leading_axes, doublings

        return sorted((shape for shape in offers if shape != value), key=distance)

    def given(self, value: Any, subject: Subject) -> Shape:
        if subject.launch is None:
            raise Error("The edit block_shape needs a launch.", "Write kernel[grid, block](...).")
        fields = dict(value) if isinstance(value, Mapping) else {"block": value}
        block, named = fields.pop("block", subject.launch.block), fields.pop("axes", AXES)
        if fields or not isinstance(named, str) or len(set(named) & set(AXES)) != len(named):
            raise Error(f"block_shape is {value!r}.", _FORMS)
        x, y, z = (AXES.index(axis) for axis in dict.fromkeys(named + AXES))
        return subject.launch.block, dim3(block, "block of block_shape"), (x, y, z)

    def written(self, value: Shape) -> Any:
        _, block, axes = value
        sizes = _trimmed(block)
        return sizes if axes == _IN_ORDER else {"block": sizes, "axes": "".join(AXES[axis] for axis in axes)}

    def suits(self, recipe: Recipe) -> bool:
        threads = math.prod(recipe.value_of(self.name)[1])
        most_threads, _ = recipe.value_of("launch_bounds") or (threads, None)
        registers = recipe.value_of("max_registers") or 0
        fits = threads <= most_threads and registers <= (registers_for(1, threads) or 0)
        return fits and not has_rival(self.name, recipe)

    def apply(self, code: PtxModule, value: Shape) -> Edited[PtxModule]:
        asked, block, axes = shape = real_block(code, value[0]), *value[1:]
        if reason := obstacle(parse(code.text), code.entry) or _objection(code, shape):
            raise Refused(
                f"The kernel cannot run in these blocks: it {reason}.", "Leave out the edit block_shape."
            )
        kernel, reshape = entry_of(code), Reshape(block, axes)
        code = changed(
            code, (_parameters(kernel), _prologue(kernel, asked, reshape), *_readers(kernel, asked))
        )
        if not kernel.directive("maxntid"):
            code = with_directive(code, "reqntid", ", ".join(map(str, block)))
        return Edited(code, (BlockIs(value[0]),), reshape)

    def label(self, value: Shape) -> str:
        _, block, axes = value
        along = "" if axes == _IN_ORDER else f", {AXES[axes[0]]} along threadIdx.x"
        return f"blocks of {dims_text(_trimmed(block))}{along}"

    def by_hand(self, value: Shape) -> str:
        _, block, axes = value
        sizes = _trimmed(block)
        launch = f"with blocks of {sizes if len(sizes) > 1 else sizes[0]}, a grid to match, and a bounds test"
        if axes == _IN_ORDER:
            return f"Launch {launch}."
        moved = [f"{AXES[own]} index from {AXES[new]}" for new, own in enumerate(axes) if new != own]
        return f"Take the {' and the '.join(moved)}, as j, i = cuda.grid(2) does, and launch {launch}."


def _objection(code: PtxModule, shape: Shape) -> str | None:
    """What speaks against this shape in particular, as words that follow "it"."""
    (asked, block, axes), kernel = shape, entry_of(code)
    if not (is_legal_block(asked) and is_legal_block(block) and sorted(axes) == list(_IN_ORDER)):
        return "asks for a block that no GPU runs"
    if f"{_PREFIX}extent_" in code.text:
        return "has other blocks already"
    most_threads = math.prod(kernel.directive("maxntid") or (1024,))
    if required_block(kernel) not in (None, asked) or max(map(math.prod, (asked, block))) > most_threads:
        return "has launch bounds that rule them out"
    if sum((p.size or 0) + (p.alignment or p.element) for p in kernel.parameters) > _MOST_PARAMETER_BYTES:
        return "has no room for more parameters"
    if sum(function.name == kernel.name for function in kernel.module.functions) > 1:
        return "is declared twice"
    return None


def _parameters(kernel: Function) -> Change:
    added = ",\n".join(f"\t.param .u32 {_PREFIX}extent_{axis}" for axis in AXES)
    own = kernel.header["parameters"]
    if own is None:
        return kernel.header.end(), kernel.header.end(), f"(\n{added}\n)"
    end = kernel.header.start("parameters") + len(own.rstrip())
    return end, end, f",\n{added}" if kernel.parameters else f"\n{added}"


def _prologue(kernel: Function, asked: Dim3, reshape: Reshape) -> Change:
    """ptxas drops whatever of this the kernel does not use."""
    lines = [f".reg .pred %{_PREFIX}index_is_past;"]
    for new, size, number in zip(AXES, reshape.block, reshape.axes, strict=True):
        names = ("index", "extent", "tid", "ctaid", "nctaid")
        index, extent, tid, ctaid, nctaid = registers = [_register(name, number) for name in names]
        lines += (
            f".reg .b32 {', '.join(registers)};",
            f"mov.u32 \t{tid}, %tid.{new};",
            f"mov.u32 \t{ctaid}, %ctaid.{new};",
            f"mad.lo.s32 \t{index}, {ctaid}, {size}, {tid};",
            f"ld.param.u32 \t{extent}, [{_PREFIX}extent_{AXES[number]}];",
            f"rem.u32 \t{tid}, {index}, {asked[number]};",
            f"div.u32 \t{ctaid}, {index}, {asked[number]};",
            f"div.u32 \t{nctaid}, {extent}, {asked[number]};",
        )
        if asked[number] % size:  # otherwise the new blocks cover the extent exactly
            lines += (
                f"setp.ge.u32 \t%{_PREFIX}index_is_past, {index}, {extent};",
                f"@%{_PREFIX}index_is_past ret;",
            )
    running = (each.start for each in kernel.statements if each.kind in ("instruction", "label", "open"))
    start = next(running, kernel.end - 1)
    return start, start, "".join(f"{line}\n\t" for line in lines)


def _readers(kernel: Function, asked: Dim3) -> Iterator[Change]:
    """Points the kernel at the asked launch's coordinates, and straight at a global index where it computes one."""
    shortcuts = {}
    for axis, size in enumerate(asked):
        shortcuts[Coordinate({f"%tid.{AXES[axis]}": 1, f"%ctaid.{AXES[axis]}": size})] = _register(
            "index", axis
        )
        shortcuts[Coordinate({f"%nctaid.{AXES[axis]}": size})] = _register("extent", axis)
    computed = coordinates(kernel, asked)
    for each in kernel.instructions:
        if each in computed and (register := shortcuts.get(computed[each])):
            is_wide = getattr(each.operands[0], "bits", 0) == 64
            yield (
                each.start,
                each.end,
                f"{'cvt.u64.u32' if is_wide else 'mov.b32'} \t{each.written[0]}, {register};",
            )
        elif names := specials(each):
            name, axis = names[0][1:-2], AXES.index(names[0][-1])
            source = asked[axis] if name == "ntid" else _register(name, axis)
            is_narrow = each.opcode == "mov" and each.mnemonic.size == 2  # as early PTX reads them
            yield rewritten(each, "cvt.u16.u32" if is_narrow else "", {1: source})


def _register(name: str, axis: int) -> str:
    return f"%{_PREFIX}{name}_{AXES[axis]}"


def _trimmed(block: tuple[int, ...]) -> tuple[int, ...]:
    return _trimmed(block[:-1]) if len(block) > 1 and block[-1] == 1 else block


EDIT = BlockShape()
