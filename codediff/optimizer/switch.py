"""The environment variable that turns `optimize` off, or has it report."""

import os

VARIABLE = "CODEDIFF_OPTIMIZE"


def is_off() -> bool:
    return _value() in ("0", "off", "false", "no")


def wants_report() -> bool:
    return _value() == "report"


def _value() -> str:
    return os.environ.get(VARIABLE, "").strip().lower()
