"""Runs a user's Python command, such as `pytest tests`, inside this process, so that a capture sees its launches."""

import importlib.metadata
import importlib.util
import os
import re
import runpy
import shlex
import shutil
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from codediff.model.errors import Error

_PYTHON = re.compile(r"python[\d.]*(\.exe)?")
_HARMLESS_FLAGS = ("-u", "-B")


def run(command: Sequence[str]) -> int:
    """Its exit status. A command that fails has still made the launches before its failure."""
    name, start, arguments = _program(command)
    is_xdist_off = "no:xdist" in " ".join(arguments) or os.environ.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    if name == "pytest" and importlib.util.find_spec("xdist") and not is_xdist_off:
        arguments = [*arguments, "-n0"]  # a capture does not see other processes
    sys.argv, sys.dont_write_bytecode = [name, *arguments], True
    try:
        start()
    except SystemExit as exit:
        if isinstance(exit.code, int | None):
            return int(exit.code or 0)
        print(exit.code, file=sys.stderr)
        return 1
    except Exception:  # the command's own
        traceback.print_exc()
        return 1
    return 0


def _program(command: Sequence[str]) -> tuple[str, Callable[[], object], list[str]]:
    """A command's name, the function that starts it as Python would, and its arguments."""
    words = list(command)
    has_python = _PYTHON.fullmatch(Path(words[0]).name)
    while has_python and words and (len(words) == len(command) or words[0] in _HARMLESS_FLAGS):
        words.pop(0)
    match words:
        case ["-m", module, *arguments] if has_python:
            sys.path.insert(0, str(Path.cwd()))
            return module, lambda: runpy.run_module(module, run_name="__main__", alter_sys=True), arguments
        case ["-c", code, *arguments] if has_python:
            sys.path.insert(0, str(Path.cwd()))
            return "-c", lambda: exec(code, {"__name__": "__main__"}), arguments
        case [script, *arguments] if Path(script).is_file() and (has_python or script.endswith(".py")):
            sys.path.insert(0, str(Path(script).resolve().parent))
            return (
                script,
                lambda: runpy.run_path(str(Path(script).absolute()), run_name="__main__"),
                arguments,
            )
        case [program, *arguments] if not has_python:
            for point in importlib.metadata.entry_points(group="console_scripts", name=Path(program).name):
                return point.name, lambda: sys.exit(point.load()()), arguments  # noqa: B023 - the loop ends here
    is_found = has_python or shutil.which(command[0])
    raise Error(
        f"The command `{shlex.join(command)}` {'is not a Python program that exists' if is_found else 'was not found'}.",
        "Give `python script.py`, `python -m module`, or an installed package's program such as `pytest`.",
    )
