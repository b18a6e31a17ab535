"""Tuning a capture into a store, and serving its winners to unchanged code."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import codediff
from codediff import Error, apply, call, capture, tune
from codediff.frontends.numba.gpu.launch import absent_gpu
from codediff.model.guards import Within
from codediff.toolchain.device import gpu_arch
from codediff.ui.cli.main import main
from tests.programs.test_capture_compilers import TRITON
from tests.runtime.test_dispatch import Subject, originals
from tests.support.cells import kernel, run_cell
from tests.support.stand_in_driver import StandInDriver
from tests.support.stand_in_gpu import StandInGpu, by_code_size

pytestmark = pytest.mark.filterwarnings("ignore:Host array used")

PROGRAM = """
    @cuda.jit
    def smooth(a, out):
        i, j = cuda.grid(2)
        if 0 < i < a.shape[0] - 1 and 0 < j < a.shape[1] - 1:
            total = 0.0
            for n in range(-1, 2):
                total += a[i + n, j] + a[i, j + n]
            out[i, j] = total / WEIGHT

    @cuda.jit
    def shift(x, y):
        i = cuda.grid(1)
        if i < y.size:
            y[i] = x[i] + 1

    WEIGHT = 6

    def solve(size=64, dtype=np.float64, steps=3):
        a = cuda.to_device(np.random.default_rng(0).random((size, size)).astype(dtype))
        out = cuda.to_device(np.zeros((size, size), dtype))
        for _ in range(steps):
            smooth[(size // 16, size // 16), (16, 16)](a, out)
        shift[1, 64](a[0], out[0])
        return out.copy_to_host()
"""


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A search on a stand-in GPU, on which short code and narrow blocks are fast, of kernels with made-up shares."""
    program, folder = run_cell(PROGRAM), tmp_path_factory.mktemp("store") / "tuned"
    with capture() as run:
        program["solve"]()
    with pytest.MonkeyPatch.context() as patch:
        StandInGpu(patch, lambda binary: by_code_size(binary) * binary.launch.block[0] ** 0.5)
        kernels = [replace(k, share=share) for k, share in zip(run, (0.75, 0.25), strict=True)]
        kernels.append(replace(kernels[1], name="tiny", share=0.001))
        run._summary = run._summarised()._replace(kernels=kernels)
        return tune(run, objective="time", budget=16, store=folder, search_space=False, arch="sm_90")


@pytest.fixture
def driver(monkeypatch):
    """Numba's own launches go nowhere, and those of tuned binaries are written down."""
    with absent_gpu.standing_in():
        driver = StandInDriver(monkeypatch)
        driver.cuDeviceGet = lambda ordinal: (0, ordinal)
        driver.cuDeviceGetName = lambda *_: (0, b"a stand-in GPU\0")
        yield driver


def test_the_budget_follows_the_shares_and_each_result_is_a_saved_file(tuned):
    assert [len(tuning.trials) for tuning in tuned] == [12, 4]
    assert "under 1%" in tuned.skipped["tiny"] and "Skipped" in str(tuned)
    assert sorted(tuned.store.iterdir()) == sorted(tuned.paths)
    assert codediff.load(tuned.paths[0]).speedup == tuned["smooth"].speedup > 1
    assert tuned.program_speedup is None or gpu_arch()  # the whole program's needs a whole account
    assert tuned.speedup == pytest.approx(1 / (0.75 / tuned[0].speedup + 0.25 / tuned[1].speedup))
    assert json.dumps(tuned.to_dict())


def test_unchanged_code_launches_the_winners_until_it_is_undone(tuned, driver):
    program = run_cell(PROGRAM)
    apply(tuned.store)  # as when a cell is run twice
    applied = apply(tuned.store)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: program["solve"](steps=50), range(4)))
    applied.undo()
    program["solve"]()
    assert (applied["smooth"].launches, applied["smooth"].served) == (200, 200)
    winner = tuned["smooth"].recommended._record.build.cubin
    assert sum(launch.cubin == winner for launch in driver.launches) == 200
    assert len(driver.launches) == applied.served and f"{applied.served} of 204 launches served" in str(
        applied
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("WEIGHT = 5\nsolve()", "changed since it was tuned"),
        ("solve(dtype=np.float32)", "other types"),
        ("a = cuda.device_array((64, 64))\nsmooth[(1, 1), (32, 32)](a, a)", "right only if"),
        ("driver.gpus = ((8, 0),)\nsolve()", "another GPU"),
        ("driver.cuDeviceGetName = lambda *_: (0, b'H200')\nsolve()", "another GPU"),
    ],
)
def test_a_doubtful_launch_runs_the_users_kernel(tuned, driver, change, reason):
    program = run_cell(PROGRAM)
    program["driver"] = driver
    with apply(tuned.store) as applied:
        run_cell(change, program)
    assert applied["smooth"].served == 0 and reason in " ".join(applied["smooth"].reasons), applied
    assert reason in " ".join(str(applied).split())


def test_a_guard_on_a_changing_argument_is_asked_at_every_launch(driver):
    subject = Subject(call(kernel("x[n] = 1", "x, n"))[1, 32](np.zeros(256, np.float32), 3))
    fallen_back, x = originals(subject.interface.live.dispatcher), driver.numba_array()
    tuned_kernel = subject.kernel(guards=(Within(7, 0, 9),))
    for n in (1, 2, 10, 3, -1):
        tuned_kernel[1, 32](x, n)
    assert [n for _, n in fallen_back] == [10, -1] and len(driver.launches) == 3


