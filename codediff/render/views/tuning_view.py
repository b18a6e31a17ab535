"""A search's result, and a timing of one or two kernels."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

from codediff.analysis.prediction.limit import Reached
from codediff.gpu.messages import Setup
from codediff.gpu.timing import Speedup
from codediff.render import charts
from codediff.render.blocks import Block, Chart, Note, Section, Table, Title, Tone, duration, number
from codediff.render.views.limit_view import reached_note
from codediff.tuning.checks import wording
from codediff.tuning.state import Record, State
from codediff.tuning.winner.decorator import decorator_line, has_decorator

_TRIALS_SHOWN = 10


def view(state: State, command: str, reached: Reached | None = None) -> Iterator[Block]:
    yield from summary(state)
    if reached:
        yield reached_note("The recommended build", reached)
    if state.records:
        yield chart(state)
        yield Section("The best trials", _best_trials(state), open=False)
    if failed := [record for record in state.records if record.status in ("invalid", "rejected")]:
        rows = [(str(record.number), record.status, record.reason) for record in failed[:_TRIALS_SHOWN]]
        yield Section(
            f"Failed trials: {len(failed)}", [Table(("Trial", "Status", "Reason"), rows, "rl")], open=False
        )
    if state.best.number:
        yield Section(
            "To build the best again",
            [Note("export() writes the files that this reads:"), Note(command, "command")],
        )


def _best_trials(state: State) -> list[Block]:
    """The best trials. They are mostly alike, so what all of them have is said once."""
    records = state.ranked()[:_TRIALS_SHOWN]
    first, *others = [record.recipe.labels() for record in records] or [[]]
    shared = [label for label in first if others and all(label in labels for labels in others)]
    table = trial_table(state, records, shared)
    return [Note(f"All of these have: {', '.join(shared)}."), table] if shared else [table]


def summary(state: State, activity: str = "") -> Iterator[Block]:
    """`activity` stands in for the verdict of a search that is still running."""
    goal = "least time" if state.objective == "time" else "fewest spills"
    yield Title(
        state.name, f"search for the {goal} · {state.module.arch} · route {state.route} · {state.ptxas}"
    )
    yield Note(activity) if activity else verdict(state)
    yield trial_table(state, [state.baseline, state.best] if state.best.number else [state.baseline])
    if state.records or state.ending:
        counts = Counter(record.status for record in list(state.records))
        tally = f" ({', '.join(f'{count} {status}' for status, count in counts.items())})" if counts else ""
        trials = "1 trial" if len(state.records) == 1 else f"{len(state.records)} trials"
        yield Note(f"{trials}{tally}. {'' if activity else state.ending}")
    if state.setup and state.confirmation and state.confirmation.number:
        yield Note(f"On {state.setup.gpu}, {state.setup.driver}. Its results are {state.setup.method}.")
    shown = state.recommended if state.recommended.number else state.best
    if not activity and (shown.number or shown.recipe) and not shown.obstacle:
        is_due = shown.needs_check and shown.number == state.recommended.number
        yield Note(wording.what_was_checked(shown) + " `kernel` checks it at its first launch." * is_due)
    yield from _what_it_brought(state)
    if not activity and state.objective == "time" and state.recommended.recipe.edits and has_decorator(state):
        yield Note("To ship these edits to any GPU, put this line above @cuda.jit:")
        yield Note(decorator_line(state), "command")
    yield from (Note(note, "warning") for note in wording.notes(state))


def _what_it_brought(state: State) -> Iterator[Block]:
    if state.confirmation and (error := state.confirmation.error) and any(error):
        yield Note(f"The largest error seen is {error[0]:.2g}, and the largest relative one {error[1]:.2g}.")
    by_spills = state.objective == "spills"
    rows = [
        (part.label, number(part.spills, "B") if by_spills else _times(part.gain), part.by_hand or "")
        for part in state.contributions
    ]
    if rows:
        yield Table(
            ("Change", "Spilled without it" if by_spills else "Time without it", "To do it by hand"),
            rows,
            "lrs",
        )


def _times(gain: float | None) -> str:
    return f"{gain:.2f}×" if gain else number(None)


def verdict(state: State) -> Note:
    best, baseline = state.best, state.baseline
    gain = f"Spill stores go from {baseline.resources.spill_stores} to {best.resources.spill_stores} bytes. "
    gain = gain if best.number and state.objective == "spills" else ""
    if state.confirmation is None:
        unchecked = " Fewer spills can be slower, so time it before you rely on it." if gain else ""
        return Note(f"{gain}Verdict: not measured.{unchecked}")
    if not best.number:
        return Note("Verdict: same. No candidate beat the baseline.")
    advice = "" if state.recommended.number else " Keep the baseline."
    return Note(gain + speedup_sentence(state.confirmation.speedup) + advice, _tone(state.verdict))


def speedup_sentence(speedup: Speedup) -> str:
    low, high = speedup.interval
    return (
        f"Verdict: {speedup.verdict}. {duration(speedup.times[1])} against {duration(speedup.times[0])}: "
        f"a speed-up of {speedup.estimate:.3f} (99% interval {low:.3f} to {high:.3f})."
    )


def _tone(word: str) -> Tone:
    return "good" if word == "faster" else "warning" if word == "slower" else "plain"


def trial_table(state: State, records: Sequence[Record], shared: Sequence[str] = ()) -> Table:
    timed = any(record.time for record in records)
    rows = [
        (
            *(str(record.number or "baseline"), number(record.resources.registers)),
            *(number(record.resources.spill_stores, "B"), number(record.resources.spill_loads, "B")),
            *([duration(record.time)] if timed else []),
            _controls(record, shared),
        )
        for record in records
    ]
    headers = ("Trial", "Registers", "Spill stores", "Spill loads", *(["Time"] if timed else []), "Controls")
    return Table(headers, rows, "lrrrrl" if timed else "lrrrl")


def _controls(record: Record, shared: Sequence[str]) -> str:
    if record.build and not record.number:
        return str(record.build.origin)
    own = [label for label in record.recipe.labels() if label not in shared]
    return ", ".join(own) or ("nothing more" if shared else "default")


def trial_row(record: Record) -> str:
    """One line of a list in a fixed-width font."""
    used = record.resources
    figures = f"{number(used.registers):>3} registers {number(used.spills, 'B'):>8} spilled"
    time = f" {duration(record.time):>9}" if record.time else ""
    reason = f" ({record.reason})" if record.reason else ""
    row = f"{record.number:>4}  {record.status:<9} {figures}{time}  {record.recipe}{reason}"
    return row.replace(" ", "\N{NO-BREAK SPACE}")[:200]


def chart(state: State) -> Chart:
    records = [state.baseline, *state.records]
    scale, label = (1e6, "time (µs)") if state.objective == "time" else (1, "spilled bytes")
    scores = [
        (record.number, score * scale) for record in records if (score := state.score(record)) is not None
    ]
    timed = [(r.time * 1e6, r.resources.spills or 0, r.resources.registers or 0) for r in records if r.time]
    return Chart(functools.partial(charts.search, scores, label, timed), "The best so far at each trial.")


def bench(
    names: Sequence[tuple[str, str]],
    times: Sequence[float],
    noise: Sequence[float],
    speedup: Speedup | None,
    check: Note | None,
    setup: Setup,
) -> Iterator[Block]:
    if speedup:
        is_wrong = check is not None and check.tone == "warning"
        yield Note(speedup_sentence(speedup), "plain" if is_wrong else _tone(speedup.verdict))
    if check:
        yield check
    rows = [
        (name, duration(time), f"±{spread:.2%}", origin)
        for (name, origin), time, spread in zip(names, times, noise, strict=True)
    ]
    yield Table(("Kernel", "Time", "99% interval", "Built by"), rows, "lrrl")
    yield Note(f"On {setup.gpu}, {setup.driver}.")
    yield from (Note(warning, "warning") for warning in setup.warnings if speedup)
