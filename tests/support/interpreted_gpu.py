"""A GPU made of the PTX interpreter, on which the worker's own memory, comparisons and sandbox run in this process."""

import ctypes
from types import SimpleNamespace

import numpy as np

from codediff.gpu import comparison, harness, tracing
from codediff.gpu.session import Session
from codediff.ir.ptx.module import parse
from codediff.toolchain import ptxas
from codediff.toolchain.driver import cu
from codediff.tuning import evaluator
from codediff.tuning.checks import first_use, standalone
from tests.support.fuzzing.interpreter.machine import _Machine
from tests.support.fuzzing.interpreter.memory import Trap

_PAGE = 1 << tracing.PAGE_BITS
_BASE = 1 << 40
_INSTRUCTIONS_A_SECOND = 40_000  # on its timer


class InterpretedGpu:
    """`miscompile(text, recipe)` gives the PTX that a build behaves as, and `time_of(recipe)` its seconds."""

    def __init__(self, monkeypatch, miscompile=lambda text, recipe: text, time_of=lambda recipe: 1e-4):
        self._bytes, self._free = (
            np.zeros(1 << 30, np.uint8),
            _BASE,
        )  # pages that are never touched cost nothing
        self._built, self._time_of, self.stream, self.sessions = {}, time_of, 0, 0
        self.name, self.driver, self.timer = "an interpreter", "driver 13.0", 0
        assemble = ptxas.assemble

        def recording(module, recipe, *more, **named):
            build = assemble(module, recipe, *more, **named)
            self._built[build.cubin] = miscompile(module.text, recipe), recipe
            return build

        monkeypatch.setattr(ptxas, "assemble", recording)
        monkeypatch.setattr(
            cu, "__dict__", {**vars(cu), **{n: getattr(self, n) for n in dir(self) if n[0].isupper()}}
        )
        monkeypatch.setattr(harness, "context_on", lambda ordinal: self)
        monkeypatch.setattr(harness, "_WARM_UP_SECONDS", 1e-3)
        monkeypatch.setattr(evaluator, "measuring_arch", lambda *_: "sm_90")
        monkeypatch.setattr(first_use, "gpu_name", lambda _: self.name)
        for module in (evaluator, standalone):
            monkeypatch.setattr(module, "open_session", self.session)

    def session(self, workload, baseline, arch, executor=None):
        self.sessions += 1
        return _InProcess(workload, baseline, arch)

    def at(self, address, size):
        return self._bytes[address - _BASE : address - _BASE + size]

    # The driver's calls.

    def MemGetInfo(self):
        return len(self._bytes), len(self._bytes)

    def MemAlloc(self, size):
        address, self._free = self._free, self._free + -(-size // _PAGE) * _PAGE
        return address

    def MemcpyDtoH(self, target, source, size):
        ctypes.memmove(target, self.at(source, size).ctypes.data, size)

    def MemcpyDtoDAsync(self, target, source, size, stream):
        self.at(target, size)[:] = self.at(source, size)

    def MemsetD8Async(self, target, value, size, stream):
        self.at(target, size)[:] = value

    def CtxSynchronize(self):
        pass

    # The worker's context.

    def check_arch(self, arch):
        pass

    def wait(self, seconds):
        pass

    def load(self, binary, plan, values):
        return _Kernel(self, *self._built[binary.image], binary.entry, plan, values)

    def set_alarm(self, address, seconds):
        self.at(address, 8).view(np.uint64)[0] = self.timer + int(seconds * _INSTRUCTIONS_A_SECOND)

    def upload(self, address, content):
        self.at(address, content.size)[:] = content

    def differ(self, pairs, patience=None):
        return [not np.array_equal(self.at(one, size), self.at(other, size)) for one, other, size in pairs]

    def compare(self, got, expected, numbers, tolerance):
        dtype = np.dtype(f"{'uif'[numbers.kind]}{numbers.size}")
        pair = [self.at(address, numbers.length * numbers.size).view(dtype) for address in (got, expected)]
        with np.errstate(all="ignore"):
            wrong = np.flatnonzero(~comparison._equal(*pair, tolerance))
        return len(wrong), wrong[0] if len(wrong) else -1, *comparison.largest_error(*pair)

    def sample(self, kernels, rounds, restore, flush, seconds):
        return [[self._time_of(kernel.recipe)] * rounds for kernel in kernels]


class _InProcess(Session):
    def _ask(self, name, *arguments):
        if not hasattr(self, "_harness"):
            self._harness = harness.Harness(*self._preparation)
        return getattr(self._harness, name)(*arguments)


class _Kernel:
    def __init__(self, gpu, text, recipe, entry, plan, values):
        self._gpu, self._function, self.recipe = gpu, parse(text).function(entry), recipe
        variables = self._function.module.variables
        self._variables = {
            name: (gpu.MemAlloc(own.size), own.size)
            for name, own in variables.items()
            if own.space == "global"
        }
        self.bind(plan, values)

    def bind(self, plan, values):
        self._launch, self._values = plan.launch, values

    def variable(self, name):
        return self._variables[name]

    def launch(self, stream):
        def offsets(instruction, addresses, lanes):
            if addresses.min() < _BASE or addresses.max() >= self._gpu._free:
                raise Trap(f"an address is wild in {instruction.text}")
            return (addresses - np.uint64(_BASE)).astype(np.int64)

        symbols = {name: address for name, (address, _) in self._variables.items()}
        memory = SimpleNamespace(bytes=self._gpu._bytes, symbols=symbols, windows={}, offsets=offsets)
        with np.errstate(all="ignore"):
            _Timed(self._gpu, self._function, self._launch, self._values, memory).run()

    def reset_variables(self, stream):
        pass

    def read_variables(self):
        return {}

    def unload(self):
        pass


class _Timed(_Machine):
    """With a timer, and blind to races, as a GPU is."""

    def __init__(self, gpu, *given):
        super().__init__(*given)
        self._gpu, self.races = gpu, SimpleNamespace(access=lambda *_: None)

    def execute(self, instruction, lanes):
        self._gpu.timer += 1
        if "%globaltimer" in instruction.text:
            self.specials["%globaltimer"] = np.full(self.count, self._gpu.timer, np.uint64)
        if instruction.opcode == "isspacep":
            return self.write(instruction.operands[0], lanes, np.zeros(len(lanes), np.uint64))
        return super().execute(instruction, lanes)
