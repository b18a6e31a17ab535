"""Checks and times binaries. It lives in the worker, where a bad one can do no harm."""

import contextlib
import statistics
import time
from collections.abc import Iterator, Sequence

from codediff.gpu import comparison, timing
from codediff.gpu.checker import Checker
from codediff.gpu.context import Hung, Kernel, context_on
from codediff.gpu.memory import Memory
from codediff.gpu.messages import Agreement, LargestError, Outcome, Samples, Setup
from codediff.gpu.outputs import Difference
from codediff.gpu.sandbox import Sandbox
from codediff.gpu.tracing import Mode
from codediff.gpu.turns import alone_on_the_gpu
from codediff.gpu.workload import Binary, Input, Workload
from codediff.model.errors import Error
from codediff.support.process import default_deadline
from codediff.toolchain.driver import DriverError, cu

_CLEAR_LOSS = 1.03
_SETTLED = 0.002  # relative noise
_WARM_UP_SECONDS = 0.2  # an idle GPU runs at a fraction of its clock
_LAUNCHES_PER_BATCH = 32  # the driver's queue must hold a whole batch
_BETWEEN_INPUTS = 0.05  # seconds, in which the next one is derived
_RELOADS = 6  # where a module lands in memory shifts its time a little, so comparisons use several places


