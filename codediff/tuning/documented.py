"""The controls that ptxas documents, as a space to move in."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from codediff.analysis import occupancy as hardware
from codediff.model.binary import PtxModule, Resources
from codediff.model.job import Controls, Launch
from codediff.toolchain import ptx

# Flags that exclude each other share a row.
_CODE_FLAGS = (
    tuple(f"-regUsageLevel={level}" for level in (8, 2, 10, 0, 6, 4)),
    ("-Ofc=min", "-O1", "-O2", "-Ofc=mid"),
    ("--allow-expensive-optimizations=false",),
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

    def tweaks(self, controls: Controls, spills: bool) -> Iterator[Controls]:
        """These controls with one thing changed, the likeliest to matter first."""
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
    module: PtxModule,
    start: Controls,
    inexact: bool,
    baseline: Resources,
    launch: Launch,
    constants: tuple[tuple[int, int], ...],
) -> Space:
    """Register budgets are the steps at which another block fits, around the baseline's own."""
    shapes = [start]
    fixed = (
        any(ptx.directive(module.text, module.entry, name) for name in ("reqntid", "maxntid"))
        or start.max_threads
    )
    if not fixed and not ptx.directive(module.text, module.entry, "maxnreg"):
        shapes.append(replace(start, max_threads=launch.threads))
    shared = (baseline.shared or 0) + launch.shared
    now, most = (
        hardware.occupancy(module.arch, n, shared, launch.threads) for n in (baseline.registers or 1, 1)
    )
    if now and most and now.blocks and most.blocks and "setmaxnreg" not in module.text:
        step = max(1, 256 // launch.threads)  # small blocks need several more to make a difference
        counts = (now.blocks + change * step for change in (1, -1, 0, 2))
        caps = (hardware.registers_for(n, launch.threads) for n in (*counts, 1) if 1 <= n <= most.blocks)
        shapes += [replace(start, max_registers=cap) for cap in dict.fromkeys(caps) if cap]
    if constants:
        shapes = [*(replace(shape, constants=constants) for shape in shapes), *shapes]
    flags = _CODE_FLAGS[:1] + _CACHE_FLAGS + _CODE_FLAGS[1:] + _INEXACT_FLAGS * inexact
    return Space(start, tuple(shapes), flags, _can_spill_to_shared(module) and not launch.shared)


def _can_spill_to_shared(module: PtxModule) -> bool:
    is_debug = re.search(r"\.target[^\n]*debug", module.text)
    return not (module.relocatable or is_debug or ptx.has_dynamic_shared(module.text))
