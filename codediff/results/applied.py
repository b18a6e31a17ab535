"""What `apply` and `optimized` return."""

import functools
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from codediff.model.errors import unknown
from codediff.optimizer import kernels as optimized_kernels
from codediff.optimizer import standby, switch
from codediff.optimizer.options import Options
from codediff.programs.hooks import hooks
from codediff.programs.server import AppliedKernel, Server
from codediff.render.blocks import Block, Note, Table, Title, counted, number, shortened
from codediff.results.base import Result, plain

if TYPE_CHECKING:
    from codediff.tuning.state import State

_open_ended: dict[Path | None, "Applied"] = {}  # those in force without a `with` block


class _LaunchReport(Result):
    @property
    @abstractmethod
    def kernels(self) -> list[AppliedKernel]:
        """Each with its `launches`, those `served`, and the `reasons` for the others."""

    @property
    def launches(self) -> int:
        return sum(kernel.launches for kernel in self.kernels)

    @property
    def served(self) -> int:
        return sum(kernel.served for kernel in self.kernels)

    @property
    def quick(self) -> int:
        return sum(kernel.quick for kernel in self.kernels)

    def __getitem__(self, key: int | str) -> AppliedKernel:
        """Of several signatures under one name, the one with the most launches."""
        kernels = self.kernels
        if not isinstance(key, str):
            return kernels[key]
        if named := [kernel for kernel in kernels if kernel.name == key]:
            return max(named, key=lambda kernel: kernel.launches)
        raise unknown("kernel", key, (kernel.name for kernel in kernels))

    def to_dict(self) -> dict[str, Any]:
        return {name: plain(getattr(self, name)) for name in ("launches", "served", "quick", "kernels")}

    def _table(self) -> Iterator[Block]:
        kernels = self.kernels
        if kernels:
            rows = [
                (
                    kernel.name,
                    number(kernel.launches),
                    number(kernel.quick),
                    number(kernel.served),
                    f"{kernel.speedup:.2f}×" if kernel.speedup and kernel.served else "",
                    shortened(kernel.signature),
                )
                for kernel in kernels
            ]
            yield Table(
                ("Kernel", "Launches", "Quick", "Served", "Gain when tuned", "Signature"), rows, "lrrrrd"
            )
        for kernel in kernels:
            for outcome in kernel.outcomes:
                yield Note(f"{kernel.name}: {outcome}")
            for reason, count in kernel.reasons.items():
                if reason not in kernel.outcomes:
                    yield Note(f"{kernel.name} ran its own code {counted(count, 'time')}. {reason}")


class Optimized(_LaunchReport):
    """What `optimize` has made of each kernel in this process so far. Each has its `outcomes`, in words."""

    @property
    def kernels(self) -> list[AppliedKernel]:
        return optimized_kernels.records()

    def _blocks(self) -> Iterator[Block]:
        yield _optimized_title(self)
        yield from self._table()


class Applied(_LaunchReport):
    """In force until `undo()`, or the end of its `with` block. It reports on the launches so far."""

    def __init__(
        self, folder: str | None, states: "list[State]", damaged: dict[str, str], optimize: bool
    ) -> None:
        self.folder = folder
        self.damaged = damaged  # why, for each file that could not be read
        self._results, self._optimizes = len(states), optimize
        otherwise = functools.partial(optimized_kernels.route_for, for_all=Options() if optimize else None)
        self._server = Server(None if folder is None else states, otherwise)
        self._path = None if folder is None else Path(folder).expanduser().resolve()
        # A cell that is run again has lost its way to undo the earlier one.
        if earlier := _open_ended.get(self._path):
            earlier.undo()
        hooks.add(self._server)
        self._stand_down = standby.stand_by() if optimize and not switch.is_off() else lambda: None
        _open_ended[self._path] = self

    def undo(self) -> None:
        """Later launches run the program's own kernels."""
        hooks.remove(self._server)
        self._stand_down()
        self._forget()

    def __enter__(self) -> Self:
        self._forget()
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    @property
    def kernels(self) -> list[AppliedKernel]:
        return self._server.kernels()

    def to_dict(self) -> dict[str, Any]:
        return {"folder": self.folder, **super().to_dict(), "damaged": self.damaged}

    def _forget(self) -> None:
        if _open_ended.get(self._path) is self:
            del _open_ended[self._path]

    def _blocks(self) -> Iterator[Block]:
        launches = counted(self.launches, "launch", "launches")
        if self.folder is None and self._optimizes:
            yield _optimized_title(self)
        elif self.folder is None:
            yield Title("Quick launches", f"{self.quick:,} of {launches} of Numba kernels")
        else:
            results = counted(self._results, "result")
            yield Title(
                "Tuned kernels", f"{self.served:,} of {launches} served from {results} in {self.folder}"
            )
        yield from self._table()
        for cause in self.damaged.values():
            yield Note(f"A file is left out. {cause}", "warning")


def _optimized_title(report: _LaunchReport) -> Title:
    served = (
        f"{report.served:,} of {counted(report.launches, 'launch', 'launches')} served by a faster binary"
    )
    return Title("Optimized kernels", f"turned off by {switch.VARIABLE}" if switch.is_off() else served)
