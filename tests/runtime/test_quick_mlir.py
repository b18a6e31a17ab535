"""numba-cuda-mlir under `apply`. Its compiled launcher is replaced by one that writes down what it is given."""

import contextlib
import random
from collections import namedtuple
from dataclasses import replace

import numpy as np
import pytest

import codediff
from codediff.frontends.numba.mlir import interception
from codediff.programs import server
from codediff.runtime.dispatch import Dispatcher
from tests.support.cells import run_cell
from tests.support.dispatching import Subject
from tests.support.stand_in_driver import StandInDriver

descriptor = pytest.importorskip("numba_cuda_mlir.descriptor")
cuda = pytest.importorskip("numba_cuda_mlir.cuda")
pytestmark = pytest.mark.filterwarnings("ignore")
Pair = namedtuple("Pair", "first second")


@pytest.fixture
def launches(monkeypatch):
    seen = []

    def configured(native, *shape):
        def launch(*args, _dispatch_token):
            values = [(type(a), a.shape if hasattr(a, "gpu_data") else a) for a in args]
            seen.append((shape, tuple(descriptor._compile_arg_types.types), values, _dispatch_token))

        return launch

    monkeypatch.setattr(descriptor, "LaunchConfiguration", configured)
    with interception._standing_in():
        yield seen


@pytest.mark.parametrize("is_declared", [False, True])
def test_its_launcher_gets_what_it_always_would(launches, is_declared):
    rng, matrix = random.Random(0), cuda.device_array((4, 6), "f4")
    arrays = [matrix, matrix[1:], matrix[:, ::2], matrix[0], cuda.device_array(3, "i8"), np.ones(3)]
    numbers = [
        1,
        7,
        2**63,
        0.5,
        True,
        np.True_,
        np.float64(2),
        np.float32(3),
        np.int8(4),
        1j,
        (1, 2.0),
        Pair(matrix, 1),
    ]
    calls = [(rng.choice((1, (2, 2))), rng.choice(arrays), rng.choice(numbers)) for _ in range(600)]
    for context in (contextlib.nullcontext, codediff.apply):
        kernel = cuda.jit(lambda x, n: None)
        if is_declared:
            kernel.overloads[matrix._numba_type_, cuda.float32] = None
            kernel._can_compile = False
        with context() as applied:
            for grid, *args in calls:
                kernel[grid, 32](*args)
    assert launches[:600] == launches[600:]
    assert applied.quick > 300 and applied.launches == 600


def test_a_winner_is_dropped_when_the_kernel_is_recompiled(launches, monkeypatch, tmp_path):
    cell = run_cell("from numba_cuda_mlir import cuda\nVALUE = 1\n@cuda.jit\ndef fill(x):\n    x[0] = VALUE")
    fill, x = cell["fill"], cuda.device_array(4)
    subject = Subject(codediff.call(fill)[1, 1](x))
    planned = replace(subject.interface, details={**subject.interface.details, "least_shared": 1024})

    def take(route, launched, *_):
        """Stands for a folder with a result for VALUE = 1."""
        if cell["VALUE"] == 1:
            launcher = subject.compilation.frontend.launcher(planned, launched.compiled)
            route.tuned = Dispatcher(launcher, subject.module, [subject.tuned], subject.baseline)

    monkeypatch.setattr(server.ServedRoute, "take_winners", take)
    driver, tuned = StandInDriver(monkeypatch), subject.kernel()
    with codediff.apply(tmp_path):
        for cell["VALUE"] in (1, 2):
            fill.recompile()
            fill[1, 1](x), fill[1, 1](x)
    assert [each.shared for each in driver.launches] == [1024, 1024] and len(launches) == 2
    tuned[1, 1](x)
    assert (len(driver.launches), len(launches)) == (2, 3)
