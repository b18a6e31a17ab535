"""A saved search, read from any released format."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from codediff.gpu.messages import Setup
from codediff.gpu.timing import Speedup
from codediff.model.binary import Build, CudaSource, FunctionResources, PtxModule, Resources
from codediff.model.code import Origin
from codediff.model.errors import Error
from codediff.model.geometry import Launch, Reshape
from codediff.model.guards import Guard
from codediff.model.launch import Interface
from codediff.model.recipe import Recipe, Step
from codediff.support.text import read_bytes
from codediff.toolchain import ptxas
from codediff.toolchain.cubin import Cubin
from codediff.tuning import vouching
from codediff.tuning.saved import schema
from codediff.tuning.state import Confirmation, Contribution, Record, State

if TYPE_CHECKING:
    from codediff.tuning.saved.schema import version_2 as saved


def read(path: str | os.PathLike[str]) -> State:
    try:
        file = schema.checked(json.loads(read_bytes(os.fspath(path), "saved result")), str(path))
        state = _state(file)
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise Error(
            f"{path} is not a whole tuning result: {detail}.",
            "Give a file that Tuning.save or checkpoint= wrote.",
        ) from None
    binaries = (trial["binary"] for trial in (file["baseline"], *file["trials"]))
    if any(binary and binary["guards"] is None for binary in binaries):
        vouching.vouch_for(state)
        _renew_identities(state)
    return state


def _state(file: "saved.File") -> State:
    environment, confirmation, interface = file["environment"], file["confirmation"], file["interface"]
    modules = [_module(module) for module in file["edited_modules"]]
    state = State(
        name=file["kernel"],
        objective=file["objective"],
        seed=file["seed"],
        module=_module(file["module"]),
        interface=Interface(interface["frontend"], tuple(interface["signature"]), interface["details"]),
        route=environment["route"],
        ptxas=environment["ptxas"],
        baseline=_record(file["baseline"], modules),
        threads=environment["threads"],
        records=[_record(trial, modules) for trial in file["trials"]],
        setup=_made(Setup, environment["setup"]),
        confirmation=_confirmation(confirmation) if confirmation else None,
        contributions=tuple(_made(Contribution, part) for part in file["contributions"]),
        notes=file["notes"],
        ending=file["ending"],
    )
    records = (state.baseline, *state.records)
    if [record.number for record in records] != list(range(len(records))):
        raise ValueError("its trials are not numbered in order")
    # Trials are built again on request, so the file must name no program and no output for ptxas.
    if not re.fullmatch(r"ptxas \d+(\.\d+)*", state.ptxas):
        raise ValueError("it names a program")
    ptxas.check_options(tuple(flag for record in records for flag in record.recipe.ptxas_options))
    if not state.baseline.build or not state.best.build or environment["arch"] != state.module.arch:
        raise ValueError("a binary is missing, or is for another architecture")
    return state


def _record(trial: "saved.Trial", modules: Sequence[PtxModule]) -> Record:
    controls, stats, binary = trial["controls"], trial["stats"], trial["binary"]
    launch, reshape = _made(Launch, trial["launch"]), _made(Reshape, trial["reshape"])
    functions = tuple(_made(FunctionResources, own) for own in stats["functions"])
    resources = replace(_made(Resources, stats), functions=functions)
    acf, nvcc_acf = (
        bytes.fromhex(text) if text else None for text in (controls["acf"], controls["nvcc_acf"])
    )
    recipe = Recipe(
        ptxas_options=tuple(controls["ptxas_options"]),
        acf=acf,
        nvcc_acf=nvcc_acf,
        parameters=_frozen(sorted(trial["parameters"].items())),
        launch=launch if trial["given_launch"] else None,
    )
    return Record(
        number=trial["number"],
        recipe=recipe.with_steps(*(_made(Step, edit) for edit in trial["edits"])),
        status=trial["status"],
        resources=resources,
        reason=trial["reason"],
        time=trial["time"],
        identity=trial["identity"],
        build=_build(binary, resources, reshape) if binary else None,
        module=None if trial["module"] is None else modules[trial["module"]],
        launch=launch,
        reshape=reshape,
        doubt=trial["doubt"],
    )


def _build(binary: "saved.Binary", resources: Resources, reshape: Reshape | None) -> Build:
    cubin = base64.b64decode(binary["cubin"], validate=True)
    if hashlib.sha256(cubin).hexdigest() != binary["sha256"]:
        raise ValueError("a binary does not match its checksum")
    origin, guards = _made(Origin, binary["origin"]), _guards(binary["guards"] or [])
    return Build(cubin, binary["entry"], origin, resources, guards=guards, reshape=reshape)


def _module(module: "saved.Module") -> PtxModule:
    if module["ptxas"]:
        raise ValueError("it names a program")
    ptxas.check_options(tuple(module["flags"]))
    return PtxModule(
        module["text"],
        module["entry"],
        module["arch"],
        tuple(module["flags"]),
        tuple((name, bytes.fromhex(content)) for name, content in module["links"]),
        module["relocatable"],
        source=_made(CudaSource, module["source"]),
        guards=_guards(module["guards"]),
    )


def _confirmation(confirmation: "saved.Confirmation") -> Confirmation:
    return Confirmation(
        confirmation["number"],
        _made(Speedup, confirmation["speedup"]),
        _frozen(confirmation["error"]),
    )


def _guards(guards: "Sequence[saved.Guard]") -> tuple[Guard, ...]:
    return tuple(Guard.KINDS[guard["kind"]](*_frozen(guard["values"])) for guard in guards)


def _renew_identities(state: State) -> None:
    """An older file's tell its own duplicates, but would not match those of trials to come."""
    records = (state.baseline, *state.records)
    renewed = {
        r.identity: Cubin(r.build.cubin).identity(r.build.entry) for r in records if r.build and r.build.cubin
    }
    state.baseline, *state.records = (
        replace(r, identity=renewed.get(r.identity, r.identity)) for r in records
    )


def _made(kind: Any, fields: Mapping[str, Any] | None) -> Any:
    return None if fields is None else kind(**{name: _frozen(value) for name, value in fields.items()})


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
