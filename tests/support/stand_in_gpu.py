"""Stands in for a GPU, so that the search for time and its confirmation run anywhere."""

import random

from codediff.gpu.messages import Agreement, Fault, Outcome, Samples, Setup
from codediff.gpu.workload import snapshot
from codediff.toolchain.cubin import Cubin
from codediff.tuning import evaluator


def by_code_size(binary):
    return len(Cubin(binary.image).code(binary.entry)) * 1e-7


class StandInGpu:
    """`time_of(binary)` gives seconds; `fault_of(binary)` says what is wrong with its results, or raises Fault.

    On derived inputs, `fault_on(input, binary)` says so, and `hits_of(input, binary)` gives a bit for each probe reached.
    """

    def __init__(self, monkeypatch, time_of=by_code_size, fault_of=lambda binary: None, noise=0.001):
        self.time_of, self.fault_of, self.noise = time_of, fault_of, noise
        self.fault_on, self.hits_of = lambda arguments, binary: None, lambda arguments, binary: -1
        self.measured, self._random = [], random.Random(0)
        monkeypatch.setattr(evaluator, "on_gpu", self._prepare)

    def _prepare(self, compilation, how, baseline, is_busy=False):
        workload = snapshot([compilation.original.kernel_call()])
        self.baseline = evaluator.binary_for(baseline, workload.plans[0].launch)
        return lambda: _OnOneCall(self, workload)

    def setup(self):
        return Setup(
            "a stand-in GPU", "driver 13.0", self.time_of(self.baseline), "exactly equal to the baseline"
        )

    def measure(self, binary, bar):
        self.measured.append(binary)
        try:
            fault = self.fault_of(binary)
        except Fault as death:
            fault = str(death)
        return Outcome(None if fault else self.time_of(binary) / self.time_of(self.baseline), fault)

    def compare(self, binaries, seconds=2.0):
        seconds = [self.time_of(binary) for binary in (self.baseline, *binaries)]
        times = [[own * self._random.gauss(1, self.noise) for _ in range(60)] for own in seconds]
        return Samples(times, [None, *map(self.fault_of, binaries)], [True] * len(times), self.setup())

    def trace(self, arguments, traced, mode):
        return self.hits_of(arguments, traced)

    def verify(self, arguments, binary, own, traced):
        return Agreement(self.fault_on(arguments, binary))

    def close(self):
        pass


class _OnOneCall:
    def __init__(self, gpu, workload):
        self._gpu, self.workload = gpu, workload

    def __getattr__(self, name):
        return getattr(self._gpu, name)
