"""The command line's arguments."""

import argparse
import os
import re
from collections.abc import Sequence

import codediff
from codediff.ui.cli import compiler_flags, run


def _block(text: str) -> int | tuple[int, ...]:
    """`256`; or a shape, as `32,16`, `32x16` or `(32, 16)`."""
    if not re.fullmatch(r"[(\[]? *\d+( *[,x×] *\d+)*[, ]*[)\]]?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 256, or a shape such as 32,16")
    sizes = tuple(map(int, re.findall(r"\d+", text)))
    return sizes if len(sizes) > 1 else sizes[0]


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
    ("block", _block, "the block's size or shape, as in 256 or 32,16, where there is no launch"),
    ("language", str, "the file's language, where its name does not say"),
)
_REVIEWING = ("diff", "stats")
_AS_IN_PYTHON = re.compile(
    rf"(?<![\w-])({'|'.join(name.replace('-', '_') for name, *_ in _BUILD_OPTIONS)})=(?=([\"'\w])?)"
)


def parse(words: Sequence[str]) -> argparse.Namespace:
    """After `--` stands a command that launches the kernels; or files, if none stood before it."""
    parser, words = _parser(), list(words)
    if not words or words[0] not in _REVIEWING:
        return compiler_flags.parse(parser, words)
    end = words.index("--") if "--" in words else len(words)
    parsed, rest = compiler_flags.parse(parser, words[:end]), words[end + 1 :]
    has_revision = getattr(parsed, "git", None) is not None
    if not parsed.files and (not has_revision or all(map(os.path.exists, rest))):
        parsed.files, rest = rest, []
    if not (parsed.files or has_revision):
        parser.error("the following arguments are required: PATH")
    parsed.files, parsed.launcher = parsed.files or ["."], rest or None
    return parsed


def spelt_as_flags(advice: str) -> str:
    """Advice names an option as Python does, as in `arch=`."""
    return _AS_IN_PYTHON.sub(lambda match: f"--{match[1].replace('_', '-')}{' ' * bool(match[2])}", advice)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="codediff", description=codediff.__doc__.partition("\n")[0])
    parser.add_argument("--version", action="version", version=f"codediff {codediff.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    purposes = {
        "show": "show a file's code",
        "diff": "compare two files or packages, or one at a revision (--git) or built in two ways (--acf-2, --arch-1, ...)",
        "stats": "registers, spills, instructions and findings",
        "tune": "search for controls that end spills, and write them to the working folder",
    }
    for name, purpose in purposes.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        what = "a file, a folder or a package's name" if name in _REVIEWING else "a file"
        count = "*" if name in _REVIEWING else "+"
        command.add_argument("files", nargs=count, metavar="PATH", help=f"{what}; - is standard input")
        for option, kind, text in _BUILD_OPTIONS:
            command.add_argument(f"--{option}", type=kind, help=text)
            for side in "12" if name in _REVIEWING else "":
                command.add_argument(
                    f"--{option}-{side}", f"--{option}_{side}", type=kind, help=argparse.SUPPRESS
                )
        compiler_flags.add_to(command)
        command.add_argument(
            "--json", action="store_true", help="print JSON; for the statistics of many kernels, a baseline"
        )
        command.add_argument("-o", "--output", metavar="PATH", help="also save it: .html, .md, .json or text")
        if name in ("show", "diff"):
            command.add_argument(
                "--raw", dest="cleanup", action="store_false", help="the compiler's own text"
            )
            command.add_argument("--source", action="store_true", help="interleave source lines")
            command.add_argument("--lines", help="only what these source lines became: 35, 35-40 or 35,52")
            command.add_argument("--stalls", action="store_true", help="show each instruction's stall count")
        if name in _REVIEWING:
            _add_review_options(command, name)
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


def _add_review_options(command: argparse.ArgumentParser, name: str) -> None:
    command.add_argument("--python", metavar="PATH", help="build under another Python, or in its environment")
    command.epilog = "After --, a Python command such as `pytest tests` supplies the kernels' launches."
    if name == "stats":
        command.add_argument(
            "--against",
            metavar="BASE",
            help="exit with 1 if a kernel is worse than in this JSON file or git revision",
        )
        command.add_argument(
            "--threshold",
            action="append",
            metavar="PERCENT",
            help="the growth that --against allows: 10 by default; time=, instructions=, sectors= or passes= sets one",
        )
        return
    command.add_argument("--git", metavar="REVISION", help="compare with the working tree; or main..topic")
    for side in "12":
        command.add_argument(
            f"--python-{side}", f"--python_{side}", metavar="PATH", help=f"the Python of side {side}"
        )
    command.add_argument("--context", type=int, help="unchanged rows kept around a change")
    command.add_argument("--exit-code", action="store_true", help="exit with 1 if they differ")
