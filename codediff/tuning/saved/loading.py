"""A saved search, read from any released format."""

import base64
import functools
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from codediff.gpu.messages import Setup
from codediff.gpu.timing import Speedup
from codediff.model.binary import Build, CudaSource, PtxModule, Resources
from codediff.model.code import Origin, Source
from codediff.model.errors import Error
from codediff.model.geometry import Launch, LaunchMapping, chained
from codediff.model.guards import Guard
from codediff.model.launch import Interface
from codediff.model.recipe import Recipe, Step
from codediff.support.text import read_bytes
from codediff.tuning.saved import line_info, schema
from codediff.tuning.saved.recovering import recover_guards
from codediff.tuning.saved.validating import validate
from codediff.tuning.state import Check, Confirmation, Contribution, Record, State

if TYPE_CHECKING:
    from codediff.tuning.saved.schema import version_3 as saved


def read(path: str | os.PathLike[str]) -> State:
    try:
        file = schema.checked(json.loads(read_bytes(os.fspath(path), "saved result")), str(path))
        validate(state := _state(file))
        binaries = (trial["binary"] for trial in (file["baseline"], *file["trials"]))
        if any(binary and binary["guards"] is None for binary in binaries):
            recover_guards(state)
    except (
        ValueError,
        KeyError,
        TypeError,
        IndexError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise Error(
            f"{path} is not a whole tuning result: {detail}.",
            "Give a file that Tuning.save or checkpoint= wrote.",
        ) from None
    return state


def _state(file: "saved.File") -> State:
    environment, confirmation, interface = file["environment"], file["confirmation"], file["interface"]
    own, *modules = map(_module, (file["module"], *file["edited_modules"]))
    if environment["arch"] != file["module"]["arch"]:
        raise ValueError("its code is for another architecture")
    return State(
        name=file["kernel"],
        objective=file["objective"],
        seed=file["seed"],
        module=own,
        interface=Interface(interface["frontend"], tuple(interface["signature"]), interface["details"]),
        route=environment["route"],
        ptxas=environment["ptxas"],
        baseline=_record(file["baseline"], modules),
        threads=environment["threads"],
        tolerance=(environment["rtol"], environment["atol"]),
        records=[_record(trial, modules) for trial in file["trials"]],
        setup=_made(Setup, environment["setup"]),
        confirmation=_confirmation(confirmation) if confirmation else None,
        contributions=tuple(_made(Contribution, part) for part in file["contributions"]),
        notes=file["notes"],
        ending=file["ending"],
        line_info=line_info.from_json(file["line_info"], [own, *modules]),
    )


def _record(trial: "saved.Trial", modules: Sequence[PtxModule]) -> Record:
    controls, stats, binary = trial["controls"], trial["stats"], trial["binary"]
    launch, reshape = _made(Launch, trial["launch"]), chained(*_tagged(LaunchMapping.KINDS, trial["mapping"]))
    resources = _made(Resources, stats)
    acf, nvcc_acf = (
        bytes.fromhex(text) if text else None for text in (controls["acf"], controls["nvcc_acf"])
    )
    recipe = Recipe(
        ptxas_options=tuple(controls["ptxas_options"]),
        acf=acf,
        nvcc_acf=nvcc_acf,
        parameters=_frozen(sorted(trial["parameters"].items())),
        launch=launch if trial["given_launch"] else None,
    ).with_steps(*(_made(Step, edit) for edit in trial["edits"]))
    hash(recipe)  # a TypeError, if an object stands among its values
    return Record(
        number=trial["number"],
        recipe=recipe,
        status=trial["status"],
        resources=resources,
        reason=trial["reason"],
        time=trial["time"],
        identity=trial["identity"],
        build=_build(binary, resources, reshape) if binary else None,
        module=None if trial["module"] is None else modules[trial["module"]],
        launch=launch,
        reshape=reshape,
        check=_check(trial["check"]) if trial["check"] else None,
    )


def _check(check: "saved.Check") -> Check:
    return Check(check["inputs"], check["fault"], tuple(Source(**line) for line in check["unchecked"]))


def _build(binary: "saved.Binary", resources: Resources, reshape: LaunchMapping | None) -> Build:
    cubin = base64.b64decode(binary["cubin"], validate=True)
    if hashlib.sha256(cubin).hexdigest() != binary["sha256"]:
        raise ValueError("a binary does not match its checksum")
    origin, guards = _made(Origin, binary["origin"]), _tagged(Guard.KINDS, binary["guards"] or [])
    return Build(cubin, binary["entry"], origin, resources, guards=guards, reshape=reshape)


def _module(module: "saved.Module") -> PtxModule:
    return PtxModule(
        module["text"],
        module["entry"],
        module["arch"],
        tuple(module["flags"]),
        tuple((name, bytes.fromhex(content)) for name, content in module["links"]),
        module["relocatable"],
        source=_made(CudaSource, module["source"]),
        guards=_tagged(Guard.KINDS, module["guards"]),
    )


def _confirmation(confirmation: "saved.Confirmation") -> Confirmation:
    return Confirmation(
        confirmation["number"],
        _made(Speedup, confirmation["speedup"]),
        _validator(tuple[float, float] | None)(confirmation["error"]),
    )


def _tagged(kinds: Mapping[str, Any], things: "Sequence[saved.Tagged]") -> tuple[Any, ...]:
    pairs = ((kinds[thing["kind"]], thing["values"]) for thing in things)
    return tuple(
        _made(kind, dict(zip((f.name for f in fields(kind)), values, strict=True))) for kind, values in pairs
    )


def _made(kind: Any, given: Mapping[str, Any] | None) -> Any:
    """JSON's lists have any length, and the class's own tuples do not."""
    if given is None:
        return None
    return _validator(kind)({name: _frozen(value) for name, value in given.items()})


@functools.cache
def _validator(kind: Any) -> Any:
    import pydantic

    return pydantic.TypeAdapter(kind).validate_python


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
