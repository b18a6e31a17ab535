"""When a search starts, and what a program learns of it. Numba's host code runs on a stand-in for the GPU."""

import contextlib
import gc
import sys
import tempfile
import time
import weakref
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from numba import cuda

import codediff
from codediff.frontends.numba.gpu.launch import absent_gpu, quick
from codediff.frontends.numba.mlir import interception
from codediff.optimizer import background, standby, watching
from codediff.optimizer.outcomes import Outcome
from codediff.toolchain import device

SECONDS_A_LAUNCH = 1e-3


@pytest.fixture(autouse=True)
def gpu(monkeypatch, tmp_path):
    """Each launch takes a millisecond."""
    if device.gpu_arch():
        pytest.skip("test_gpu_optimize.py covers this where there is a GPU")

    def start(stream, report):
        return SimpleNamespace(finish=lambda: report(SECONDS_A_LAUNCH, True))

    monkeypatch.setenv("CODEDIFF_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(watching, "stopwatch", SimpleNamespace(start=start, collect=lambda wait: None))
    monkeypatch.setattr(watching, "is_capturing", lambda stream: False)
    known = SimpleNamespace(
        current_device=lambda: 0, gpu_name=lambda _: "H100", require_gpu=lambda _: "sm_90a"
    )
    for module in (watching, background):
        monkeypatch.setattr(module, "device", known)
    with absent_gpu.standing_in():
        yield


def decorated(name):
    def scale(x, by):
        x[cuda.grid(1)] *= by

    scale.__name__ = name
    return codediff.optimize(cuda.jit(scale))


def test_each_hot_class_of_sizes_is_searched_once_and_their_number_is_bounded(monkeypatch):
    searched = []

    def search(launched, identity, options, earlier, report):
        searched.append(launched.call.config[0][0])
        report(Outcome("None was faster."))

    monkeypatch.setattr(background, "Background", search)
    kernel, x = decorated("counted"), cuda.device_array(1 << 10)

    def launch(kernel, blocks, times):
        for _ in range(times):
            kernel[blocks, 128](x, 2.0)

    launch(kernel, 1, 100)
    assert searched == []
    launch(kernel, 1, 400)
    launch(decorated("counted_again"), 1, 600)  # as a later process would, it finds the outcome in the cache
    assert searched == [1]
    for blocks in (8, 64, 512, 4096):
        launch(kernel, blocks, 1500)
    assert searched == [1, 8, 64, 512]
    assert codediff.optimized()["counted"].outcomes == ["None was faster."]


def test_a_paused_search_resumes_once_the_kernel_has_run_for_longer(monkeypatch):
    asked, paused = [], Outcome("So far none.", is_final=False, is_paused=True)

    def search(launched, identity, options, earlier, report):
        asked.append(earlier)
        report(Outcome("None was faster.") if earlier else paused)

    monkeypatch.setattr(background, "Background", search)
    kernel, x = decorated("paused"), cuda.device_array(128)
    for expected in ([None], [None, paused], [None, paused]):
        for _ in range(4000):
            kernel[1, 128](x, 2.0)
        assert asked == expected


def test_apply_watches_every_kernel_only_if_it_is_asked_to(monkeypatch):
    searched = []
    monkeypatch.setattr(background, "Background", lambda launched, *_: searched.append(launched.name))

    @cuda.jit
    def bare(x):
        x[0] = 1

    marked, x = decorated("marked"), cuda.device_array(128)
    for optimize, expected in ((False, ["marked"]), (True, ["marked", "bare", "marked"])):
        with codediff.apply(optimize=optimize):
            for _ in range(300):
                bare[1, 128](x)
            for _ in range(300):
                marked[1, 128](x, 2.0)
        assert searched == expected


def test_launches_that_are_still_queued_count_as_the_shortest_that_was_timed(monkeypatch):
    searched, times = [], [20 * SECONDS_A_LAUNCH, SECONDS_A_LAUNCH]

    def start(stream, report):
        return SimpleNamespace(finish=lambda: times and report(times.pop(0), True))

    monkeypatch.setattr(watching.stopwatch, "start", start)
    monkeypatch.setattr(background, "Background", lambda *_: searched.append(launches))
    kernel, x, launches = decorated("queued"), cuda.device_array(128), 0
    while not searched and (launches := launches + 1) < 300:
        kernel[1, 128](x, 2.0)
    assert 100 < launches < 150


@pytest.fixture
def started(monkeypatch, tmp_path_factory):
    """The processes that are started for searches, on a machine with cores to spare."""
    children, start = [], standby.SearchProcess
    monkeypatch.setattr(standby, "SearchProcess", lambda *how: children.append(start(*how)) or children[-1])
    monkeypatch.setattr(standby, "MOST_AT_ONCE", 1)
    monkeypatch.setattr(background, "_check_room", lambda size: None)
    monkeypatch.setattr(background, "relaxed_capture_mode", lambda: memoryview(b""))
    monkeypatch.setattr(background.compatibility, "check_second_process", lambda ordinal: None)
    monkeypatch.setattr(watching, "HOT_SECONDS", 5 * SECONDS_A_LAUNCH)
    monkeypatch.setattr(standby, "_FREE_BYTES_A_SPARE", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary := tmp_path_factory.mktemp("temporary")))
    yield children
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize(("settings", "processes"), [({}, 1), ({"CUDA_VISIBLE_DEVICES": "1"}, 2)])
def test_the_spare_process_searches_unless_the_environment_has_changed(
    monkeypatch, started, settings, processes
):
    with codediff.apply(optimize=True):
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        kernel = decorated(f"spared_{processes}")
        for _ in range(20):
            kernel[2, 128](np.ones(256), 2.0)
        assert "needs an NVIDIA GPU" in codediff.optimized(wait=True)[kernel.__name__].outcomes[0]
    assert [child.poll() is not None for child in started] == [True] * processes


