"""One thread does the work of several, so that the loads and the index arithmetic that they share are done once."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.facts.loops import counted
from codediff.edits.launch.likely_coarsenings import Setting, likely_coarsenings, natural_layouts, plan_for
from codediff.edits.launch.work_sharing import Value, WorkSharingEdit
from codediff.edits.llvm_edit import Values
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.analyses.memory import is_collective
from codediff.ir.llvm.core.graph import Function
from codediff.ir.llvm.transforms.coarsening.interleaving import interleave
from codediff.ir.llvm.transforms.coarsening.plan import BLOCKS, LAYOUTS, NEIGHBOURS
from codediff.ir.llvm.transforms.launch_registers import AXES, fix_block, take_grid_as_parameters
from codediff.model.errors import Error
from codediff.model.geometry import Dim3, Regrid, dims_text
from codediff.model.guards import Guard

_MOST_COPIES = 64
_MOST_INSTRUCTIONS = 40_000
_FORMS = (
    f"Give a factor for each axis, such as (2, 4), whose product is from 2 to {_MOST_COPIES}; or "
    '{"factors": (2, 4), "merge": "blocks"}, with "blocks", "neighbours" or "strided" for all axes or for each.'
)


class Coarsen(WorkSharingEdit):
    """Thread coarsening. Its setting is a factor and a layout for each axis."""

    name = "coarsen"

    def settings_for(self, draft: Draft, values: Values, subject: Subject, block: Dim3) -> Sequence[Hashable]:
        launch = subject.launch
        return draft.once(
            (self.name, launch), lambda: likely_coarsenings(counted(draft).function, subject, block)
        )

    def given(self, value: Any, subject: Subject) -> Value:
        block = self.asked_block(subject)
        fields = dict(value) if isinstance(value, Mapping) else {"factors": value}
        factors, merge = (_listed(fields.pop(key, ())) for key in ("factors", "merge"))
        are_factors = 1 <= len(factors) <= 3 and all(type(factor) is int and factor > 0 for factor in factors)
        are_layouts = len(merge) in (0, 1, len(factors)) and all(layout in LAYOUTS for layout in merge)
        if fields or not are_factors or not are_layouts or not 2 <= math.prod(factors) <= _MOST_COPIES:
            raise Error(f"coarsen is {value!r}.", _FORMS)
        x, y, z = (*factors, 1, 1)[:3]
        if merge or (draft := subject.frontend.draft()) is None:
            return block, ((x, y, z), (*(merge * 3), BLOCKS, BLOCKS, BLOCKS)[:3])
        return block, ((x, y, z), natural_layouts(draft.function, subject, block, (x, y, z)))

    def written(self, value: Value) -> Any:
        factors, layouts = value[1]
        return {"factors": factors, "merge": layouts}

    def share_out(self, draft: Draft, block: Dim3, setting: Setting) -> Sequence[Guard]:
        function = draft.function
        setting = _possible(function, setting)
        fix_block(function, block)
        grid = take_grid_as_parameters(function)
        plan = plan_for(function.copy(), block, setting)
        if reason := plan.objection():
            raise self.refusal(reason, "Try other factors or another merge, or leave out the edit coarsen.")
        if plan.size > _MOST_INSTRUCTIONS:
            raise self.refusal(
                f"would grow to over {_MOST_INSTRUCTIONS:,} instructions", "Try smaller factors."
            )
        interleave(function, plan, grid)
        function.block = _regrid(block, setting).block
        return ()

    def mapping(self, draft: Draft, value: Value) -> Regrid:
        return _regrid(self.block_of(draft, value), _possible(draft.function, value[1]))

    def label(self, value: Value) -> str:
        factors = value[1][0]
        used = max(at for at, factor in enumerate(factors) if factor > 1) + 1
        return f"the work of {dims_text(factors[:used])} threads in each"

    def by_hand(self, value: Value) -> str:
        block, (factors, layouts) = value
        parts = [
            f"{factor} along {axis}, {_apart(layout, size, factor)}"
            for axis, factor, layout, size in zip(AXES, factors, layouts, block, strict=True)
            if factor > 1
        ]
        return (
            f"Have each thread work out several results: {' and '.join(parts)}. Keep a variable for each, update "
            f"them all in the same loop, and load once what they share. Launch 1/{math.prod(factors)} of the threads."
        )


def _possible(function: Function, setting: Setting) -> Setting:
    """Where an earlier edit has made a block's threads work together, only whole blocks can be merged."""
    is_bound = function.block and any(map(is_collective, function.nodes()))
    return (setting[0], (BLOCKS,) * 3) if is_bound else setting


def _apart(layout: str, size: int, factor: int) -> str:
    gap = 1 if layout == NEIGHBOURS else size if layout == BLOCKS else size // factor
    return "side by side" if gap == 1 else f"{gap} apart"


def _regrid(block: Dim3, setting: Setting) -> Regrid:
    merged = [factor if layout == BLOCKS else 1 for factor, layout in zip(*setting, strict=True)]
    x, y, z = (
        size * blocks // factor for size, blocks, factor in zip(block, merged, setting[0], strict=True)
    )
    return Regrid((x, y, z), (merged[0], merged[1], merged[2]))


def _listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


EDIT = Coarsen()
