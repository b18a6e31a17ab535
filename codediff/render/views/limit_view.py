"""A predicted time and its causes, and how near a measured time is to the hardware's limit."""

from collections.abc import Iterator

from codediff.analysis.prediction.limit import CAUSES, Limit, Reached
from codediff.render.blocks import Block, Note, Section, Table, duration, number

_BAR_WIDTH = 30
_NEAR = 80  # percent of a unit's speed, which few kernels pass


def _roughly(seconds: float) -> str:
    return duration(float(f"{seconds:.2g}"))


def predicted_time(limit: Limit | None) -> str:
    return f"{'perhaps' if limit.is_guess else 'about'} {_roughly(limit.seconds)}" if limit else number(None)


def bars(limit: Limit | None) -> Iterator[Block]:
    if limit is None:
        return
    guess = (
        " That is a guess, since the arguments do not tell how much work it does." if limit.is_guess else ""
    )
    sentence = (
        f"On {limit.gpu} it should take {predicted_time(limit)}, limited by {CAUSES[limit.by]}.{guess} "
        "Each bar is the time that one cause would take alone, so only shortening the longest helps much."
    )
    rows = [
        (CAUSES[cause][0].upper() + CAUSES[cause][1:], _roughly(time), "█" * length or "▏")
        for cause, time in limit.times.items()
        if (length := round(_BAR_WIDTH * time / limit.times[limit.by])) or time >= 1e-7
    ]
    yield Section("Predicted time", [Note(sentence), Table((), rows, "lrc")])


def reached_note(subject: str, reached: Reached) -> Note:
    percent = 5 * round(20 * reached.share)
    sentence = f"{subject} reaches about {percent}% of the limit that is set by {CAUSES[reached.unit]}."
    if percent < _NEAR:
        return Note(sentence)
    less = "Only moving fewer bytes" if reached.unit == "dram" else "Only code that needs less of it"
    return Note(f"{sentence} {less} can make it much faster.")