class Harness:
    def __init__(self, workload: Workload, baseline: Binary, arch: str) -> None:
        self._context, self._workload, self._baseline_binary = context_on(workload.device), workload, baseline
        self._context.check_arch(arch)
        self._patience = default_deadline()
        with alone_on_the_gpu():
            self._memory = Memory(self._context, workload)
        with alone_on_the_gpu(), _blamed_on_the_kernel():
            self._baseline = self._memory.load(baseline)
            self._checker = Checker(self._memory, workload, lambda: self._run(self._baseline))
            self._written = self._checker.written
            self._variables = self._steady_variables()
            end = time.monotonic() + (0 if workload.is_gpu_busy else _WARM_UP_SECONDS)
            self._time = self._sample([self._baseline], 1)[0][0]
            while time.monotonic() < end:
                self._time = self._sample([self._baseline], 1)[0][0]
            self._time = statistics.median(self._sample([self._baseline], self._rounds_in(0.02, 1))[0])
        self._least = self._time  # of all the baseline's times
        self._patience = 2 + 100 * self._time
        self._sandbox = Sandbox(self._context, self._memory, self._checker.tolerances, self._time)

    def setup(self) -> Setup:
        checker = self._checker
        return Setup(
            self._context.name,
            self._context.driver,
            self._time,
            checker.method,
            tuple(checker.warnings),
            checker.unrepeatable,
            (*checker.widest_tolerance,),
        )

    @alone_on_the_gpu(_BETWEEN_INPUTS)
    def trace(self, arguments: Input, traced: Binary, mode: Mode) -> int:
        return self._sandbox.trace(arguments, traced, mode)

    @alone_on_the_gpu(_BETWEEN_INPUTS)
    def verify(self, arguments: Input, binary: Binary, own: Binary, traced: Binary | None) -> Agreement:
        return self._sandbox.verify(arguments, binary, own, traced)

    @alone_on_the_gpu()
    def measure(self, binary: Binary, bar: float) -> Outcome:
        """Check a candidate, then time it: briefly, if it is clearly behind the best ratio so far."""
        self._return_to_given_arguments()
        try:
            kernel = self._memory.load(binary)
        except Error as error:
            return Outcome(fault=error.cause)
        (fault, largest), ratios = self._check(kernel, binary), list[float]()
        for rounds in () if fault else (2, 4, 8, 16):
            base, own = self._sample([self._baseline, kernel], rounds)
            # Another process holds up the longer kernel more often, which would flatter the shorter one.
            self._least = min(self._least, *base)
            ratios += [
                mine / min(theirs, timing.undisturbed(self._least))
                for mine, theirs in zip(own, base, strict=True)
            ]
            settled = len(ratios) > 2 and (
                timing.noise(ratios) < 2 * _SETTLED or len(ratios) * self._time > 0.1
            )
            if min(ratios) > bar * (_CLEAR_LOSS if len(ratios) == 2 else 1) or settled:
                break
        kernel.unload()
        return Outcome(statistics.median(ratios) if ratios else None, fault, largest)

    @alone_on_the_gpu()
    def compare(self, binaries: Sequence[Binary], seconds: float, like_baseline: bool = True) -> Samples:
        """Time the baseline and these in turns, until their ratios settle or the time is up."""
        self._return_to_given_arguments()
        binaries = [self._baseline_binary, *binaries]
        self._patience = self._patience if like_baseline else default_deadline()
        times: list[list[float]] = [[] for _ in binaries]
        faults: list[str | None] = [None] * len(binaries)
        errors: list[LargestError | None] = [None] * len(binaries)
        compared = [self._checker.comparable(self._workload.plans[binary.plan]) for binary in binaries]
        end, passes = time.monotonic() + seconds, 0
        while passes < _RELOADS or (time.monotonic() < end and not _settled(times)):
            turn = passes % len(binaries)
            loaded = {i: self._memory.load(binaries[i]) for i in (*range(turn, len(binaries)), *range(turn))}
            kernels = [loaded[index] for index in range(len(binaries))]
            for index, kernel in enumerate(kernels):  # it is also each one's warm-up
                if index and compared[index] and passes < 3:  # thrice, since a race may lose only sometimes
                    fault, error = self._check(kernel, binaries[index])
                    faults[index], errors[index] = (
                        faults[index] or fault,
                        comparison.largest([errors[index], error]),
                    )
                else:
                    self._run(kernel)
                if not passes:
                    self._written = sorted({*self._written, *self._memory.written()})
            rounds = self._rounds_in(min(0.05, seconds / _RELOADS / 2), len(kernels))
            for gathered, more in zip(times, self._sample(kernels, rounds), strict=True):
                gathered += more
            for kernel in kernels:
                kernel.unload()
            passes += 1
        self._written = self._checker.written
        return Samples(times, faults, compared, self.setup(), errors)

    def _return_to_given_arguments(self) -> None:
        if self._sandbox.leave():
            self._run(self._baseline)
            self._memory.keep()

    def _rounds_in(self, seconds: float, kernels: int) -> int:
        return max(3, min(_LAUNCHES_PER_BATCH, int(seconds / kernels / self._time)))

    def _run(self, kernel: Kernel) -> None:
        self._memory.restore(self._memory.all)
        kernel.reset_variables(self._context.stream)
        kernel.launch(self._context.stream)
        self._context.wait(self._patience)

    def _check(self, kernel: Kernel, binary: Binary) -> Difference:
        try:
            self._run(kernel)
        except DriverError as error:
            cu.CtxSynchronize()  # raises if the kernel ran and broke the context
            return Difference(f"it cannot launch ({error.status})")
        for name, content in kernel.read_variables().items():
            if content != self._variables.get(name, content):
                return Difference(f"it leaves another value in the variable {name}")
        return self._checker.check(self._workload.plans[binary.plan])

    def _steady_variables(self) -> dict[str, bytes]:
        """What the baseline leaves in its module's variables. Their types are unknown, so bytes must be equal."""
        first = self._baseline.read_variables()
        if not first:
            return {}
        self._run(self._baseline)
        again = self._baseline.read_variables()
        steady = {
            name: own
            for name, own in first.items()
            if own == again[name] and not any(self._checker.widest_tolerance)
        }
        self._checker.warnings += (
            f"The variable {name} is not compared." for name in first if name not in steady
        )
        return steady

    def _sample(self, kernels: Sequence[Kernel], rounds: int) -> list[list[float]]:
        """Each launch starts from the user's arguments, since a kernel's time can depend on its data."""
        times: list[list[float]] = [[] for _ in kernels]
        batch = max(1, _LAUNCHES_PER_BATCH // len(kernels) // max(1, len(self._written) // 4))
        for done in range(0, rounds, batch):
            count = min(batch, rounds - done)
            more = self._context.sample(
                kernels,
                count,
                lambda: self._memory.restore(self._written),
                self._workload.flush_l2,
                self._patience * count,
            )
            times = [old + new for old, new in zip(times, more, strict=True)]
        return times


def _settled(times: list[list[float]]) -> bool:
    series = [[a / b for a, b in zip(times[0], other, strict=True)] for other in times[1:]] or times
    return all(timing.noise(values) < _SETTLED for values in series)


@contextlib.contextmanager
def _blamed_on_the_kernel() -> Iterator[None]:
    try:
        yield
    except (DriverError, Hung) as error:
        raise Error(
            f"The kernel itself fails on these arguments: {getattr(error, 'status', error)}.",
            "Check its launch shape, its indices and its loops; %cuda_stats tells whether the block "
            "can launch.",
        ) from None
