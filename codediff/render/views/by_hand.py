"""A finding's `by_hand`, as sentences and blocks of code."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from codediff.analysis.findings import Finding


def by_hand_parts(finding: "Finding", among: Sequence["Finding"]) -> list[tuple[str, bool]]:
    """Each text, and whether it is code. Nothing that the message, or an earlier finding, has said already."""
    if finding.by_hand in finding.message:
        return []
    if next(other for other in among if other.by_hand == finding.by_hand) is not finding:
        return [("By hand: as above.", False)]
    parts = f"By hand: {finding.by_hand}\n".split("\n```\n")
    return [(text.strip("\n"), bool(position % 2)) for position, text in enumerate(parts) if text.strip()]
