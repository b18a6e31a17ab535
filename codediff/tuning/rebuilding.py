"""A trial's code again, from the user's kernel or from a saved result alone."""

from dataclasses import replace

from codediff.edits.applying import ptx_part, source_part
from codediff.frontends.stored import Stored
from codediff.model.binary import PtxModule
from codediff.pipeline import building
from codediff.pipeline.compilation import Compilation
from codediff.tuning.state import Record, State


def stored_compilation(state: State) -> Compilation:
    """What stands for the kernel where its source is not at hand."""
    stored = Stored(state.name, state.module, state.line_info, state.baseline.build, state.baseline.launch)
    return Compilation(replace(stored.job, threads=state.threads))


def compilation_of(state: State, record: Record, base: Compilation, ptxas: str | None = None) -> Compilation:
    """`base` is the baseline's. `ptxas` is the path of the search's own, if that is known."""
    if not record.number:
        return base
    recipe = record.recipe
    if isinstance(base.original, Stored):  # there is no source to edit, so the file has the edited PTX
        notes = building.notes(source_part(recipe))
        stored = Stored(
            state.name, record.module or state.module, state.line_info, None, record.launch, notes
        )
        base, recipe = Compilation(replace(stored.job, threads=state.threads_of(record))), ptx_part(recipe)
    return base.varied(recipe=recipe, route=state.route, ptxas=ptxas or state.ptxas.split()[-1])


def final_module(state: State, record: Record) -> PtxModule:
    """What ptxas made its binary from."""
    return building.final_ptx(record.module or state.module, ptx_part(record.recipe), state.route)
