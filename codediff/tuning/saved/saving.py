"""A search, written in the current saved format."""

import base64
import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from typing import Any

from codediff.model.binary import Build, PtxModule, Resources
from codediff.support.files import write_atomically
from codediff.toolchain.acf import NOTICE
from codediff.tuning.saved import line_info, schema
from codediff.tuning.state import Check, Confirmation, Record, State

_BINARIES_KEPT = 8  # the others can be built again from their recipes


def write(state: State, path: str | os.PathLike[str]) -> None:
    write_atomically(path, json.dumps(to_json(state)).encode())


def to_json(state: State) -> dict[str, Any]:
    records, confirmation = list(state.records), state.confirmation
    kept = {r.number for r in (state.best, *state.launchable(), *state.improvements()[:_BINARIES_KEPT])}
    modules = list(dict.fromkeys(record.module for record in records if record.module))
    return {
        "format": schema.FORMAT,
        "version": schema.VERSION,
        **({"notice": NOTICE} if any(r.recipe.has_acf for r in (state.baseline, *records)) else {}),
        "kernel": state.name,
        "objective": state.objective,
        "seed": state.seed,
        "verdict": state.verdict,
        "speedup": confirmation and confirmation.speedup.estimate,
        "interval": confirmation and list(confirmation.speedup.interval),
        "ending": state.ending,
        "notes": list(state.notes),
        "baseline": trial_json(state.baseline, with_binary=True),
        "best": trial_json(state.best),
        "trials": [trial_json(record, record.number in kept, modules) for record in records],
        "confirmation": confirmation and _confirmation(confirmation),
        "contributions": [_picked(part, "name label gain spills by_hand") for part in state.contributions],
        "environment": {
            "arch": state.module.arch,
            "route": state.route,
            "ptxas": state.ptxas,
            "threads": state.threads,
            "rtol": state.tolerance[0],
            "atol": state.tolerance[1],
            "setup": _picked(state.setup, "gpu driver time method warnings"),
        },
        "interface": _picked(state.interface, "frontend signature details"),
        "module": _module(state.module),
        "edited_modules": [_module(module) for module in modules],
        "line_info": line_info.to_json(state.line_info, [state.module, *modules]),
    }


def trial_json(
    record: Record, with_binary: bool = False, modules: Sequence[PtxModule] = ()
) -> dict[str, Any]:
    recipe = record.recipe
    return {
        **_picked(record, "number status reason time identity"),
        "check": record.check and _check(record.check),
        "controls": _picked(recipe, "acf nvcc_acf ptxas_options"),
        "edits": [_picked(step, "name value label") for step in recipe.edits],
        "parameters": _plain(dict(recipe.parameters)),
        "launch": _picked(record.launch, "grid block shared"),
        "given_launch": recipe.launch is not None,
        "mapping": _tagged(record.reshape.steps if record.reshape else ()),
        "module": modules.index(record.module) if record.module in modules else None,
        "stats": _stats(record.resources),
        "binary": _binary(record.build) if record.build and with_binary else None,
    }


def _check(check: Check) -> dict[str, Any]:
    unchecked = [_picked(line, "file line text") for line in check.unchecked]
    return {**_picked(check, "inputs fault"), "unchecked": unchecked}


def _confirmation(confirmation: Confirmation) -> dict[str, Any]:
    return {
        **_picked(confirmation, "number error"),
        "speedup": _picked(confirmation.speedup, "times estimate interval samples"),
    }


def _module(module: PtxModule) -> dict[str, Any]:
    return {
        **_picked(module, "text entry arch flags links relocatable"),
        "source": _picked(module.source, "text file flags"),
        "guards": _tagged(module.guards),
    }


def _stats(resources: Resources) -> dict[str, Any]:
    return {
        **_picked(resources, "registers spill_stores spill_loads stack shared constant warnings"),
        "functions": [_picked(own, "name stack spill_stores spill_loads") for own in resources.functions],
    }


def _binary(build: Build) -> dict[str, Any]:
    cubin = build.cubin or b""
    return {
        "entry": build.entry,
        "origin": _picked(build.origin, "arch route tool notes"),
        "sha256": hashlib.sha256(cubin).hexdigest(),
        "cubin": base64.b64encode(cubin).decode(),
        "guards": _tagged(build.guards),
    }


def _tagged(things: Iterable[Any]) -> list[dict[str, Any]]:
    return [{"kind": thing.kind, "values": _plain(dataclasses.astuple(thing))} for thing in things]


def _picked(thing: Any, keys: str) -> Any:
    """These keys and no others, so that a new field of a class does not change the format."""
    return None if thing is None else {key: _plain(getattr(thing, key)) for key in keys.split()}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value.hex() if isinstance(value, bytes) else value
