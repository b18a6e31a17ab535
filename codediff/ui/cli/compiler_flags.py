"""A compiler's options on the command line, spelt as nvcc spells them."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from codediff.model.errors import Error
from codediff.model.job import SourceFile
from codediff.support.process import flags

_PASSED_ON = re.compile(
    r"--?(?:(?:std|ftz|fmad|prec-div|prec-sqrt|maxrregcount|rdc)=\S+|use_fast_math|G|lineinfo|restrict"
    r"|extra-device-vectorization|cl-[\w=.-]+)"
)
_WITH_FLAGS = re.compile(r"--(?:ptxas-)?options(?:[-_][12])?")


def add_to(command: argparse.ArgumentParser) -> None:
    shared: dict[str, Any] = {"dest": "compiler_flags", "action": "append", "default": []}
    command.add_argument("-D", type="-D{}".format, metavar="NAME[=VALUE]", help="define a macro", **shared)
    command.add_argument("-U", type="-U{}".format, metavar="NAME", help="undefine a macro", **shared)
    command.add_argument("-I", type=_include, metavar="FOLDER", help="look for headers there", **shared)


def parse(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> argparse.Namespace:
    """Parses as argparse does; but an option's value may itself be a flag, and files may stand between options."""
    words: list[str] = []
    for word in arguments:
        if words and _WITH_FLAGS.fullmatch(words[-1]) and words[0] != "run":
            words[-1] += f"={word}"
        else:
            words.append(word)
    parsed, others = parser.parse_known_args(words)
    for word in others:
        if hasattr(parsed, "compiler_flags") and _PASSED_ON.fullmatch(word):
            parsed.compiler_flags = [*parsed.compiler_flags, word]
        elif hasattr(parsed, "files") and not word.startswith("-"):
            parsed.files.append(word)
        else:
            parser.error(f"unrecognized arguments: {word} (a compiler's other options go in --options)")
    return parsed


def merged(
    options: dict[str, Any], given: Sequence[str], files: Sequence[Path | SourceFile]
) -> dict[str, Any]:
    """The options, with all the compiler's flags under `options`. A side's own come after the shared ones."""
    shared = (*given, *flags("--options", options.get("options", ())))
    rest = {name: value for name, value in options.items() if name != "options"}
    sides = [name for name in ("options_1", "options_2") if name in options]
    rest |= {name: (*shared, *flags("--options", options[name])) for name in sides}
    if not shared:
        return rest
    from codediff.api.targets import job_for  # late, since `codediff run` parses its arguments here too
    from codediff.frontends.registry import frontend_for

    compiled = ["options" in frontend_for(job_for(file, options.get("language"))).options for file in files]
    if all(compiled):
        return {**rest, "options": shared}
    if len(files) == 2 and any(compiled):
        return {f"options_{compiled.index(True) + 1}": shared, **rest}
    raise Error(
        f"{' '.join(shared)} is for a compiler of source code, and not every file here is that.",
        "Leave it out. Flags for ptxas go in --ptxas-options.",
    )


def _include(folder: str) -> str:
    return f"-I{Path(folder).absolute()}"
