"""A search as JSON. docs/format.md describes it; every version ever released must keep loading."""

import base64
import dataclasses
import hashlib
import json
import os
import re
import types
import typing
from collections.abc import Mapping
from typing import Any

from codediff.gpu.messages import Setup
from codediff.model.binary import Build, PtxModule, Resources
from codediff.model.code import Origin
from codediff.model.errors import Error
from codediff.model.job import Controls
from codediff.model.launch import Interface
from codediff.support.files import write_atomically
from codediff.support.text import decode, read_bytes
from codediff.toolchain import ptxas
from codediff.tuning.state import Confirmation, Objective, Record, State, Status

FORMAT = "codediff-tuning"
VERSION = 1
_BINARIES_KEPT = 8  # the others can be built again from their controls


def to_json(state: State) -> dict[str, Any]:
    kept = {state.best.number, *(record.number for record in state.improvements()[:_BINARIES_KEPT])}
    confirmation = state.confirmation
    return {
        "format": FORMAT,
        "version": VERSION,
        "kernel": state.name,
        "objective": state.objective,
        "seed": state.seed,
        "verdict": state.verdict,
        "speedup": confirmation and confirmation.speedup.estimate,
        "interval": confirmation and list(confirmation.speedup.interval),
        "ending": state.ending,
        "notes": list(state.notes),
        "baseline": trial_json(state.baseline, with_binary=True),
        "best": trial_json(state.best, with_binary=False),
        "trials": [trial_json(record, record.number in kept) for record in list(state.records)],
        "confirmation": _dump(confirmation),
        "environment": {
            "arch": state.module.arch,
            "route": state.route,
            "ptxas": state.ptxas,
            "threads": state.threads,
            "code": state.code,
            "setup": _dump(state.setup),
        },
        "interface": _dump(dataclasses.replace(state.interface, live=None)),
        "module": _dump(dataclasses.replace(state.module, ptxas=None)),
    }


def trial_json(record: Record, with_binary: bool) -> dict[str, Any]:
    return {
        **{name: getattr(record, name) for name in ("number", "status", "reason", "time", "identity")},
        "controls": _dump(record.controls),
        "stats": _dump(record.resources),
        "binary": _dump_build(record.build) if record.build and with_binary else None,
    }


def write(state: State, path: str | os.PathLike[str]) -> None:
    write_atomically(path, json.dumps(to_json(state)).encode())


def read(path: str | os.PathLike[str]) -> State:
    damaged = "Give a file that Tuning.save or checkpoint= wrote."
    try:
        data = json.loads(decode(read_bytes(os.fspath(path), "saved result")))
        if data["format"] != FORMAT:
            raise ValueError("it has another format")
        if data["version"] > VERSION:
            raise Error(
                f"{path} has format version {data['version']}, and this codediff reads up to {VERSION}.",
                "Upgrade codediff.",
            )
        return _state(data)
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise Error(f"{path} is not a whole tuning result: {detail}.", damaged) from None


def _state(data: Mapping[str, Any]) -> State:
    environment = data["environment"]
    state = State(
        name=_load(str, data["kernel"]),
        objective=_load(Objective, data["objective"]),
        seed=_load(int, data["seed"]),
        module=_load(PtxModule, data["module"]),
        code=_load(str, environment["code"]),
        interface=dataclasses.replace(_load(Interface, data["interface"]), live=None),
        route=_load(typing.Literal["ptxas", "rdc", "nvcc"], environment["route"]),
        ptxas=_load(str, environment["ptxas"]),
        baseline=_record(data["baseline"]),
        threads=_load(int | None, environment["threads"]),
        records=[_record(trial) for trial in data["trials"]],
        setup=_load(Setup | None, environment["setup"]),
        confirmation=_load(Confirmation | None, data["confirmation"]),
        notes=list(_load(tuple[str, ...], data["notes"])),
        ending=_load(str, data["ending"]),
    )
    if [record.number for record in (state.baseline, *state.records)] != list(range(len(state.records) + 1)):
        raise ValueError("its trials are not numbered in order")
    # Trials are built again on request, so the file must name no program and no output for ptxas.
    if state.module.ptxas or not re.fullmatch(r"ptxas \d+(\.\d+)*", state.ptxas):
        raise ValueError("it names a program")
    flags = (flag for record in (state.baseline, *state.records) for flag in record.controls.ptxas_options)
    ptxas.check_options((*state.module.flags, *flags))
    if not state.baseline.build or not state.best.build or environment["arch"] != state.module.arch:
        raise ValueError("a binary is missing, or is for another architecture")
    return state


def _record(trial: Mapping[str, Any]) -> Record:
    resources, binary = _load(Resources, trial["stats"]), trial["binary"]
    build = None
    if binary is not None:
        cubin = base64.b64decode(binary["cubin"], validate=True)
        if hashlib.sha256(cubin).hexdigest() != binary["sha256"]:
            raise ValueError("a binary does not match its checksum")
        build = Build(cubin, _load(str, binary["entry"]), _load(Origin, binary["origin"]), resources)
    return Record(
        number=_load(int, trial["number"]),
        controls=_load(Controls, trial["controls"]),
        status=_load(Status, trial["status"]),
        resources=resources,
        reason=_load(str, trial["reason"]),
        time=_load(float | None, trial["time"]),
        identity=_load(str, trial["identity"]),
        build=build,
    )


def _dump_build(build: Build) -> dict[str, Any]:
    cubin = build.cubin or b""
    digest = hashlib.sha256(cubin).hexdigest()
    return {
        "entry": build.entry,
        "origin": _dump(build.origin),
        "sha256": digest,
        "cubin": base64.b64encode(cubin).decode(),
    }


def _dump(value: Any) -> Any:
    """Bytes become hex, which is also how CompileIQ spells an ACF."""
    if dataclasses.is_dataclass(value):
        return {field.name: _dump(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: _dump(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_dump(item) for item in value]
    return value.hex() if isinstance(value, bytes) else value


def _load(kind: Any, value: Any) -> Any:
    """A value of a declared type. Only the types named in this module's callers are ever made."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _load(arguments[0], value)
    if origin is tuple and isinstance(value, list):
        kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return tuple(_load(*pair) for pair in zip(kinds, value, strict=True))
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        hints = typing.get_type_hints(kind)
        return kind(**{name: _load(hints[name], item) for name, item in value.items()})
    if kind is bytes:
        return bytes.fromhex(value)
    if (
        kind is Any
        or (origin is typing.Literal and value in arguments)
        or (origin is Mapping and isinstance(value, dict))
    ):
        return value
    if origin is None and isinstance(value, int | float if kind is float else kind):
        return value
    raise ValueError(f"{str(value)[:40]!r} stands where {kind} belongs")
