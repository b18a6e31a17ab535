"""Version 2 checked a binary on the given call alone, and kept its tolerance only in words."""

import re
from typing import Any

_TOLERANCE = re.compile(r"rtol=(\S+), atol=(\S+)")
_DEVICE_ADDRESSES = range(2**45 + 1, 2**47 - 1)  # where Linux maps a GPU's memory


def upgraded(file: dict[str, Any]) -> dict[str, Any]:
    environment, setup = file["environment"], file["environment"]["setup"]
    is_noise = setup and any("varies from run to run" in warning for warning in setup["warnings"])
    match = _TOLERANCE.search(setup["method"]) if setup and not is_noise else None
    rtol, atol = map(float, match.groups()) if match else (None, None)
    return {
        **file,
        "version": 3,
        "line_info": {"modules": [], "sources": []},
        "baseline": _trial(file["baseline"]),
        "trials": [_trial(trial) for trial in file["trials"]],
        "environment": {**environment, "rtol": rtol, "atol": atol},
        "interface": _interface(file["interface"], file["module"]["text"]),
    }


def _trial(trial: dict[str, Any]) -> dict[str, Any]:
    """`doubt` said why a binary that came from version 1 must not be launched."""
    fault = (
        trial["doubt"]
        and f"An earlier release made it, and today's analysis cannot confirm its guards. {trial['doubt']}"
    )
    reshape = trial["reshape"]
    return {
        **trial,
        "check": {"inputs": 0, "fault": fault, "unchecked": []} if fault else None,
        "mapping": [{"kind": "reshape", "values": [reshape["block"], reshape["axes"]]}] if reshape else [],
    }


def _interface(interface: dict[str, Any], ptx: str) -> dict[str, Any]:
    """A file that began as version 1 does not say whether Numba's code holds an address, so any number like one counts."""
    if interface["frontend"] != "numba_cuda":
        return interface
    numbers = map(int, re.findall(r"\b\d{14,15}\b", ptx))
    guess = {"holds_addresses": any(number in _DEVICE_ADDRESSES for number in numbers)}
    return {**interface, "details": {**guess, **interface["details"]}}
