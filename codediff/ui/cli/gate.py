"""`codediff stats --against`: compares kernels with a baseline file or with a git revision."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from codediff.api.kernel_diff import diff_of_many
from codediff.render.blocks import Block, Section
from codediff.results.base import Result
from codediff.results.gate_report import GateReport
from codediff.review import baseline, gate


class Gate:
    """It reads its baseline first, so that a mistake there shows before the work, which may take minutes."""

    def __init__(self, against: str, thresholds: Sequence[str]) -> None:
        self._thresholds = gate.thresholds_from(thresholds)
        self.is_revision = not (against.lower().endswith(".json") or os.path.isfile(against))  # noqa: PTH113 - never raises
        self._baseline = baseline.Baseline(against, []) if self.is_revision else baseline.read(against)
        self._diffs: list[Block] = []
        self._remarks: list[str] = []

    def table_of(self, path: Path, options: Mapping[str, Any]) -> Result:
        """The working tree's kernels. The revision's are built beside them, and become the baseline."""
        diff = diff_of_many(path, path, {**options, "revision_1": self._baseline.name}, progress=True)
        assert diff is not None
        before, after = diff._tables
        self._baseline.kernels.extend(baseline.summaries(before.to_dict()))
        self._diffs += diff._diffs(are_open=False)
        self._remarks += diff._remarks
        return after

    def report(self, results: Sequence[Result], with_details: bool = False) -> GateReport:
        kernels = [kernel for result in results for kernel in baseline.summaries(result.to_dict())]
        changes = gate.changes_since(self._baseline, kernels, self._thresholds)
        statistics = (Section("Statistics", list(result._blocks()), open=False) for result in results)
        details = [*self._diffs, *statistics] if with_details else []
        return GateReport(self._baseline.name, changes, self._thresholds, self._remarks, details)
