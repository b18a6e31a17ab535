"""Loads that many threads repeat, and accesses that a warp scatters, go through tiles of shared memory."""

from collections.abc import Hashable, Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.facts.loops import counted
from codediff.edits.facts.sign_paths import EDIT as SIGN_PATHS
from codediff.edits.facts.signs import EDIT as SIGNS
from codediff.edits.launch.work_sharing import Value, WorkSharingEdit, hold
from codediff.edits.llvm_edit import Values
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.analyses import memory, synchronisation
from codediff.ir.llvm.analyses.addresses import address_of
from codediff.ir.llvm.core.graph import INTEGER_CASTS, Function, reached
from codediff.ir.llvm.transforms.launch_registers import fix_block
from codediff.ir.llvm.transforms.simplification import simplify
from codediff.ir.llvm.transforms.staging.converging import stage
from codediff.ir.llvm.transforms.staging.sites import Sites, TiledLoop
from codediff.ir.llvm.transforms.staging.while_loops import unrotate_loops
from codediff.model.errors import whole_number
from codediff.model.geometry import Dim3
from codediff.model.guards import Disjoint, Guard

_TRIPS = (32, 16, 8)
_ONE_ROW_TRIPS = 256  # for tiles that all the threads read alike
_SHORTEST_LOOP = 16  # trips


class Stage(WorkSharingEdit):
    """Staging through shared memory. Its setting is how many trips of a loop a tile holds."""

    name = "stage"

    def settings_for(self, draft: Draft, values: Values, subject: Subject, block: Dim3) -> Sequence[Hashable]:
        before = counted(draft)
        for limits in SIGNS.offers_for(draft, values, subject):
            before = SIGNS.apply(before, limits).code
        before = SIGN_PATHS.apply(before, True).code
        sites = before.once((self.name, "sites", block), lambda: _sites(before.function.copy(), block))
        # Where every access goes along y, `block_shape` does better.
        disagree = sites.transposed and any(map(sites.is_coalesced, _varying_accesses(sites)))
        if not disagree and all(_is_brief(tiled, values) for tiled in sites.loops):
            return ()
        if not hold(_guards(sites), subject):
            return ()
        is_one_row = all(load.rows == 1 for tiled in sites.loops for load in tiled.loads)
        choices = _TRIPS[:1] if not sites.loops else (_ONE_ROW_TRIPS, *_TRIPS) if is_one_row else _TRIPS
        return [
            trips
            for trips in choices
            if sites.shared_bytes(trips) <= synchronisation.free_shared_bytes(before.function)
        ][:2]

    def given(self, value: Any, subject: Subject) -> Value:
        return self.asked_block(subject), whole_number(self.name, value, 2, 1024)

    def share_out(self, draft: Draft, block: Dim3, setting: int) -> Sequence[Guard]:
        sites = _sites(draft.function, block)
        if not sites.accesses:
            raise self.refusal(
                "has no access that threads repeat or scatter and whose address moves in even steps",
                'Add "exact", which removes the tests for negative indices, or leave out the edit stage.',
            )
        if (needed := sites.shared_bytes(setting)) > synchronisation.free_shared_bytes(draft.function):
            raise self.refusal(
                f"has no room for {needed:,} more bytes of shared memory", "Give stage a smaller number."
            )
        guards = _guards(sites)
        stage(draft.function, sites, setting)
        return guards

    def label(self, value: Value) -> str:
        return f"staged through shared memory, {value[1]} trips a tile"

    def by_hand(self, value: Value) -> str:
        return (
            "Have the block copy a tile into a `cuda.shared.array` with one spare column, with neighbouring threads on "
            f"neighbouring items, then call `cuda.syncthreads()` and use the tile. In a loop, do that every {value[1]} trips."
        )


def _sites(function: Function, block: Dim3) -> Sites:
    fix_block(function, block)
    simplify(function)
    unrotate_loops(function)
    return Sites(function, block)


def _guards(sites: Sites) -> list[Disjoint]:
    """A staged load must miss every store, and a staged store every other access."""
    effects, pairs = sites.effects, set[tuple[int, int]]()
    for access in sites.accesses:
        own = address_of(access.pointer).base.position
        others = effects.written | effects.read if access.writes else effects.written
        pairs.update((min(own, other), max(own, other)) for other in others - {own})
    return [Disjoint(*pair) for pair in sorted(pairs)]


def _varying_accesses(sites: Sites) -> list[memory.Access]:
    return [access for access in sites.candidates if "tid.x" in sites.uniformity.varies(access.pointer)]


def _is_brief(tiled: TiledLoop, values: Values) -> bool:
    """Whether this call's trips are too few to be worth a tile."""
    *_, stop = reached([tiled.counter.stop], INTEGER_CASTS)
    return stop.op == "param" and values.get(stop.position, _SHORTEST_LOOP) < _SHORTEST_LOOP


EDIT = Stage()
