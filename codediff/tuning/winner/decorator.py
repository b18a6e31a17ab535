"""A search's winner as a line of Python, for `codediff.optimize` to build again on any GPU."""

from typing import Any

from codediff.edits.registry import edits, is_exact
from codediff.tuning.state import State


def has_decorator(state: State) -> bool:
    return state.interface.frontend in ("numba_cuda", "numba_mlir")


def decorator_line(state: State) -> str:
    """It has edits alone. An ACF or a flag rests on the tests of one binary, and constants are the source's own."""
    steps = {step.name: step.value for step in state.recommended.recipe.edits}
    tried = {step.name for record in state.records for step in record.recipe.edits}
    exact = {
        name for name, edit in edits().items() if edit.is_fact and edit.is_exact and not edit.specializes
    }
    has_facts = bool(exact & steps.keys())
    values: dict[str, Any] = {"exact": True} if has_facts else {}
    for name, edit in edits().items():
        if name in steps and name not in exact:
            values[name] = edit.written(steps[name])
        elif has_facts and name in (exact & tried) - steps.keys():
            values[name] = False
    options = [f"edits={values!r}".replace("'", '"')] if values else []
    if not all(map(is_exact, state.recommended.recipe.edits)):
        tolerance = state.setup.tolerance if state.setup and not any(state.tolerance) else state.tolerance
        options += (
            f"{name}={bound!r}" for name, bound in zip(("rtol", "atol"), tolerance, strict=True) if bound
        )
    return f"@codediff.optimize({', '.join(options)})" if options else "@codediff.optimize"
