"""Stands in for a GPU, so that the search for time and its confirmation run anywhere."""

import random

from codediff.gpu.messages import Fault, Outcome, Samples, Setup
from codediff.gpu.workload import Binary
from codediff.toolchain.cubin import Cubin
from codediff.tuning import evaluator


def by_code_size(binary):
    return len(Cubin(binary.image).code(binary.entry)) * 1e-7


class StandInGpu:
    """`time_of(binary)` gives seconds; `fault_of(binary)` says what is wrong with its results, or raises Fault."""

    def __init__(self, monkeypatch, time_of=by_code_size, fault_of=lambda binary: None, noise=0.001):
        self.time_of, self.fault_of, self.noise = time_of, fault_of, noise
        self.raced, self._random = [], random.Random(0)
        monkeypatch.setattr(evaluator, "on_gpu", self._prepare)

    def _prepare(self, compilation, how):
        build = compilation.build()
        self.baseline = Binary(build.cubin, build.entry, launch=compilation.kernel_call().launch)
        return lambda: self

    def setup(self):
        return Setup(
            "a stand-in GPU", "driver 13.0", self.time_of(self.baseline), "exactly equal to the baseline"
        )

    def race(self, binary, bar):
        self.raced.append(binary)
        try:
            fault = self.fault_of(binary)
        except Fault as death:
            fault = str(death)
        return Outcome(None if fault else self.time_of(binary) / self.time_of(self.baseline), fault)

    def compare(self, binaries):
        seconds = [self.time_of(binary) for binary in (self.baseline, *binaries)]
        times = [[own * self._random.gauss(1, self.noise) for _ in range(60)] for own in seconds]
        return Samples(times, [None, *map(self.fault_of, binaries)], [True] * len(times), self.setup())

    def close(self):
        pass