def test_a_damaged_file_is_reported_and_the_others_still_serve(tuned, driver, tmp_path):
    folder = shutil.copytree(tuned.store, tmp_path / "store")
    (folder / tuned.paths[1].name).write_bytes(tuned.paths[1].read_bytes()[:500])
    with apply(folder) as applied:
        run_cell(PROGRAM)["solve"]()
    assert list(applied.damaged) == [tuned.paths[1].name] and applied["smooth"].served == 3
    assert applied["shift"].reasons == {"The folder has no result for it.": 1}
    with pytest.raises(Error, match="cannot be read"):
        apply(tmp_path / "missing")


def test_a_capture_sees_the_launches_under_an_apply_that_serves_none(tuned):
    with apply(tuned.store) as applied, capture() as run:
        run_cell(PROGRAM)["solve"]()
    assert run["smooth"].launches == applied["smooth"].launches == 3
    assert applied.served == 0 and "GPU" in " ".join(applied["smooth"].reasons)


def test_bad_requests_are_refused_before_any_search(tmp_path):
    with capture() as run:
        run_cell(PROGRAM)["solve"]()
    (tmp_path / "file").touch()
    with pytest.raises(Error, match="cannot be kept"):
        tune(run, store=tmp_path / "file")
    with pytest.raises(Error, match="for one kernel"):
        tune(run, objective="time", parameters={"WEIGHT": [6]})
    with pytest.raises(Error, match="Unknown option 'budgett'"):
        tune(run, budgett=3)
    if not gpu_arch():
        with pytest.raises(Error, match="GPU"):
            tune(run, objective="time")


def test_the_command_keeps_the_scripts_arguments_output_and_status(tmp_path, capsys, monkeypatch):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\nimport numpy as np\nfrom numba import cuda\n"
        "@cuda.jit\ndef fill(x):\n    x[0] = 1\n"
        "if __name__ == '__main__':\n    print(sys.argv[1:])\n"
        "    if 'launch' in sys.argv:\n        fill[1, 1](cuda.device_array(1))\n"
        "    sys.exit(int(sys.argv[1]))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert main(["run", str(script), "3", "launch", "--tune", "-h"]) == 3
    out, err = capsys.readouterr()
    assert out == "['3', 'launch', '--tune', '-h']\n" and "fill" in err
    store = str(tmp_path / "tuned")
    assert main(["run", "--tune", store, "--budget", "2", "--no-acfs", str(script), "0", "launch"]) == 0
    assert len(list((tmp_path / "tuned").glob("fill-*.tuning"))) == 1
    assert main(["run", "--apply", store, str(script), "x"]) == 1
    err = capsys.readouterr().err
    assert "ValueError" in err and "runpy" not in err and "0 of 0 launches" in err
    assert main(["run", "--budget", "2", str(script)]) == main(["run", str(tmp_path / "none.py")]) == 2


@pytest.mark.gpu
def test_a_tuned_numba_program_gives_equal_results(tmp_path):
    program = run_cell(PROGRAM)
    with capture() as run:
        expected = program["solve"](2048, steps=20)
    assert (
        tune(run, objective="time", budget=24, store=tmp_path, search_space=False)["smooth"].verdict
        == "faster"
    )
    fresh = run_cell(PROGRAM)["solve"]
    with apply(tmp_path) as applied, capture() as again, ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: fresh(2048, steps=20), range(3)))
    assert all(np.array_equal(result, expected) for result in results)
    assert applied["smooth"].served == again["smooth"].launches == 60, applied
    with apply(tmp_path):
        smaller = fresh(512)
    assert np.array_equal(smaller, fresh(512))


def force_a_winner(target, folder):
    """Whatever the timing says: these kernels are too simple to gain."""
    tuning = tune(target, objective="time", budget=4, search_space=False, confirm=False)
    state = tuning._state
    winner = next((r for r in state.records if r.status == "ok"), None) or replace(state.baseline, number=1)
    state.objective, state.records = "spills", [replace(winner, number=1, time=0.5)]
    state.baseline = replace(
        state.baseline, time=1.0, resources=replace(state.baseline.resources, spill_stores=4)
    )
    tuning.save(folder / f"{state.name[:5]}.tuning")


@pytest.mark.gpu
def test_triton_and_cupy_kernels_are_served(tmp_path):
    import cupy
    import torch

    source = 'extern "C" __global__ void add(const float* x, float* y, int n) { y[threadIdx.x] += n * x[threadIdx.x]; }'
    cell, x = run_cell(TRITON), torch.rand(4096, device="cuda")

    def program():
        out, y = torch.zeros_like(x), cupy.zeros(64, np.float32)
        cell["double"][lambda meta: (4096 // meta["BLOCK"],)](x, out, 4096, BLOCK=256)
        cupy.RawKernel(source, "add")((1,), (64,), (cupy.asarray(x), y, np.int32(3)))
        return out.tolist(), y.tolist()

    with capture() as run:
        expected = program()
    for name in ("double", "add"):
        force_a_winner(call(run[name]), tmp_path)
    with apply(tmp_path) as applied:
        assert program() == expected
    assert applied["double"].served == applied["add"].served == 1, applied


@pytest.mark.gpu
def test_generated_kernels_are_served(tmp_path):
    import cupy
    import torch

    squares = cupy.ElementwiseKernel("T x, T y", "T z", "z = (x - y) * (x - y)", "squares")
    compiled, x = torch.compile(lambda x: x.sin() + 1), torch.rand(4096, device="cuda")

    def program():
        return squares(cupy.asarray(x), np.float32(3)).tolist(), compiled(x).tolist()

    with capture() as run:
        expected = program()
    generated = [kernel for kernel in run if kernel.name.startswith(("squares", "triton"))]
    for captured in generated:
        force_a_winner(captured, tmp_path)
    with apply(tmp_path) as applied:
        assert program() == expected
    assert [applied[kernel.name].served for kernel in generated] == [1, 1], applied
