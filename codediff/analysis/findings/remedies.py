"""Remedies that several findings share: in words, in the kernel's language, and as a `fix`."""

from typing import Any

from codediff.analysis.execution import Execution
from codediff.analysis.rewrites.expressions import with_options
from codediff.analysis.rewrites.loops import sequential_tree
from codediff.analysis.rewrites.source import source_of_kernel
from codediff.ir.ptx.launch_shape import AXES, specials
from codediff.model.code import Source
from codediff.model.geometry import Dim3, Launch, Reshape, dims_text

ROUNDING = "Sums of floats then round in another order."


def in_language(execution: Execution, other: str, **texts: str) -> str:
    """The text for numba, triton or cpp, if the kernel is in one for which there is a text."""
    return texts.get(execution.language, other)


def with_steps(lead: str, steps: str | None, otherwise: str) -> str:
    return f"{lead} {steps}".rstrip() if steps else otherwise


def launch_text(execution: Execution, launch: Launch) -> str:
    """A sentence that gives a launch, as its author would write it."""
    if kernel := source_of_kernel(execution):
        return kernel.launch(launch.grid, launch.block).rstrip()
    grid, block = (
        f"dim3{sizes}" if execution.language == "cpp" else sizes for sizes in (launch.grid, launch.block)
    )
    return f"For these sizes, launch it with a grid of {grid} and a block of {block}."


def in_blocks_of(launch: Launch, block: Dim3) -> Launch:
    """The same threads, and the few more that fill the last blocks."""
    return Reshape(block).launch(launch)


def other_blocks(execution: Execution, block: Dim3) -> str:
    """How to launch the same threads in such blocks."""
    launch = execution.evidence.launch
    assert launch is not None
    other = in_blocks_of(launch, block)
    test = (
        f"The new grid has a few more threads than the old one's {dims_text(launch.extents)}. Unless the kernel tests its "
        "indices against its arrays' ends, add such a test. "
    )
    return ("" if other.extents == launch.extents else test) + launch_text(execution, other)


def takes_other_blocks(execution: Execution) -> bool:
    """Whether the user, and not only the edit `block_shape`, may launch it so: it asks for its block's sizes."""
    read = {
        name
        for each in (execution.kernel.instructions if execution.kernel else ())
        for name in specials(each)
    }
    asks = all(f"%ntid.{axis}" in read for axis in AXES if f"%tid.{axis}" in read)
    return asks and not execution.evidence.is_remapped and bool(execution.evidence.offered(["block_shape"]))


def halving_tree(execution: Execution, source: Source | None) -> str | None:
    """The remedy for a line in a loop with a barrier, such as that of a tree sum."""
    at_barriers = {line.source for line in execution.with_opcode("BAR")}
    around = (lines for lines in map(execution.sources_in, execution.loops) if source in lines)
    if all(at_barriers.isdisjoint(lines) for lines in around):
        return None
    lead = "Let the gap start at half the block and halve, so that the threads at work are the first ones."
    code = in_language(
        execution,
        "",
        numba=" Start at `gap = cuda.blockDim.x // 2`, do `if t < gap: s[t] += s[t + gap]`, then `gap //= 2`.",
        cpp=" Write `for (int gap = blockDim.x / 2; gap > 0; gap /= 2)` around `if (t < gap) s[t] += s[t + gap];`.",
    )
    plain = f"If this is a tree sum in a block whose size is a power of two: {lead}{code} Keep the barrier. {ROUNDING}"
    return with_steps(f"{lead} {ROUNDING}", sequential_tree(execution, source), plain)


def capped_by_hand(execution: Execution, registers: int | None) -> str:
    """Launch bounds would override the cap."""
    plain = in_language(
        execution,
        f"Give the compiler a cap of {registers} registers.",
        numba=f"Write `max_registers={registers}` in the kernel's `@cuda.jit(...)`, in place of any `launch_bounds`.",
        triton=f"Pass `maxnreg={registers}` in the launch, which is Triton's name for max_registers.",
        cpp=f"Write `__maxnreg__({registers})` before the kernel's name, in place of any `__launch_bounds__`.",
    )
    steps = with_options(execution, max_registers=registers, launch_bounds=None)
    return with_steps(f"Allow each thread {registers} registers.", steps, plain)


def sharing_edit(execution: Execution, *names: str) -> dict[str, Any] | None:
    """The fix with the first of these edits that applies. Each builds on the exact edits' loops and indices."""
    for name in names:
        if execution.evidence.offered([name]):
            setting = execution.evidence.inexact_setting(name)
            return {"edits": {"exact": True, name: setting} if setting else ["exact", name]}
    return None


def register_cap(registers: int | None) -> dict[str, Any] | None:
    """The fix that gives the kernel this many registers at most."""
    return {"edits": {"max_registers": registers}} if registers else None
