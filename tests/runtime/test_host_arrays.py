"""Quick launches on NumPy arrays, with a stand-in driver whose copies are real."""

import ctypes
import threading
import time

import numpy as np
import pytest
from numba.cuda import cudadrv

from codediff import call
from codediff.frontends.numba.gpu.launch import absent_gpu, host_arrays, packing, transfers
from tests.support.cells import kernel
from tests.support.dispatching import Subject
from tests.support.stand_in_driver import StandInDriver


@pytest.fixture(autouse=True)
def architecture():
    """Numba asks the GPU which PTX is meant."""
    with absent_gpu.for_host_code(cudadrv.driver, cudadrv.devices):
        yield


def compiled(body, *args):
    return Subject(call(kernel(body, "x, y, n"))[1, 1](*args)).interface.live.kernel


@pytest.mark.parametrize(
    ("body", "unwritten"),
    [("cuda.atomic.add(y, 0, x[i])", {4}), ("(x if n else y)[i] = 1", set()), ("print(x[i], y[n])", {4, 11})],
)
def test_only_an_array_that_no_path_writes_is_left_on_the_gpu(body, unwritten):
    assert host_arrays.unwritten_parameters(compiled(body, np.ones(1), np.ones(1), 1)) == unwritten


@pytest.fixture(scope="module")
def add():
    return compiled("y[i] += x[i]", np.ones(1), np.ones(1), 1)


def launch(add, x, y, on_gpu):
    """`on_gpu` gets the two copies, in the kernel's place."""
    values = []
    packing.read((x, y, 1), 0, values)

    def run(moved):
        starts = [int.from_bytes(words[32:40], "little") for words in moved[:2]]
        return on_gpu(*(np.ctypeslib.as_array((ctypes.c_double * x.size).from_address(at)) for at in starts))

    return host_arrays.HostArrays(values, [56, 56, 8], add).launch(values, 0, run)


@pytest.mark.parametrize("size", [3, 131_073, 2_500_000])
def test_results_come_back_and_an_interrupt_leaves_no_trace(monkeypatch, add, size):
    driver, x, y = StandInDriver(monkeypatch), np.arange(float(size)), np.ones(size)
    monkeypatch.setattr(host_arrays, "_BYTES_PER_CHARACTER", 0)
    monkeypatch.setattr(transfers, "_THREADS", 4)

    def interrupt(*_):
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        time.sleep(0.01)  # the other threads are still at work by then
        return (0,)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(driver, "cuMemcpyHtoDAsync", interrupt)
        launch(add, y, x, None)
    vars(transfers.cu).pop("MemcpyHtoDAsync")
    assert launch(add, x, y, lambda a, b: np.add(a, b, out=b) is b)
    assert (y == np.arange(size) + 1).all() and not driver.pooled
    assert sum(size for _, _, size, _ in driver.copies) == 3 * x.nbytes


def test_aliases_and_refused_launches_are_left_to_numba(monkeypatch, add):
    driver, x, y = StandInDriver(monkeypatch), np.ones(8), np.ones(8)
    assert not launch(add, x[1:], x[:-1], pytest.fail)
    assert not launch(add, x, y, lambda a, b: b.fill(7))
    assert (y == 1).all() and not driver.pooled