def test_a_spare_starts_no_blas_threads_that_would_slow_the_program(monkeypatch, started):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "8")
    with codediff.apply(optimize=True):
        started[0].stdout.readline()  # its greeting, so it has its own environment by now
        assert psutil.Process(started[0].pid).environ()["OPENBLAS_NUM_THREADS"] == "1"


def test_a_spare_that_is_not_needed_ends(monkeypatch, started):
    with codediff.apply(optimize=True):
        while not (family := psutil.Process(started[0].pid).children()):
            time.sleep(0.05)
    assert started[0].poll() is not None
    psutil.wait_procs(family, 60)
    assert not [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    with codediff.apply(optimize=True):
        started[1].stdin.close()  # as when the program is killed
        started[1].wait(60)
        assert not any(Path(tempfile.gettempdir()).iterdir())
    monkeypatch.setattr(standby, "_SECONDS_TO_WAIT", 0.1)
    with codediff.apply(optimize=True):
        started[2].wait(60)
    with monkeypatch.context() as patch:
        patch.setattr(standby, "_FREE_BYTES_A_SPARE", 2**60)
        codediff.apply(optimize=True).undo()
    monkeypatch.setenv("CODEDIFF_OPTIMIZE", "0")
    with codediff.apply(), codediff.apply(optimize=True):
        assert len(started) == 3


def test_a_failure_of_the_other_process_is_reported_and_the_program_runs_on(started):
    kernel = decorated("sent")
    for _ in range(20):
        kernel.forall(256, 128)(np.ones(256), 2.0)
    record = codediff.optimized(wait=True)["sent"]
    assert (record.launches, record.served) == (20, 0)
    assert "needs an NVIDIA GPU" in record.outcomes[0]  # so it has rebuilt the very binary that runs


@pytest.mark.parametrize(("name", "value"), [("frozen", True), ("executable", "/usr/bin/uwsgi")])
def test_a_program_that_is_its_own_executable_is_not_started_again(monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    kernel, x = decorated(name), cuda.device_array(128)
    for _ in range(300):
        kernel[1, 128](x, 2.0)
    assert "no Python interpreter" in codediff.optimized()[name].outcomes[0]


def test_a_search_whose_start_is_interrupted_starts_again(monkeypatch):
    search = Mock(side_effect=[KeyboardInterrupt, None])
    monkeypatch.setattr(background, "Background", search)
    kernel, x = decorated("interrupted"), cuda.device_array(128)
    for _ in range(400):
        with contextlib.suppress(KeyboardInterrupt):
            kernel[1, 128](x, 2.0)
    assert search.call_count == 2


def test_a_kernel_that_was_searched_is_freed_when_the_program_drops_it(monkeypatch):
    monkeypatch.setattr(background, "Background", lambda launched, *_: launched.retype(launched.call))
    kernel, x = decorated("dropped"), cuda.device_array(128)
    for _ in range(300):
        kernel[1, 128](x, 2.0)
    assert codediff.optimized()["dropped"].outcomes == [watching._SEARCHING]
    (compiled,) = map(weakref.ref, kernel.overloads.values())
    for recent_launches in (type(kernel).configure, quick._stream_of):
        recent_launches.cache_clear()
    del kernel
    gc.collect()
    gc.collect()  # the dispatcher holds its compiled kernels in C, and lets go of them only in the first
    assert compiled() is None


def test_a_decorated_kernel_of_numba_cuda_mlir_is_watched_alone(monkeypatch):
    descriptor, mlir = (pytest.importorskip(f"numba_cuda_mlir.{name}") for name in ("descriptor", "cuda"))
    launched = []
    monkeypatch.setattr(
        descriptor, "LaunchConfiguration", lambda *_: lambda *args, **_: launched.append(args[1])
    )

    def fill_mlir(x, value):
        x[0] = value

    kernel, plain = codediff.optimize(mlir.jit(fill_mlir)), mlir.jit(fill_mlir)
    with interception._standing_in():
        x = mlir.device_array(4)
        for value in range(100):
            kernel[1, 1](x, value), plain[1, 1](x, value)
    record = codediff.optimized()["fill_mlir"]
    assert launched == [value for value in range(100) for _ in range(2)]
    assert record.launches == 100 and 50 < record.quick < 100
