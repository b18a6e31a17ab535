"""A launch that repeats an earlier decision passes what packing it in full would."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from codediff import call
from codediff.frontends.cuda_cpp.launcher import CppLauncher
from codediff.frontends.triton.launcher import TritonLauncher
from codediff.model.geometry import Reshape
from codediff.model.guards import Disjoint, MultipleOf, Within
from tests.support.cells import run_cell
from tests.support.dispatching import Subject
from tests.support.stand_in_driver import Array, StandInDriver

CPP = 'extern "C" __global__ void k(float* x, float* y, float a, int n, bool b) { *y = *x * a + n + b; }'
TRITON = """
import triton, triton.language as tl

@triton.jit
def k(x, a, n, FACTOR: tl.constexpr):
    tl.store(x + n, a * FACTOR)
"""


class CupyArray(Array):
    __module__ = "cupy"

    def __init__(self, address, size=64):
        super().__init__(address, (size,), "f4")
        self.nbytes = 4 * size
        self.data = SimpleNamespace(ptr=address, mem=SimpleNamespace(ptr=address, size=self.nbytes))


class Tensor(Array):
    is_cuda = True

    def __init__(self, address):
        super().__init__(address, (64,), "f4")
        self.data_ptr, self.dtype = lambda: address, "float32"


def both_ways(monkeypatch, launcher, launch_all):
    """Everything that the driver sees, which must not depend on the short cuts; and how many calls took one."""
    seen, packs = [], []
    real = launcher.pack
    monkeypatch.setattr(launcher, "pack", lambda *args: packs[-1].append(1) or real(*args))
    for _ in range(2):
        packs.append([])
        seen.append(launch_all())
        monkeypatch.setattr(launcher, "sketch", lambda *args: None)
    assert seen[0] == seen[1]
    return seen[0], len(packs[1]) - len(packs[0])


@pytest.mark.parametrize("gpus", [1, 2])
def test_cpp(monkeypatch, gpus):
    subject, longer = Subject(CPP), Subject(CPP.replace("bool b", "bool b, int nx, int ny, int nz")).baseline
    stream = SimpleNamespace(ptr=0)

    def launch_all():
        driver = StandInDriver(monkeypatch, gpus=[(9, 0)] * gpus)
        cupy = SimpleNamespace(ndarray=CupyArray, cuda=SimpleNamespace(get_current_stream=lambda: stream))
        monkeypatch.setitem(sys.modules, "cupy", cupy)
        guards = (Disjoint(0, 1), MultipleOf(1, 16), Within(3, -9, 9))
        tuned = subject.kernel(cubin=longer.cubin, reshape=Reshape((64, 1, 1)), guards=guards)
        x, at = CupyArray(driver.allocate()), driver.allocate()
        for stream.ptr in (0, 7):
            for y in (
                CupyArray(at),
                CupyArray(at + 4),
                x,
                CupyArray(at - 2**24 - 256, 64),
                CupyArray(at - 2**24 - 256, 65),
            ):
                for n in (3, np.int32(-3), np.uint32(3), 2**31, np.float32(1)):
                    for a in (0, 2, 0.5, -0.0, 1e300, np.float32(3), np.int32(3), np.int32(4)):
                        tuned((4,), (32,), (x, y, a, n, bool(a)))
        monkeypatch.delitem(sys.modules, "cupy")
        return driver.launches

    launches, saved = both_ways(monkeypatch, CppLauncher, launch_all)
    assert {each.cubin for each in launches} == {longer.cubin, subject.baseline.cubin}
    assert saved > 100


def test_triton(monkeypatch):
    pytest.importorskip("triton")
    k = run_cell(TRITON)["k"]
    subject = Subject(call(k)[(1,)](np.zeros(64, "f4"), 2.0, 32, FACTOR=1))

    def launch_all():
        driver, fallen_back = StandInDriver(monkeypatch), []
        k.run = lambda *args, **kwargs: fallen_back.append(len(driver.launches))
        tuned, at = subject.kernel(guards=(Within(2, 0, 64),)), driver.allocate()
        for factor in (1, True, 1.0, 2, *[1] * 10):
            for x in (Tensor(at), Tensor(at + 16), Tensor(at + 4)):
                for a, n in (
                    (2.0, 32),
                    (3.0, 32),
                    (1e300, 32),
                    (2, 32),
                    (2.0, 33),
                    (2.0, 64),
                    (2.0, 80),
                    (4.0, 80),
                ):
                    tuned[lambda named: (named["n"] // 16,)](x, a, n, FACTOR=factor)
        return driver.launches, fallen_back

    (launches, _), saved = both_ways(monkeypatch, TritonLauncher, launch_all)
    assert len(launches) == 88
    assert saved >= 6
