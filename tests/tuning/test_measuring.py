"""The parts of measuring that need no GPU: verdicts, comparisons, copies, and the supervisor."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from codediff import Error
from codediff.gpu import comparison, supervisor, timing, workload
from codediff.gpu.comparison import Tolerance
from codediff.gpu.memory import Memory
from codediff.gpu.session import Session
from codediff.gpu.workload import Binary
from codediff.model.geometry import Launch
from codediff.model.launch import KernelCall, Pointer
from codediff.support import process
from tests.support.stand_in_driver import StandInDriver

UNRULY = (sys.executable, str(Path(__file__).parents[1] / "support" / "unruly_worker.py"))
ONE_THREAD = Launch((1, 1, 1), (1, 1, 1))


def copied(**arrays):
    return workload.snapshot([KernelCall(ONE_THREAD, tuple(Pointer(*item) for item in arrays.items()))])


def session():
    return Session(copied(x=np.ones(1 << 20)), Binary(b"", "k"), "sm_90", UNRULY)


def workers():
    return [child for child in psutil.Process().children() if UNRULY[1] in child.cmdline()]


def test_a_worker_starts_though_its_pipe_may_not_grow(monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr("fcntl.fcntl", refuse)
    with session() as gpu:
        assert gpu.setup().time == 1e-3


def test_a_worker_that_was_started_ahead_is_the_one_that_gets_prepared():
    supervisor.start_ahead(lambda: 0, UNRULY)
    with session() as gpu:
        started = workers()
        assert gpu.setup().time == 1e-3
        assert workers() == started != []


def test_noise_is_the_same_and_three_percent_is_not():
    generator = np.random.default_rng(0)

    def verdict(factor):
        drift = np.linspace(1, 1.2, 100) * 1e-3
        first, second = drift * generator.lognormal(0, 0.02, (2, 100))
        return timing.speedup(first, factor * second).verdict

    assert sum(verdict(1) != "same" for _ in range(100)) <= 2
    assert {verdict(1.03) for _ in range(20)} == {"slower"}
    assert {verdict(0.97) for _ in range(20)} == {"faster"}


def test_comparisons():
    def differs(got, expected, *tolerance):
        return comparison.mismatch("x", np.array(got), np.array(expected), Tolerance(*tolerance))

    assert not differs([np.nan, 1], [-np.nan, 1])
    assert differs([1, np.nan], [np.nan, 1], 1, 1)
    assert differs([0.0], [-0.0])
    assert differs([1.0], [np.inf], 1, 1)
    assert differs([2**62 + 1], [2**62])
    assert not differs([1 + 1e-7 + 1j], [1 + 1j], 1e-6)
    assert differs([[1, 2], [3, 5]], [[1, 2], [3, 4]]) == "1 of 4 values of x differ: x[1, 1] is 5, not 4"


def test_noise_is_allowed_only_as_far_as_rounding_goes():
    assert comparison.noise_tolerance([np.float32([1000]), np.float32([1000.001])]).atol < 0.01
    assert comparison.noise_tolerance([np.float32([1000]), np.float32([500])]) is None
    assert comparison.noise_tolerance([np.int32([1]), np.int32([2])]) is None


def test_a_copy_keeps_aliases_and_strides():
    memory, other = np.arange(100.0), np.zeros(4, [("a", "f4"), ("b", "i2")])
    arrays = {
        "even": memory[::2],
        "backwards": memory[::-3],
        "grid": memory.reshape(10, 10).T,
        "other": other,
        "none": memory[:0],
    }
    copy = copied(**arrays)
    views = {view.name: view.of(copy.buffers[view.buffer]) for view in copy.plans[0].views}
    for name, array in arrays.items():
        np.testing.assert_array_equal(views[name], array)
    views["even"][0] = -1
    assert (views["grid"][0, 0], views["backwards"][-1], memory[0]) == (-1, -1, 0)


def test_hooks_prepare_the_copy_and_leave_the_originals():
    total, x = np.ones(4), np.arange(4.0)
    x.flags.writeable = False
    call = KernelCall(ONE_THREAD, (Pointer("total", total), Pointer("x", x)), hooks=(lambda: total.fill(0),))
    copy = workload.snapshot([call])
    assert [list(view.of(copy.buffers[view.buffer])) for view in copy.plans[0].views] == [
        [0] * 4,
        [0, 1, 2, 3],
    ]
    assert list(total) == [1] * 4


def test_arrays_of_every_protocol_are_copied_or_refused():
    torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
    numbers = np.arange(6, dtype=np.int32)[::2]
    dlpack = SimpleNamespace(__dlpack__=numbers.__dlpack__, __dlpack_device__=numbers.__dlpack_device__)
    copy = copied(
        a=dlpack, b=triton.reinterpret(torch.ones(2), triton.language.int32), c=torch.ones(1).bfloat16()
    )
    values = [list(next(comparison.fields(v, v.of(copy.buffers[v.buffer])))[1]) for v in copy.plans[0].views]
    assert values == [[0, 2, 4], [0x3F800000] * 2, [1.0]]
    with pytest.raises(Error, match="has a shape but no values"):
        copied(x=torch.empty(4, device="meta"))


def test_too_little_memory_is_a_clear_error(monkeypatch):
    StandInDriver(monkeypatch).cuMemGetInfo = lambda: (0, 2**20, 2**30)
    with pytest.raises(Error, match="three copies of the arguments"):
        Memory(None, copied(x=np.ones(8)))


@pytest.mark.parametrize(
    ("behaviour", "reason"), [("die", "died (signal 9"), ("fail", "ZeroDivisionError"), ("hang", "no answer")]
)
def test_a_dying_or_silent_worker_costs_one_trial(behaviour, reason, monkeypatch):
    with session() as gpu:
        assert gpu.measure(Binary(b"", "fine")).ratio == 1
        with monkeypatch.context() as patch:
            patch.setenv("CODEDIFF_DEADLINE", "3")
            assert reason in gpu.measure(Binary(b"", behaviour)).fault
        assert workers() == []
        assert gpu.measure(Binary(b"", "fine")).ratio == 1
    assert workers() == []


def test_the_real_worker_starts_and_says_that_it_needs_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(Error, match="needs an NVIDIA GPU"):
        Session(copied(x=np.ones(4)), Binary(b"", "k"), "sm_90").setup()


def test_a_baseline_that_kills_the_worker_is_an_error():
    with pytest.raises(Error, match="baseline could not be run"):
        Session(copied(), Binary(b"", "die"), "sm_90", UNRULY).setup()


def test_stop_ends_the_worker():
    stop, gpu = threading.Event(), session()
    gpu.measure(Binary(b"", "fine"))
    threading.Timer(0.2, stop.set).start()
    with pytest.raises(process.Stopped), process.stoppable(stop):
        gpu.measure(Binary(b"", "hang"))
    assert workers() == []


def test_nothing_outlives_a_killed_kernel():
    script = f"""if True:
        import threading
        from codediff.gpu.supervisor import Worker
        from codediff.gpu.workload import Binary
        from codediff.support import process
        threading.Thread(target=process.run, args=(["sleep", "600"],)).start()
        worker = Worker({UNRULY!r})
        worker.request("measure", Binary(b"", "fine"), 1)
        print(flush=True)
        worker.request("measure", Binary(b"", "hang"), 1)
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as kernel:
        kernel.stdout.readline()
        children = psutil.Process(kernel.pid).children()
        os.kill(kernel.pid, signal.SIGKILL)
    assert len(children) == 2
    _, alive = psutil.wait_procs(children, timeout=5)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
