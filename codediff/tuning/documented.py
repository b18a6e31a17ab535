"""The controls that ptxas documents, as a space to move in."""

import itertools
from dataclasses import dataclass, replace

from codediff.analysis import occupancy as hardware
from codediff.ir import ptx
from codediff.model.binary import PtxModule, Resources
from codediff.model.job import VECTOR_BYTES, Controls, Launch
from codediff.model.launch import KernelCall, Pointer, Scalar, overlap
from codediff.support.arrays import describe_array, pointer_spans
from codediff.toolchain import ptx_edits
from codediff.tuning.moves import Flag, Move

# Flags that exclude each other share a row. The likeliest to matter come first.
_CODE_FLAGS = (
    tuple(f"-regUsageLevel={level}" for level in (8, 2, 10, 0, 6, 4)),
    ("-Ofc=min", "-O1", "-O2", "-Ofc=mid", "--allow-expensive-optimizations=false"),
)
_CACHE_FLAGS = (("-dscm=cs", "-dscm=wt"), ("-dlcm=cg", "-dlcm=cs"))
_INEXACT_FLAGS = (("--fmad=false",), ("--optimize-float-atomics",))
_RARE_FLAGS = (("--dont-merge-basicblocks",), ("--disable-optimizer-constants",))
_SHARED_SPILLS = Move("shared_spills", True, False)
_PREFETCH_BYTES = 256
_FACTS = ("block", "known_signs", "constants", "aligned", "apart")


@dataclass(frozen=True)
class Space:
    start: Controls  # what the user asked for; every candidate builds on it
    first: Controls  # that, with what is likeliest to help
    outline: tuple[Move, ...]  # register budgets and edits to the PTX, which stay while ACFs and flags vary
    details: tuple[Move | Flag, ...]

    def with_all_facts(self, controls: Controls) -> Controls:
        """These controls, with all that the compiler can be told about the kernel and its launch."""
        return replace(controls, **{move.field: move.value for move in self.outline if move.field in _FACTS})

    def moves_from(self, controls: Controls, spills: bool) -> list[Move | Flag]:
        is_idle = not (spills or controls.shared_spills)
        return [move for move in (*self.details, *self.outline) if not (is_idle and move == _SHARED_SPILLS)]


def for_spills(module: PtxModule, start: Controls, inexact: bool) -> Space:
    """The cap and the launch bounds stay: loosening them would end any spill, and prove nothing."""
    flags = _flags(_CODE_FLAGS + _INEXACT_FLAGS * inexact)
    return Space(start, start, (), (_SHARED_SPILLS,) * _can_spill_to_shared(module) + flags)


def for_time(
    module: PtxModule, start: Controls, inexact: bool, baseline: Resources, call: KernelCall, specialize: bool
) -> Space:
    """Every edit is right for all launches, or for those that `Variant.fits` lets through."""
    launch = call.launch
    has_bounds = start.max_threads or any(
        ptx.directive(module.text, module.entry, name) for name in ("reqntid", "maxntid")
    )
    likely = {
        "block": not has_bounds and launch.block,
        "known_signs": ptx_edits.has_needless_sign_tests(module.text, module.entry),
        "constants": specialize and _layouts(call),
    }
    possible = {
        "aligned": specialize and _aligned(call),
        "apart": _inputs_apart(module, call),
        "prefetch": _PREFETCH_BYTES,
    }
    caps = () if "setmaxnreg" in module.text else _caps(module.arch, baseline, launch)
    changes = [*(("max_registers", cap) for cap in caps), *possible.items(), *likely.items()]
    flags = _flags(_CODE_FLAGS[:1] + _CACHE_FLAGS + _CODE_FLAGS[1:] + _INEXACT_FLAGS * inexact)
    return Space(
        start,
        replace(start, **{name: value for name, value in likely.items() if value}),  # type: ignore[arg-type]
        tuple(Move(name, value, getattr(start, name)) for name, value in changes if value),
        (_SHARED_SPILLS,) * (_can_spill_to_shared(module) and not launch.shared) + flags,
    )


def _flags(rows: tuple[tuple[str, ...], ...]) -> tuple[Flag, ...]:
    """The first of each row, then the second of each, and so on."""
    ranked = [(rank, Flag(text, row)) for row in rows for rank, text in enumerate(row)]
    rare = (Flag(row[0], row) for row in _RARE_FLAGS)
    return (*(flag for _, flag in sorted(ranked, key=lambda pair: pair[0])), *rare)


def _caps(arch: str, baseline: Resources, launch: Launch) -> tuple[int | None, ...]:
    """The register budgets at which another block fits, around the baseline's own."""
    shared = (baseline.shared or 0) + launch.shared
    now, most = (hardware.occupancy(arch, n, shared, launch.threads) for n in (baseline.registers or 1, 1))
    if not (now and most and now.blocks and most.blocks):
        return ()
    step = max(1, 256 // launch.threads)  # small blocks need several more to make a difference
    counts = (*(now.blocks + change * step for change in (1, -1, 0, 2)), 1)
    return tuple(
        dict.fromkeys(hardware.registers_for(n, launch.threads) for n in counts if 1 <= n <= most.blocks)
    )


def _layouts(call: KernelCall) -> tuple[tuple[int, int], ...]:
    return tuple(
        (n, int.from_bytes(p.data, "little", signed=True))
        for n, p in enumerate(call.parameters)
        if isinstance(p, Scalar) and p.layout
    )


def _aligned(call: KernelCall) -> tuple[int, ...]:
    pointers = ((n, p) for n, p in enumerate(call.parameters) if isinstance(p, Pointer))
    return tuple(n for n, p in pointers if not describe_array(p.array).address % VECTOR_BYTES)


def _inputs_apart(module: PtxModule, call: KernelCall) -> tuple[tuple[int, int], ...]:
    """Each array that the kernel only reads and that overlaps none that it may write, with each of those."""
    if not _layouts(call):
        return ()  # a bare pointer does not say how far the kernel reaches
    spans = pointer_spans(call)
    written = sorted(ptx_edits.pointer_use(module.text, module.entry, frozenset(spans))[1])
    constant = [
        n for n in spans if n not in written and not any(overlap(spans[n], spans[w]) for w in written)
    ]
    return tuple(itertools.product(constant, written))


def _can_spill_to_shared(module: PtxModule) -> bool:
    return not (module.relocatable or ptx.is_debug(module.text) or ptx.has_dynamic_shared(module.text))
