"""The command that a capture's report ends with."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from codediff.programs.records import CapturedKernel
from codediff.render.blocks import Block, Note, Section

_WORTHWHILE = 0.05  # of the wall time


class Commands(NamedTuple):
    """Each step as it is written where the capture was made."""

    inspect: str
    tune: str
    quicken: str
    capture_again: str

    @classmethod
    def in_python(cls) -> "Commands":
        return cls(
            "codediff.cuda_stats(run)",
            'codediff.tune(run, objective="time", store="tuned")',
            "with codediff.apply():\n    ...  # the program, unchanged",
            "with codediff.capture() as run:\n    ...  # the program, unchanged",
        )

    @classmethod
    def in_notebook(cls, variable: str) -> "Commands":
        return cls(
            f"%cuda_stats {variable}",
            f'%cuda_tune objective="time" store="tuned" {variable}',
            "import codediff\ncodediff.apply()  # then run the program again",
            f"%%cuda_capture {variable}",
        )

    @classmethod
    def in_shell(cls, script: str) -> "Commands":
        """`script` has its arguments, and is quoted."""
        return cls(
            *(f"codediff run {option}{script}" for option in ("--stats ", "--tune tuned ", "--quick ", ""))
        )


def blocks(
    commands: Commands,
    kernels: Sequence[CapturedKernel],
    split: Mapping[str, float] | None,
    quickened: float,
) -> Iterator[Block]:
    """`split` is None unless the account is whole. `quickened` is the most that quick launches could save."""
    if kernels:
        reason, command = _choice(commands, kernels, split, quickened)
        yield Section("Next step", [Note(f"{reason}:"), Note(command, "command")])


def _choice(
    commands: Commands,
    kernels: Sequence[CapturedKernel],
    split: Mapping[str, float] | None,
    quickened: float,
) -> tuple[str, str]:
    if not any(kernel.time for kernel in kernels):
        return "See each kernel's registers, spills and findings", commands.inspect
    if split is None:
        return "Tune the kernels that were seen", commands.tune
    wall = sum(split.values())
    tunable = split["gpu"] * sum(kernel.share or 0 for kernel in kernels)
    if quickened > max(4 * tunable, _WORTHWHILE * wall):
        return "Run it with quick launches, which need no search", commands.quicken
    if tunable > _WORTHWHILE * wall:
        return f"Tune its kernels, which take {tunable / wall:.0%} of the wall time", commands.tune
    if split["compiling"] > max(tunable, quickened):
        return "Capture a second or a longer run, in which compiling counts for less", commands.capture_again
    return (
        f"See their findings, though the kernels above take only {tunable / wall:.1%} of the time",
        commands.inspect,
    )
