"""Version 1 kept a fixed set of controls for each trial, one module for all, and no guards or launches."""

from typing import Any


def upgraded(file: dict[str, Any]) -> dict[str, Any]:
    confirmation = file["confirmation"]
    return {
        **file,
        "version": 2,
        "baseline": _trial(file["baseline"]),
        "trials": [_trial(trial) for trial in file["trials"]],
        "confirmation": confirmation and {**confirmation, "error": None},
        "contributions": [],
        "module": {**file["module"], "guards": []},
        "edited_modules": [],
    }


def _trial(trial: dict[str, Any]) -> dict[str, Any]:
    binary = trial["binary"]
    return {
        **trial,
        "edits": _edits(trial["controls"]),
        "parameters": {},
        "launch": None,
        "given_launch": False,
        "reshape": None,
        "module": None,
        "doubt": "",
        "binary": binary and {**binary, "guards": None},
    }


def _edits(controls: dict[str, Any]) -> list[dict[str, Any]]:
    get = controls.get
    threads, blocks = get("max_threads"), get("min_blocks")
    bounds = f".maxntid {threads}" + (f", .minnctapersm {blocks}" if blocks else "")
    edits = [
        ("aligned", get("aligned"), "aligned arrays"),
        ("fixed_block", get("block"), f".reqntid {'×'.join(map(str, get('block') or ()))}"),
        ("launch_bounds", threads and [threads, blocks], bounds),
        ("max_registers", get("max_registers"), f".maxnreg {get('max_registers')}"),
        ("prefetch", get("prefetch"), f"L2::{get('prefetch')}B"),
        ("read_only", get("apart"), "inputs apart from outputs"),
        ("shapes", get("constants"), "fixed shapes"),
        ("shared_spills", get("shared_spills"), "spills to shared memory"),
        ("sign_tests", get("known_signs"), "no needless sign tests"),
    ]
    return [{"name": name, "value": value, "label": label} for name, value, label in edits if value]
