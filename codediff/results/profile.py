"""One or two kernels under Nsight Compute."""

from collections.abc import Iterable, Sequence
from typing import Any

from codediff.analysis.counters import Counters
from codediff.render.blocks import Block
from codediff.render.views import profile_view
from codediff.results.base import Result, plain


class Profile(Result):
    """`kernels`, each with its counters; and the last one's `verdict` and `findings`. It saves as `.ncu-rep` too."""

    def __init__(self, kernels: Sequence[Counters], report: bytes) -> None:
        self._report = report
        self.kernels = list(kernels)
        self.verdict, self.findings = kernels[-1].verdict, kernels[-1].findings

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(vars(self)))

    def _blocks(self) -> Iterable[Block]:
        return profile_view.view(self.kernels)

    def _file_content(self, suffix: str) -> bytes:
        return self._report if suffix == ".ncu-rep" else super()._file_content(suffix)
