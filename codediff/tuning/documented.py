"""The controls that ptxas documents, as a space to move in."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from codediff.analysis import occupancy as hardware
from codediff.model.binary import PtxModule, Resources
from codediff.model.job import Controls
from codediff.model.launch import KernelCall, Pointer, Scalar
from codediff.toolchain import ptx, ptx_edits
from codediff.toolchain.arrays import describe_array

# Flags that exclude each other share a row.
_CODE_FLAGS = (
    tuple(f"-regUsageLevel={level}" for level in (8, 2, 10, 0, 6, 4)),
    ("-Ofc=min", "-O1", "-O2", "-Ofc=mid", "--allow-expensive-optimizations=false"),
    ("--dont-merge-basicblocks",),
    ("--disable-optimizer-constants",),
)
_CACHE_FLAGS = (("-dscm=cs", "-dscm=wt"), ("-dlcm=cg", "-dlcm=cs"))
_INEXACT_FLAGS = (("--fmad=false",), ("--optimize-float-atomics",))


@dataclass(frozen=True)
class Space:
    start: Controls  # what the user asked for; every candidate builds on it
    shapes: tuple[Controls, ...]  # register budgets, bounds and constants: what decides the code's outline
    flags: tuple[tuple[str, ...], ...]
    can_spill_to_shared: bool
    hints: tuple[dict[str, Any], ...] = ()  # for loads

    def tweaks(self, controls: Controls, spills: bool) -> Iterator[Controls]:
        """These controls with one thing changed, the likeliest to matter first."""
        yield from (replace(controls, **hint) for hint in self.hints)
        if spills and self.can_spill_to_shared and not controls.shared_spills:
            yield replace(controls, shared_spills=True)
        for rank in range(max(map(len, self.flags))):
            for row in (row for row in self.flags if rank < len(row)):
                others = tuple(flag for flag in controls.ptxas_options if flag not in row)
                yield replace(controls, ptxas_options=(*others, row[rank]))


def for_spills(module: PtxModule, start: Controls, inexact: bool) -> Space:
    """The cap and the launch bounds stay: loosening them would end any spill, and prove nothing."""
    return Space(start, (start,), _CODE_FLAGS + _INEXACT_FLAGS * inexact, _can_spill_to_shared(module))


def for_time(
    module: PtxModule, start: Controls, inexact: bool, baseline: Resources, call: KernelCall, specialize: bool
) -> Space:
    """Register budgets are the steps at which another block fits, around the baseline's own."""
    launch = call.launch
    has_bounds = start.max_threads or any(
        ptx.directive(module.text, module.entry, name) for name in ("reqntid", "maxntid")
    )
    layouts = [
        (n, p) for n, p in enumerate(call.parameters) if specialize and isinstance(p, Scalar) and p.layout
    ]
    constants = tuple((n, int.from_bytes(p.data, "little", signed=True)) for n, p in layouts)
    fixed = replace(start, block=None if has_bounds else launch.block, constants=constants)
    shapes = [fixed, replace(start, constants=constants), start]
    shared = (baseline.shared or 0) + launch.shared
    now, most = (
        hardware.occupancy(module.arch, n, shared, launch.threads) for n in (baseline.registers or 1, 1)
    )
    if now and most and now.blocks and most.blocks and "setmaxnreg" not in module.text:
        step = max(1, 256 // launch.threads)  # small blocks need several more to make a difference
        counts = (now.blocks + change * step for change in (1, -1, 0, 2))
        caps = (hardware.registers_for(n, launch.threads) for n in (*counts, 1) if 1 <= n <= most.blocks)
        shapes += [replace(fixed, max_registers=cap) for cap in caps if cap]
    hints = [{"apart": apart}] if constants and (apart := _inputs_apart(module, call)) else []
    return Space(
        start,
        tuple(dict.fromkeys(shapes)),
        _CODE_FLAGS[:1] + _CACHE_FLAGS + _CODE_FLAGS[1:] + _INEXACT_FLAGS * inexact,
        _can_spill_to_shared(module) and not launch.shared,
        (*hints, {"prefetch": 256}),
    )


def _inputs_apart(module: PtxModule, call: KernelCall) -> tuple[tuple[int, int, int, int], ...]:
    """Each array that the kernel only reads, with each that it may write, if none of them overlap.

    With shapes and strides fixed, overlap depends only on the distance between two pointers.
    """
    arrays = {n: describe_array(p.array) for n, p in enumerate(call.parameters) if isinstance(p, Pointer)}
    written = ptx_edits.pointer_use(module.text, module.entry, frozenset(arrays))[1]
    pairs = []
    for read, other in itertools.product(sorted(arrays.keys() - written), sorted(written)):
        (start, end), (other_start, other_end) = arrays[read].span, arrays[other].span
        if start < other_end and other_start < end:
            return ()
        distance = arrays[other].address - arrays[read].address
        pairs.append((read, other, start - other_end + distance, end - other_start + distance))
    return tuple(pairs)


def _can_spill_to_shared(module: PtxModule) -> bool:
    return not (module.relocatable or ptx.is_debug(module.text) or ptx.has_dynamic_shared(module.text))
