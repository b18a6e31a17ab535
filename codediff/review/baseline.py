"""The baseline that `codediff stats --json` writes and `--against` reads: a few lines a kernel, in a stable order."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from codediff.model.errors import Error
from codediff.review.summary import Summary, portable, summary_of
from codediff.support.text import read_bytes

FORMAT = 2
_LINES = (
    ("kernel", "module", "label", "variant", "arch", "tool"),
    (
        "registers",
        "vgprs",
        "spill_stores",
        "spill_loads",
        "vgpr_spills",
        "sgpr_spills",
        "stack",
        "shared",
        "occupancy",
    ),
    ("instructions", "global_sectors", "shared_passes", "limit"),
)
_INNER_KEYS = {"occupancy": ("block", "ratio"), "limit": ("seconds", "by", "gpu")}
# The release that wrote format 1 knew these findings, so such a file says nothing of any other.
_KINDS_OF_FORMAT_1 = frozenset({
    "bank_conflict", "fp64", "ignored_option", "index_overhead", "launch", "local_array", "loop_overhead",
    "narrow_access", "no_tensor_cores", "occupancy", "ptxas", "relocatable", "slow_atomic", "slow_division",
    "small_grid", "spill", "uncoalesced",
})  # fmt: skip


class Baseline(NamedTuple):
    name: str  # a file's, or a revision's
    kernels: list[Summary]
    kinds: frozenset[str] | None = (
        None  # the findings that its writer looked for, if an older release wrote it
    )


def read(path: str) -> Baseline:
    try:
        content = json.loads(read_bytes(path, "baseline"))
        results = content if isinstance(content, list) else [content]
        if (newest := max(result.get("format", 1) for result in results)) > FORMAT:
            raise Error(f"{path} has format {newest}, from a later codediff.", "Upgrade, or write it again.")
        kernels = [kernel for result in results for kernel in summaries(result)]
        if not kernels:
            raise ValueError("it is empty")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise Error(
            f"{path} is not the statistics of any kernels ({type(error).__name__}: {str(error)[:100]}).",
            f"Write it with: codediff stats PATH --json > {path}",
        ) from None
    return Baseline(path, kernels, _KINDS_OF_FORMAT_1 if all(map(_is_format_1, results)) else None)


def _is_format_1(result: Mapping[str, Any]) -> bool:
    """Whole statistics have no number. Today's are told by their predicted time."""
    return "format" not in result and not any("limit" in side for side in result.get("sides", [result]))


def summaries(result: Mapping[str, Any]) -> Iterator[Summary]:
    """The kernels' summaries, from one kernel's statistics as JSON or a table's."""
    yield from map(summary_of, result.get("sides", [result]))
    for label, reason in result.get("skipped", {}).items():
        qualified, _, variant = re.sub(r" #\d+$", "", portable(label)).partition(" (")
        module, _, name = qualified.rpartition(".")
        yield Summary(name, portable(label), module, variant.removesuffix(")"), reason=reason.strip())


def text(table: Mapping[str, Any]) -> str:
    """A table's JSON, cut down to what is compared."""
    sides = sorted(table["sides"], key=lambda side: (side["module"], side["kernel"], portable(side["label"])))
    reasons = {portable(label): portable(_gist(reason)) for label, reason in table["skipped"].items()}
    skipped = [f" {json.dumps(label)}: {json.dumps(reasons[label])}" for label in sorted(reasons)]
    kernels, others = (
        ",\n".join(lines) + "\n" * bool(lines) for lines in (list(map(_kernel, sides)), skipped)
    )
    return f'{{"format": {FORMAT}, "sides": [\n{kernels}], "skipped": {{\n{others}}}}}'


def _kernel(side: Mapping[str, Any]) -> str:
    kept = {name: value for name, value in side.items() if value is not None or name == "arch"}
    kept |= {name: portable(side[name]) for name in ("label", "variant")}
    for name in _INNER_KEYS.keys() & kept.keys():
        kept[name] = {key: _rounded(key, side[name][key]) for key in _INNER_KEYS[name]}
    lines = [
        ", ".join(f'"{name}": {json.dumps(kept[name])}' for name in names if name in kept) for names in _LINES
    ]
    findings = sorted((kind, line) for kind, line, _ in summary_of(side).findings)
    listed = ",".join(
        f"\n   {json.dumps({'kind': kind, 'source': {'text': line}})}" for kind, line in findings
    )
    return " {" + ",\n  ".join(filter(None, lines)) + f', "findings": [{listed}]}}'


def _rounded(key: str, value: Any) -> Any:
    return float(f"{value:.3g}") if key == "seconds" else value


def _gist(reason: str) -> str:
    """Its first sentence or line, without the line number that any edit above would change."""
    return re.sub(r" on line \d+", "", re.split(r"(?<=\.) |\n", reason)[0])
