"""`codediff run`: a script under a capture, a capture and a search, a store's tuned kernels, or `optimize`.

The script keeps standard output and its exit status. Reports go to standard error. Each mode imports only what
it needs, since that time is added to the script's.
"""

import argparse
import contextlib
import runpy
import shlex
import sys
import traceback
from pathlib import Path
from typing import Any

import codediff
from codediff.results.base import Result

# (option, how argparse reads it)
_SEARCH_OPTIONS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("objective", {"choices": ("time", "spills"), "help": "time; without a GPU, spills"}),
    ("budget", {"type": int, "help": "trials for all kernels together; 160 by default"}),
    ("seconds", {"type": float, "help": "a budget in time"}),
    ("seed", {"type": int}),
    (
        "specialize",
        {"action": "store_const", "const": True, "help": "also build for these shapes and integers"},
    ),
    ("inexact", {"action": "store_const", "const": True, "help": "also try edits that change rounding"}),
    ("rtol", {"type": float, "help": "a relative tolerance for the results"}),
    ("atol", {"type": float, "help": "an absolute tolerance for the results"}),
    (
        "no-acfs",
        {"action": "store_const", "const": False, "dest": "search_space", "help": "without CompileIQ"},
    ),
)


def add_command(commands: Any) -> None:
    purpose = "run a Python script, and list, tune or replace the kernels that it launches"
    command = commands.add_parser("run", help=purpose, description=purpose, allow_abbrev=False)
    mode = command.add_mutually_exclusive_group()
    mode.add_argument("--tune", metavar="FOLDER", help="then tune its kernels, and keep the results there")
    mode.add_argument("--apply", metavar="FOLDER", help="launch the winners that are kept there")
    mode.add_argument("--quick", action="store_true", help="launch Numba's kernels quickly, with no search")
    mode.add_argument("--optimize", action="store_true", help="make its hot Numba kernels faster as it runs")
    mode.add_argument("--stats", action="store_true", help="then show its kernels' statistics and findings")
    search = command.add_argument_group("with --tune")
    for option, settings in _SEARCH_OPTIONS:
        search.add_argument(f"--{option}", **settings)
    command.add_argument("--max-bytes", type=int, help="for copies of arguments")
    command.add_argument("-o", "--output", metavar="PATH", help="also save the report: .html, .json or text")
    command.add_argument("script", metavar="SCRIPT")
    command.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS", help="the script's own")


def run(parsed: argparse.Namespace) -> int:
    names = (settings.get("dest", option) for option, settings in _SEARCH_OPTIONS)
    search = {name: getattr(parsed, name) for name in names if getattr(parsed, name) is not None}
    if search and parsed.tune is None:
        raise codediff.Error("The options of a search need --tune.", "Add --tune FOLDER, or leave them out.")
    script = Path(parsed.script)
    if not script.is_file():
        raise codediff.Error(f"The script {script} does not exist.", "Give the path of a Python file.")
    output = parsed.output and Path(parsed.output).absolute()  # the script may change the working folder
    if output and output.exists() and output.samefile(script):
        raise codediff.Error(f"--output would overwrite the script {script}.", "Name another file.")
    folder = None if parsed.tune is None else _store_for_tuning(parsed)
    is_applied = parsed.quick or parsed.optimize or parsed.apply is not None
    watching = codediff.apply(parsed.apply, optimize=parsed.optimize) if is_applied else _capture(parsed)
    with watching:
        status = _execute(script, parsed.arguments)
    report: Result = watching
    _show(report)
    if parsed.stats:
        report = codediff.cuda_stats(watching)
        _show(report)
    if folder and isinstance(watching, codediff.Capture):
        if status:
            print("codediff: The script failed, so nothing is tuned.", file=sys.stderr)
            return status
        if not watching.computed and "objective" not in search:
            print("codediff: With no GPU, the search is for fewer spills.", file=sys.stderr)
        search = {"objective": "time" if watching.computed else "spills", **search}
        report = codediff.tune(watching, store=folder, progress=True, **search)
        _show(report)
        print(
            f"Next: codediff run {shlex.join(['--apply', parsed.tune, parsed.script, *parsed.arguments])}",
            file=sys.stderr,
        )
    if output:
        print(f"Saved {report.save(output)}", file=sys.stderr)
    return status


def _store_for_tuning(parsed: argparse.Namespace) -> Path:
    """Refuses a bad budget or folder before the script runs."""
    from codediff.api.tuning import limits
    from codediff.programs import store

    limits(parsed.budget, parsed.seconds)
    return store.prepare(parsed.tune).absolute()


def _capture(parsed: argparse.Namespace) -> "codediff.Capture":
    from codediff.render.views.next_step import Commands

    capture = codediff.capture() if parsed.max_bytes is None else codediff.capture(max_bytes=parsed.max_bytes)
    capture._ends_process = True
    is_followed_up = parsed.stats or parsed.tune is not None
    capture._commands = (
        None if is_followed_up else Commands.in_shell(shlex.join([parsed.script, *parsed.arguments]))
    )
    return capture


def _execute(script: Path, arguments: list[str]) -> int:
    """Runs the script as `python script` would."""
    argv, sys.argv = sys.argv, [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as exit:
        if exit.code is None or isinstance(exit.code, int):
            return exit.code or 0
        print(exit.code, file=sys.stderr)
        return 1
    except Exception as error:  # the script's own, shown without the frames that started it
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(script):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    finally:
        sys.argv = argv
    return 0


def _show(report: Result) -> None:
    sys.stdout.flush()
    with contextlib.redirect_stdout(sys.stderr):
        report.show()
