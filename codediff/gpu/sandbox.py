"""Runs binaries on derived inputs. An instrumented build goes first, and stops where a real one would do harm."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from codediff.gpu import tracing
from codediff.gpu.comparison import Tolerance
from codediff.gpu.context import Context, Kernel
from codediff.gpu.memory import Memory
from codediff.gpu.messages import Agreement
from codediff.gpu.outputs import Outputs
from codediff.gpu.tracing import Mode
from codediff.gpu.workload import Binary, Input, download
from codediff.model.errors import Error
from codediff.toolchain.driver import DriverError, cu

_MOST_LOADED = 8
_REPEATS = 4  # of the user's kernel, before a difference is blamed on the other binary
_SLOWDOWN = 40  # that instrumentation and a derived input together may bring
_SLACK = 8  # on a tolerance, which was fitted to the user's own sizes and values
_LEAST_SECONDS = 0.05


class _Order(NamedTuple):
    """A way to run the threads. A warp's lanes go in step whatever their numbers, so some ways launch half at a time."""

    mode: Mode = Mode.STRICT
    factor: int = 0  # of the hash that decides a thread's half
    halves: tuple[int, ...] = (0,)


_ORDERS = (
    _Order(Mode.REVERSED),
    *(
        _Order(factor=factor, halves=halves)
        for factor in (1 << 31, 0x9E3779B1, 0x85EBCA6B)  # the first parts all neighbours
        for halves in ((0, 1), (1, 0))
    ),
)


class Sandbox:
    def __init__(
        self, context: Context, memory: Memory, tolerances: Mapping[str, Tolerance], seconds: float
    ) -> None:
        """`seconds` is the baseline's time on the user's own arguments."""
        self._context, self._memory, self._tolerances = context, memory, tolerances
        self._allowed = _LEAST_SECONDS + _SLOWDOWN * seconds
        self._patience = 2 + 10 * self._allowed
        self._loaded: dict[bytes, Kernel] = {}
        self._pages = int(cu.MemAlloc(16 * tracing.PAGE_COUNT))
        self._kept_for: str | None = None  # the input on which the kept outputs were made
        self._is_entered = False

    def trace(self, arguments: Input, traced: Binary, mode: Mode) -> int:
        self._enter(arguments)
        return self._trace(traced, mode)

    def verify(self, arguments: Input, binary: Binary, own: Binary, traced: Binary | None) -> Agreement:
        """It waits once, since each wait gives a time slice away to any program that shares the GPU."""
        self._enter(arguments)
        if self._kept_for != arguments.key:
            self._queue(own)
            self._memory.keep()
            self._kept_for = arguments.key
        try:
            self._queue(binary)
        except Error as error:
            cu.CtxSynchronize()  # raises if the kernel ran and broke the context
            return Agreement(f"it cannot launch ({getattr(error, 'status', error.cause)})")
        if not self._memory.unlike_kept(2 * self._patience):
            return Agreement()
        if (fault := self._fault(_SLACK if arguments.changes else 1)) is None:
            return Agreement()
        return Agreement(fault) if self._repeats(own, traced) else Agreement(is_usable=False)

    def leave(self) -> bool:
        """Go back to the user's own arguments. True if the kept outputs must be made again."""
        was_entered, self._is_entered, self._kept_for = self._is_entered, False, None
        self._memory.input = self._memory.given
        return was_entered

    def _enter(self, arguments: Input) -> None:
        self._memory.input, self._is_entered = arguments, True

    def _repeats(self, own: Binary, traced: Binary | None) -> bool:
        """Whether the user's kernel has one result on this input, in whatever order its threads run."""
        for _ in range(_REPEATS):
            self._queue(own)
            self._context.wait(self._patience)
            if self._fault():
                return False
        if traced is None or not (derived := self._memory.input).changes:
            return True
        for order in _ORDERS[: 1 if derived.plan.cooperative else None]:  # half a grid cannot meet
            self._enter(derived)
            if not self._ignores(order, traced):
                self._enter(self._memory.given)  # an order that changes this result too shows no race
                if self._ignores(order, traced):
                    return False
        return True

    def _ignores(self, order: _Order, traced: Binary) -> bool:
        self._kept_for = None
        self._trace(traced, Mode.STRICT)
        self._memory.keep()
        self._memory.restore(self._memory.all)
        for half in order.halves:
            if self._launch_traced(traced, order.mode, order.factor, half) is None:
                return False
        return not self._fault()

    def _fault(self, slack: float = 1) -> str | None:
        allowed = {
            name: Tolerance(slack * own.rtol, slack * own.atol) for name, own in self._tolerances.items()
        }
        return Outputs(self._memory, self._memory.input.plan.views, allowed).difference().fault

    def _trace(self, traced: Binary, mode: Mode) -> int:
        self._write_pages()
        self._memory.restore(self._memory.all)
        return self._launch_traced(traced, mode) or 0

    def _launch_traced(self, traced: Binary, mode: Mode, factor: int = 0, half: int = 0) -> int | None:
        """The probes that it reached; None if it was stopped."""
        address, size = self._kernel(traced).variable(tracing.VARIABLE)
        blank = struct.pack("<IIQQII", 0, mode, self._pages, 0, factor, half).ljust(size, b"\0")
        self._context.upload(address, np.frombuffer(blank, np.uint8))
        self._context.set_alarm(
            address + tracing.DEADLINE, self._patience if mode & Mode.TRUSTING else self._allowed
        )
        try:
            self._launch(traced)
            self._context.wait(self._patience)
        except DriverError:  # the launch was refused, as a cooperative one of too many blocks is
            cu.CtxSynchronize()
            return None
        trace = download(address, size).tobytes()
        is_stopped = any(trace[tracing.STOPPED : tracing.MODE])
        return None if is_stopped else int.from_bytes(trace[tracing.HITS :], "little")

    def _write_pages(self) -> None:
        """A page that a buffer no longer reaches keeps an older span, so the table is cleared first."""
        cu.MemsetD8Async(self._pages, 0, 16 * tracing.PAGE_COUNT, self._context.stream)
        for low, high in self._memory.spans():
            page, last = low >> tracing.PAGE_BITS, high >> tracing.PAGE_BITS
            while page <= last:
                place = page % tracing.PAGE_COUNT
                count = min(last + 1 - page, tracing.PAGE_COUNT - place)
                rows = np.tile(np.array([low, high], np.uint64), count)
                self._context.upload(self._pages + 16 * place, rows.view(np.uint8))
                page += count

    def _queue(self, binary: Binary) -> None:
        self._memory.restore(self._memory.all)
        self._launch(binary)

    def _launch(self, binary: Binary) -> None:
        kernel = self._kernel(binary)
        kernel.bind(*self._memory.bound(binary))
        kernel.reset_variables(self._context.stream)
        kernel.launch(self._context.stream)

    def _kernel(self, binary: Binary) -> Kernel:
        """The most recently used stay loaded."""
        kernel = self._loaded.pop(binary.image, None) or self._memory.load(binary)
        self._loaded[binary.image] = kernel
        if len(self._loaded) > _MOST_LOADED:
            self._loaded.pop(next(iter(self._loaded))).unload()
        return kernel
