"""What `capture` returns."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, Self

from codediff.analysis.findings import Finding
from codediff.model.errors import Error, unknown
from codediff.programs import findings
from codediff.programs.account.forecast import quickened_seconds
from codediff.programs.account.summary import Summary, summarise
from codediff.programs.libraries.switching import libraries
from codediff.programs.recorder import Recorder
from codediff.programs.records import CapturedKernel, OtherKernel, Transfer
from codediff.render.blocks import Block
from codediff.render.views import capture_view, next_step
from codediff.results.base import Result, plain
from codediff.support.labels import full_label, unique_labels
from codediff.toolchain.device import gpu_arch

_ASKS_FOR_A_GPU = re.compile(
    r"CudaSupportError|CUDARuntimeError|CUDADriverError|with CUDA enabled|NVIDIA driver"
)
_BEYOND_STAND_IN = (
    "There is no GPU here, and this call needs more of one than a capture can stand in for. Give it arrays "
    "on the host, or capture the program on a machine with a GPU."
)


class Capture(Result):
    """Where a program's time went, with its `kernels`, `others`, `transfers` and `findings`.

    Index it by a kernel's name, label or position.
    """

    def __init__(self, max_bytes: int, rank: Callable[["Capture", str], list[str]]) -> None:
        """`rank` gives the labels of the kernels with one name, in the order of the capture's table."""
        self._recorder, self._is_open, self._rank = Recorder(max_bytes), False, rank
        self._summary: Summary | None = None
        self._ends_process = False
        self._commands: next_step.Commands | None = next_step.Commands.in_python()

    def __enter__(self) -> Self:
        if self._is_open:
            raise Error("This capture is already recording.", "Call capture() again for another.")
        with contextlib.ExitStack() as stack:
            stack.enter_context(libraries.seeing_a_gpu(self._ends_process))
            stack.enter_context(self._recorder.recording())
            self._recording = stack.pop_all()
        self._is_open, self._summary = True, None
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._is_open = False
        self._recording.close()
        if error and _ASKS_FOR_A_GPU.search(f"{type(error).__name__} {error}") and not self.computed:
            error.add_note("\n".join(f"codediff: {note}" for note in libraries.notes() or [_BEYOND_STAND_IN]))

    @property
    def kernels(self) -> list[CapturedKernel]:
        """The kernels that codediff can compile, in the order of their first launches."""
        return list(self._summarised().kernels)

    @property
    def others(self) -> list[OtherKernel]:
        """The kernels that codediff cannot compile, costliest first. A partial account has none."""
        return list(self._summarised().others)

    @property
    def labels(self) -> list[str]:
        """One for each kernel: its name, with its signature if others have that name."""
        return unique_labels([(kernel.name, kernel.signature) for kernel in self.kernels])

    @property
    def transfers(self) -> list[Transfer]:
        return list(self._summarised().transfers)

    @property
    def wall(self) -> float:
        """Seconds from its start until both the program's code and the work that it queued had ended."""
        return self._recorder.ledger.timeline.wall

    @property
    def split(self) -> dict[str, float] | None:
        """The seconds of `wall` by what was under way; None if the account is partial."""
        return None if self.partial else self._recorder.ledger.timeline.split()

    @property
    def gpu_time(self) -> float | None:
        """Seconds in which any kernel was running; None if the account is partial."""
        return None if (split := self.split) is None else split["gpu"]

    @property
    def partial(self) -> str | None:
        """Why kernels or copies may be missing; None if CUPTI's records have them all."""
        return "It is still recording." if self._is_open else self._recorder.trace.obstacle

    @property
    def findings(self) -> list[Finding]:
        return findings.find(self.kernels, self.others, self.transfers, self.split)

    @property
    def computed(self) -> bool:
        """False without a GPU, where kernels are recorded and never run."""
        return gpu_arch() is not None

    def __getitem__(self, key: int | str) -> CapturedKernel:
        """Of several signatures under one name, the worst: the first of them in the capture's table."""
        return self.kernels[self._position(key) if isinstance(key, str) else key]

    def _position(self, key: str) -> int:
        kernels, labels = self.kernels, self.labels
        if not kernels:
            raise Error(f"The capture has no kernel, so none is named {key!r}.", "Launch one inside it.")
        if key in labels:
            return labels.index(key)
        named = [position for position, kernel in enumerate(kernels) if key in _names_of(kernel)]
        if not named:
            raise unknown("kernel", key, (*labels, *(kernel.name for kernel in kernels)))
        if len(named) == 1 or any(kernels[position].time for position in named):
            return max(named, key=lambda position: kernels[position].time or 0)
        return next(map(labels.index, self._rank(self, key)), named[0])

    def __contains__(self, key: object) -> bool:
        return key in self.labels or any(key in (kernel, *_names_of(kernel)) for kernel in self.kernels)

    def __iter__(self) -> Iterator[CapturedKernel]:
        return iter(self.kernels)

    def __len__(self) -> int:
        return len(self.kernels)

    def to_dict(self) -> dict[str, Any]:
        return {
            "computed": self.computed,
            "partial": self.partial,
            "wall": self.wall,
            "gpu_time": self.gpu_time,
            "split": self.split,
            "kernels": plain(self.kernels),
            "others": plain(self.others),
            "transfers": [{**plain(one), "bandwidth": one.bandwidth} for one in self.transfers],
            "findings": plain(self.findings),
        }

    def _summarised(self) -> Summary:
        if self._summary is None or self._is_open:
            summary = summarise(self._recorder, is_whole=not self.partial)
            self._summary = None if self._is_open else summary
            return summary
        return self._summary

    def _blocks(self) -> Iterator[Block]:
        timeline = self._recorder.ledger.timeline if self.computed else None
        report = self._summarised(), timeline, self.partial, self.findings, libraries.notes()
        yield from capture_view.view(capture_view.Report(*report))
        variable = Result._name_of(self)
        if commands := next_step.Commands.in_notebook(variable) if variable else self._commands:
            yield from next_step.blocks(
                commands,
                self.kernels,
                self.split,
                quickened_seconds(self._recorder),
            )


def _names_of(kernel: CapturedKernel) -> tuple[str, str]:
    return kernel.name, full_label(kernel.name, kernel.signature)
