"""The command line. Exit status: 0 for success, 2 for a user's error, 1 for a difference under --exit-code
or a kernel that got worse under --against."""

import argparse
import contextlib
import io
import itertools
import json
import os
import re
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import codediff
from codediff.api.kernel_lists import is_python_file
from codediff.frontends.files.sources import source_of
from codediff.model.job import SourceFile
from codediff.render.segments import printable
from codediff.results.base import Result
from codediff.support.files import check_writable
from codediff.support.process import MORE_MEMORY
from codediff.support.text import MAX_FILE_BYTES
from codediff.ui.cli import compiler_flags, demo, doctor, regressions, run

# (option, type, help)
_BUILD_OPTIONS = (
    ("type", str, "the stage: ptx, sass, stats, ..."),
    ("arch", str, "sm_90, gfx942, ...; by default the file's own"),
    ("acf", str, "an Advanced Controls File"),
    ("route", str, "ptxas, rdc, nvjitlink, nvcc, driver or driver_link; for stats, also all"),
    ("ptxas", str, "another ptxas, by path or version"),
    ("ptxas-options", str, "more flags for ptxas, as in --ptxas-options=-O2"),
    ("options", str, "more flags for a source file's compiler, as in --options='-std=c++17 -DN=4'"),
    ("entry", str, "the kernel to take from a file that holds several"),
    ("max-registers", int, "a register cap"),
    (
        "edits",
        lambda names: names.split(","),
        "edits to apply, as in --edits sign_tests,prefetch or --edits exact",
    ),
    ("block", int, "threads in a block, for occupancy"),
    ("language", str, "the file's language, where its name does not say"),
)
_NO_MEMORY = re.compile(
    r"\nMemoryError|[Cc]annot allocate memory|failed to map segment|can't start new thread"
)
_NOT_OPTIONS = ("command", "files", "json", "output", "exit_code", "against", "compiler_flags")


def main(arguments: Sequence[str] | None = None) -> int:
    parsed = compiler_flags.parse(_parser(), sys.argv[1:] if arguments is None else arguments)
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", lambda **_: None)(errors="replace")
    try:
        return _run(parsed)
    except codediff.Error as error:
        return _complain(error)
    except (MemoryError, ImportError, RuntimeError, OSError) as error:
        if not _NO_MEMORY.search("".join(traceback.format_exception(error))):
            raise
        return _complain(codediff.Error("There is not enough memory for this.", MORE_MEMORY))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _complain(error: codediff.Error) -> int:
    print(*map(printable, f"codediff: {error}".split("\n")), sep="\n", file=sys.stderr)
    return 2


@contextlib.contextmanager
def _printing() -> Iterator[None]:
    """A reader that stops early, as `head` does, is no failure and leaves the exit status as it is."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again at exit
        if not isinstance(error, BrokenPipeError):
            raise codediff.Error(
                f"Could not write to standard output: {error.strerror}.",
                "Free some space, or send it elsewhere.",
            ) from None


def _run(parsed: argparse.Namespace) -> int:
    if parsed.command == "run":
        return run.run(parsed)
    if parsed.command == "demo":
        with _printing():
            demo.run()
        return 0
    options = {
        name: value for name, value in vars(parsed).items() if name not in _NOT_OPTIONS and value is not None
    }
    names, output = getattr(parsed, "files", ()), getattr(parsed, "output", None)
    against = getattr(parsed, "against", None)
    baseline = None if against is None else regressions.Baseline(against)
    if output is not None:
        _check_output(output, parsed)
    files = [_target(name, options.get("language")) for name in names]
    options = compiler_flags.merged(options, getattr(parsed, "compiler_flags", ()), files)
    results = _results(parsed.command, files, options)
    tunings = results if parsed.command == "tune" else []
    _name_exports(tunings, names)
    try:
        with _printing():
            if parsed.json:
                dicts = [result.to_dict() for result in results]
                print(json.dumps(dicts if len(dicts) > 1 else dicts[0], indent=1))
            for result in () if parsed.json else results:
                result.show()
    finally:  # a failure to print loses nothing
        if output:
            print(f"Saved {results[0].save(output)}", file=sys.stderr)
        for tuning in tunings:
            if tuning.best.number:
                print(f"Wrote {' and '.join(path.name for path in tuning.export())}", file=sys.stderr)
    if baseline:
        report = io.StringIO()
        status = baseline.report([result.to_dict() for result in results], report)
        with _printing():
            (sys.stderr if parsed.json else sys.stdout).write(report.getvalue())
        return status
    return int(getattr(parsed, "exit_code", False) and not results[0].identical)


def _check_output(output: str, parsed: argparse.Namespace) -> None:
    """Before the work, which may take minutes."""
    names = parsed.files
    if any(_is_same_file(name, output) for name in names):
        raise codediff.Error(f"--output would overwrite the input {output}.", "Name another file.")
    if len(names) > 1 and parsed.command != "diff" and not _is_one_table(parsed.command, names, parsed.route):
        raise codediff.Error("--output holds one result.", "Give one file at a time.")
    check_writable(output)


def _is_one_table(command: str, files: Sequence[object], route: str | None) -> bool:
    return command == "stats" and len(files) == 2 and route != "all" and not any(map(is_python_file, files))


def _is_same_file(first: str, second: str) -> bool:
    try:
        return Path(first).samefile(second)
    except OSError:
        return False


def _target(name: str, language: str | None) -> Path | SourceFile:
    """A path; or what comes through a pipe, as with `-` or the shell's `<(cuobjdump -sass a.out)`."""
    try:
        if name != "-" and not Path(name).is_fifo():
            return Path(name)
        with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as pipe:
            data = pipe.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise codediff.Error(
            f"{name} cannot be read: {error.strerror}.", "Check its name and permissions."
        ) from None
    if len(data) > MAX_FILE_BYTES:
        raise codediff.Error(
            f"{name} has over {MAX_FILE_BYTES:,} bytes.", "Cut it down to the kernel of interest."
        )
    return source_of(data, name, language)


