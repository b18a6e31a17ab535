"""What `capture` returns."""

from collections.abc import Iterator
from typing import Any, Self

from codediff.analysis.findings import Finding
from codediff.model.errors import Error, unknown
from codediff.programs import findings
from codediff.programs.hooks import hooks
from codediff.programs.recorder import Recorder
from codediff.programs.records import CapturedKernel, Transfer
from codediff.render.blocks import Block
from codediff.render.views import capture_view
from codediff.results.base import Result, plain
from codediff.toolchain.device import gpu_arch


class Capture(Result):
    """A program's `kernels`, `transfers` and `findings`. Index it by a kernel's name or position."""

    def __init__(self, max_bytes: int) -> None:
        self._recorder, self._is_open = Recorder(max_bytes), False

    def __enter__(self) -> Self:
        if self._is_open:
            raise Error("This capture is already recording.", "Call capture() again for another.")
        hooks.add(self._recorder)
        self._is_open = True
        return self

    def __exit__(self, *_: object) -> None:
        self._is_open = False
        hooks.remove(self._recorder)
        self._recorder.finish()

    @property
    def kernels(self) -> list[CapturedKernel]:
        """In the order of their first launches."""
        return self._recorder.kernels()

    @property
    def transfers(self) -> list[Transfer]:
        return self._recorder.transfers()

    @property
    def findings(self) -> list[Finding]:
        return findings.find(self.kernels, self.transfers)

    @property
    def computed(self) -> bool:
        """False without a GPU, where kernels are recorded and never run."""
        return gpu_arch() is not None

    def __getitem__(self, key: int | str) -> CapturedKernel:
        """Of several signatures under one name, the one with the most time, or else the most launches."""
        kernels = self.kernels
        if not isinstance(key, str):
            return kernels[key]
        if not kernels:
            raise Error(f"The capture has no kernel, so none is named {key!r}.", "Launch one inside it.")
        named = [kernel for kernel in kernels if kernel.name == key]
        if not named:
            raise unknown("kernel", key, (kernel.name for kernel in kernels))
        return max(named, key=lambda kernel: (kernel.time or 0, kernel.launches))

    def __contains__(self, key: object) -> bool:
        return any(key in (kernel, kernel.name) for kernel in self.kernels)

    def __iter__(self) -> Iterator[CapturedKernel]:
        return iter(self.kernels)

    def __len__(self) -> int:
        return len(self.kernels)

    def to_dict(self) -> dict[str, Any]:
        return {
            "computed": self.computed,
            "kernels": plain(self.kernels),
            "transfers": [{**plain(one), "bandwidth": one.bandwidth} for one in self.transfers],
            "findings": plain(self.findings),
        }

    def _blocks(self) -> Iterator[Block]:
        return capture_view.view(self.kernels, self.transfers, self.findings, self.computed)
