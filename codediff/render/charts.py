"""Charts, in colours that read on light and dark pages. matplotlib is imported when one is drawn."""

import io
import threading
from collections.abc import Sequence
from typing import Any

_drawing = threading.Lock()  # the panel draws on threads, and matplotlib shares its fonts
_INK = "#858b93"
_SERIES = ("#2b83f6", "#e0720c", "#12a89d")
_PARTS = ("#12a89d", "#c2459d", "#e0720c", "#9470e8", "#2b83f6", "#c9a600", "#858b9366")
_DASHES = ("-", "--", ":")


def pressure(series: Sequence[tuple[str, Sequence[int]]]) -> bytes:
    figure, (axes,) = _figure(1, 1.9)
    for number, (label, live) in enumerate(series):
        axes.plot(live, _DASHES[number % 3], color=_SERIES[number % 3], linewidth=1.2, label=_literal(label))
    axes.set(xlabel="instruction", ylabel="live registers", ylim=(0, None), xlim=(0, None))
    if len(series) > 1:
        _legend(axes)
    return _png(figure)


def search(scores: Sequence[tuple[int, float]], label: str, timed: Sequence[tuple[float, int, int]]) -> bytes:
    """The best so far over (trial, score) pairs; and (microseconds, spills, registers), the baseline first."""
    names = {1: "spilled bytes", 2: "registers"}
    varied = [column for column in names if len({trial[column] for trial in timed}) > 1]
    figure, (progress, *scatters) = _figure(1 + len(varied), 2.1)
    numbers, values = [number for number, _ in scores], [value for _, value in scores]
    best = [min(values[: count + 1]) for count in range(len(values))]
    progress.plot(numbers, values, ".", color=_INK, markersize=3, alpha=0.6)
    progress.step(numbers, best, where="post", color=_SERIES[0])
    progress.set(xlabel="trial", ylabel=label)
    progress.locator_params("x", integer=True)
    if values and values[0] > 0:  # the worst trials would flatten all that matters
        progress.set_ylim(best[-1] - 0.05 * values[0], min(max(values), 1.5 * values[0]) + 0.05 * values[0])
    for axes, column in zip(scatters, varied, strict=True):
        near = [trial for trial in timed if trial[0] <= 2 * timed[0][0]]
        axes.plot(
            [trial[column] for trial in near], [trial[0] for trial in near], ".", color=_SERIES[0], alpha=0.5
        )
        axes.plot(timed[0][column], timed[0][0], "x", color=_SERIES[1], markersize=8, label="baseline")
        axes.set(xlabel=names[column], ylabel="time (µs)")
        axes.locator_params("x", integer=True)
        _legend(axes)
    return _png(figure)


def roofline(points: Sequence[tuple[str, float, float]], bandwidth: float, peak: float) -> bytes:
    """(name, operations per byte, operations per second) under a roof of bytes and operations per second."""
    figure, (axes,) = _figure(1, 2.6)
    ridge = peak / bandwidth
    low = min(ridge / 100, *(intensity / 3 for _, intensity, _ in points))
    high = max(ridge * 30, *(intensity * 3 for _, intensity, _ in points))
    axes.loglog([low, ridge, high], [low * bandwidth / 1e9, peak / 1e9, peak / 1e9], color=_INK)
    for number, (label, intensity, rate) in enumerate(points):
        axes.plot(intensity, rate / 1e9, "os"[number % 2], color=_SERIES[number % 3], label=_literal(label))
    axes.set(xlabel="operations per DRAM byte", ylabel="billion operations per second")
    _legend(axes)
    return _png(figure)


def timeline(wall: float, parts: Sequence[tuple[str, Sequence[float]]]) -> bytes:
    """Each part's shares of equal stretches of `wall` seconds, stacked. A part keeps the colour of its position."""
    figure, (axes,) = _figure(1, 1.7)
    scale, unit = (1, "s") if wall >= 1 else (1e3, "ms")
    bins = len(parts[0][1])
    edges, below = [wall * scale * number / bins for number in range(bins + 1)], [0.0] * bins
    for (label, shares), colour in zip(parts, _PARTS, strict=True):
        if label:
            above = [low + share for low, share in zip(below, shares, strict=True)]
            axes.stairs(above, edges, baseline=below, fill=True, color=colour, linewidth=0, label=label)
            below = above
    axes.set(xlabel=f"wall time ({unit})", xlim=(0, edges[-1] or 1), ylim=(0, 1), yticks=())
    axes.spines["left"].set_visible(False)
    figure.legend(
        loc="outside upper center", ncols=len(parts), labelcolor=_INK, fontsize=8, frameon=False,
        handlelength=1, columnspacing=1.2,
    )  # fmt: skip
    return _png(figure)


def _legend(axes: Any) -> None:
    """Above the plot and in a frame, where its markers cannot be taken for data."""
    axes.legend(
        loc="lower right", bbox_to_anchor=(1, 1), ncols=2, labelcolor=_INK, fontsize=8,
        facecolor="none", edgecolor=_INK,
    )  # fmt: skip


def _literal(label: str) -> str:
    """matplotlib reads `$` as maths, and hides labels that start with an underscore."""
    return " " + label.replace("$", r"\$")[:60]


def _figure(columns: int, height: float) -> tuple[Any, list[Any]]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.2, height), layout="constrained")
    all_axes = list(figure.subplots(1, columns, squeeze=False)[0])
    for axes in all_axes:
        axes.tick_params(colors=_INK, labelsize=8, which="both")
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(_INK)
        for axis in (axes.xaxis, axes.yaxis):
            axis.label.set(color=_INK, fontsize=9)
    return figure, all_axes


def _png(figure: Any) -> bytes:
    output = io.BytesIO()
    with _drawing:
        figure.savefig(output, format="png", dpi=130, transparent=True, metadata={"Software": None})
    return output.getvalue()