def _results(command: str, files: list[Path | SourceFile], options: dict[str, Any]) -> list[Any]:
    if command == "doctor":
        return [doctor.Report()]
    if command == "diff":
        if len(files) > 2:
            raise codediff.Error(
                f"diff takes one or two files, and has {len(files)}.", "Compare two at a time."
            )
        if len(files) == 1 and "acf" in options and not any(name.endswith(("_1", "_2")) for name in options):
            options["acf_2"] = options.pop("acf")  # without and with it
        return [codediff.code_diff(files[0], files[1] if files[1:] else None, **options)]
    if _is_one_table(command, files, options.get("route")):
        return [codediff.cuda_stats(*files, **options)]
    if command == "tune":
        return [codediff.tune(file, progress=True, **options) for file in files]
    results: list[Result] = [
        (codediff.code_for if command == "show" else codediff.cuda_stats)(file, **options) for file in files
    ]
    return results


def _name_exports(tunings: Sequence[codediff.Tuning], files: Sequence[str]) -> None:
    """In the working folder, under names that no file has. Each result's command then reads those files."""
    taken = (
        {path.stem for suffix in ("ptx", "acf") for path in Path().glob(f"*.{suffix}")} if tunings else set()
    )
    for tuning, file in zip(tunings, files, strict=False):
        name = "stdin" if file == "-" else Path(file).stem
        stems = (f"{name}.tuned{number if number > 1 else ''}" for number in itertools.count(1))
        tuning._stem = next(stem for stem in stems if stem not in taken)
        taken.add(tuning._stem)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="codediff", description=codediff.__doc__.partition("\n")[0])
    parser.add_argument("--version", action="version", version=f"codediff {codediff.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    purposes = {
        "show": "show a file's code",
        "diff": "compare two files, or one built in two ways (--acf-2, --arch-1, ...)",
        "stats": "registers, spills, instructions and findings",
        "tune": "search for controls that end spills, and write them to the working folder",
    }
    for name, purpose in purposes.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        command.add_argument("files", nargs="+", metavar="FILE", help="a path, or - for standard input")
        for option, kind, text in _BUILD_OPTIONS:
            command.add_argument(f"--{option}", type=kind, help=text)
            for side in "12" if name in ("diff", "stats") else "":
                command.add_argument(
                    f"--{option}-{side}", f"--{option}_{side}", type=kind, help=argparse.SUPPRESS
                )
        compiler_flags.add_to(command)
        command.add_argument("--json", action="store_true", help="print JSON")
        command.add_argument("-o", "--output", metavar="PATH", help="also save it: .html, .json or text")
        if name in ("show", "diff"):
            command.add_argument(
                "--raw", dest="cleanup", action="store_false", help="the compiler's own text"
            )
            command.add_argument("--source", action="store_true", help="interleave source lines")
            command.add_argument("--lines", help="only what these source lines became: 35, 35-40 or 35,52")
            command.add_argument("--stalls", action="store_true", help="show each instruction's stall count")
        if name == "stats":
            command.add_argument(
                "--against", metavar="JSON", help="exit with 1 if a kernel is worse than there"
            )
        if name == "diff":
            command.add_argument("--context", type=int, help="unchanged rows kept around a change")
            command.add_argument("--exit-code", action="store_true", help="exit with 1 if they differ")
        if name == "tune":
            command.add_argument("--objective", help="spills; a file has no launch to time")
            command.add_argument("--budget", type=int, help="trials; 160 by default")
            command.add_argument("--seconds", type=float, help="a budget in time")
            command.add_argument("--seed", type=int)
            command.add_argument("--acfs", metavar="PATH", help="a folder or zip of ready-made ACFs")
            command.add_argument(
                "--search-space", metavar="PATH", help="a local search space, or nvcc, or both"
            )
            command.add_argument(
                "--no-acfs",
                dest="search_space",
                action="store_const",
                const=False,
                help="search edits and flags alone",
            )
            command.add_argument(
                "--checkpoint", metavar="PATH", help="keep the search there, and resume from it"
            )
    run.add_command(commands)
    commands.add_parser("demo", help="inspect, tune and diff a kernel that spills")
    checks = commands.add_parser("doctor", help="say what works here, and how to fix the rest")
    checks.add_argument("--json", action="store_true", help="print JSON")
    return parser
