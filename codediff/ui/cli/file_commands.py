"""The commands that take files and print results: show, stats, diff and tune; and doctor."""

import argparse
import contextlib
import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import codediff
from codediff.api.arch_advice import arch_advice
from codediff.api.kernel_lists import is_collection
from codediff.api.options import options_by_side
from codediff.frontends.files.sources import source_of
from codediff.model.job import SourceFile
from codediff.results.base import Result
from codediff.results.kernel_table import KernelTable, nothing_built
from codediff.review import baseline, revisions
from codediff.support.files import check_writable
from codediff.support.text import MAX_FILE_BYTES
from codediff.ui.cli import compiler_flags, doctor
from codediff.ui.cli.gate import Gate
from codediff.ui.cli.printing import printing

_NOT_OPTIONS = (
    "command", "files", "json", "output", "exit_code", "against", "threshold", "git", "launcher", "compiler_flags",
)  # fmt: skip


def run(parsed: argparse.Namespace) -> int:
    names, output = getattr(parsed, "files", ()), getattr(parsed, "output", None)
    gate = _gate(parsed)
    if output is not None:
        _check_output(output, parsed)
    options = _options(parsed)
    files = [_target(name, options.get("language")) for name in names]
    options = compiler_flags.merged(options, getattr(parsed, "compiler_flags", ()), files)
    with _advising_arch(files, options):
        if gate and gate.is_revision:
            results: list[Any] = [gate.table_of(Path(name), options) for name in names]
        else:
            results = _results(parsed.command, files, options)
    tunings = results if parsed.command == "tune" else []
    _name_exports(tunings, names)
    saved = results[0]
    try:
        with printing():
            if parsed.json:
                texts = list(map(_json_text, results))
                print("[\n" + ",\n".join(texts) + "\n]" if len(texts) > 1 else texts[0])
            for result in () if parsed.json else results:
                result.show()
        if gate and output and not output.lower().endswith(".json"):
            saved = gate.report(results, with_details=True)
    finally:  # a failure to print loses nothing
        if output:
            print(f"Saved {saved.save(output)}", file=sys.stderr)
        for tuning in tunings:
            if tuning.best.number:
                print(f"Wrote {' and '.join(path.name for path in tuning.export())}", file=sys.stderr)
    return _status(parsed, results, gate)


def _gate(parsed: argparse.Namespace) -> Gate | None:
    against, thresholds = getattr(parsed, "against", None), getattr(parsed, "threshold", None)
    if thresholds and against is None:
        raise codediff.Error("--threshold needs --against.", "Add a baseline or a revision, or leave it out.")
    return None if against is None else Gate(against, thresholds or ())


def _options(parsed: argparse.Namespace) -> dict[str, Any]:
    options = {name: value for name, value in vars(parsed).items() if name not in _NOT_OPTIONS}
    options["command"] = getattr(parsed, "launcher", None)
    if getattr(parsed, "git", None) is not None:
        options["revision_1"], options["revision_2"] = revisions.ends_of(parsed.git)
    return {name: value for name, value in options.items() if value is not None}


@contextlib.contextmanager
def _advising_arch(files: Sequence[Path | SourceFile], options: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except codediff.Error as error:
        for file, own in zip((*files[:1], *files[-1:]), options_by_side(options), strict=False):
            if not is_collection(file) and (advice := arch_advice(file, own, error)):
                raise codediff.Error(error.cause, advice) from None
        raise


def _json_text(result: Result) -> str:
    whole = result.to_dict()
    return baseline.text(whole) if isinstance(result, KernelTable) else json.dumps(whole, indent=1)


def _status(parsed: argparse.Namespace, results: Sequence[Any], gate: Gate | None) -> int:
    if gate:
        report = gate.report(results)
        with printing(), contextlib.redirect_stdout(sys.stderr if parsed.json else sys.stdout):
            print()
            report.show()
        if report.worse:
            return 1
    if all(isinstance(result, KernelTable) and not result.sides for result in results):
        raise nothing_built([row for result in results for row in result._rows])
    return int(getattr(parsed, "exit_code", False) and not results[0].identical)


def _check_output(output: str, parsed: argparse.Namespace) -> None:
    """Refuses a bad `--output` before the work, which may take minutes."""
    names = parsed.files
    if any(_is_same_file(name, output) for name in names):
        raise codediff.Error(f"--output would overwrite the input {output}.", "Name another file.")
    is_one_report = parsed.command == "diff" or (
        getattr(parsed, "against", None) and not output.lower().endswith(".json")
    )
    if len(names) > 1 and not is_one_report and not _is_one_table(parsed.command, names, parsed.route):
        raise codediff.Error("--output holds one result.", "Give one file at a time.")
    check_writable(output)


def _is_one_table(command: str, files: Sequence[object], route: str | None) -> bool:
    return command == "stats" and len(files) == 2 and route != "all" and not any(map(is_collection, files))


def _is_same_file(first: str, second: str) -> bool:
    try:
        return Path(first).samefile(second)
    except OSError:
        return False


def _target(name: str, language: str | None) -> Path | SourceFile:
    """An argument's path; or the source that comes through a pipe, as with `-` or `<(cuobjdump -sass a.out)`."""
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
        return [codediff.code_diff(files[0], files[1] if files[1:] else None, progress=True, **options)]
    if _is_one_table(command, files, options.get("route")):
        return [codediff.cuda_stats(*files, **options)]
    if command == "tune":
        return [codediff.tune(file, progress=True, **options) for file in files]
    if command == "show":
        return [codediff.code_for(file, **options) for file in files]
    return [codediff.cuda_stats(file, progress=True, **options) for file in files]


def _name_exports(tunings: Sequence[codediff.Tuning], files: Sequence[str]) -> None:
    """Gives each search's files a name that is free in the working folder. Its printed command reads those files."""
    taken = (
        {path.stem for suffix in ("ptx", "acf") for path in Path().glob(f"*.{suffix}")} if tunings else set()
    )
    for tuning, file in zip(tunings, files, strict=False):
        name = "stdin" if file == "-" else Path(file).stem
        stems = (f"{name}.tuned{number if number > 1 else ''}" for number in itertools.count(1))
        tuning._stem = next(stem for stem in stems if stem not in taken)
        taken.add(tuning._stem)
