"""Machines unlike this one: several GPUs, old drivers, Windows' tools. And files that outlast a kill."""

import os
import stat
import subprocess
import sys

import numpy as np
import psutil
import pytest
from numba import cuda

from codediff import Error, call, code_for
from codediff.gpu import supervisor
from codediff.pipeline.launching import Measuring, workload_of
from codediff.support import files, process
from codediff.toolchain import compatibility, tools
from codediff.ui.cli import doctor
from tests.support.cells import kernel
from tests.support.stand_in_driver import StandInDriver

SOURCE = 'extern "C" __global__ void k(float* x) { x[threadIdx.x] = 1; }'


def test_the_gpu_is_the_named_one_else_the_arrays_else_the_current(monkeypatch):
    driver, on_host = StandInDriver(monkeypatch, gpus=[(9, 0), (8, 6), (7, 5)]), np.zeros(4, "f4")

    def chosen(array, **options):
        compilation = code_for(call(SOURCE)[1, 4](array), "ptx", **options)._compilation
        return compilation.module.arch, array is on_host and workload_of([compilation], Measuring()).device

    assert chosen(on_host) == ("sm_90", 0)
    driver.cuCtxSetCurrent(2)
    assert chosen(on_host) == ("sm_75", 2)
    assert chosen(driver.array(gpu=1))[0] == "sm_86"
    assert chosen(driver.array(gpu=1), device=0)[0] == "sm_90"
    assert chosen(on_host, device="cuda:1") == ("sm_86", 1)
    assert chosen(on_host, device=1, arch=80) == ("sm_80", 1)
    for wrong, message in (
        (3, "no GPU 3: this process sees 3"),
        ("cpu", "device is 'cpu'"),
        (-1, "device is -1"),
    ):
        with pytest.raises(Error, match=message):
            chosen(on_host, device=wrong)


def test_device_true_is_still_numbas_option():
    assert ".entry" not in code_for(call(kernel("x[i] = 1"))(cuda.float32[::1]), "ptx", device=True).text


def test_loading_the_extension_leaves_cuda_alone():
    script = """if True:
        from cuda.bindings import driver
        from IPython.core.interactiveshell import InteractiveShell
        driver.cuInit = lambda flags: exit("cuInit was called")
        import numba.cuda
        InteractiveShell.instance().run_line_magic("load_ext", "codediff")
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("machine", "probe", "found", "fix"),
    [
        ({"version": 12040}, "check_driver", "is for CUDA 12.4, and cannot load", 'pip install ".[cu12]"'),
        ({"version": 11080}, "check_driver", "is for CUDA 11.8", "driver to 580"),
        (
            {"gpus": [(9, 0), (7, 0)]},
            "check_gpus",
            "GPU 1 (Stand-in) is sm_70",
            "pip uninstall -y nvidia-cuda-nvcc",
        ),
        ({"compute_mode": 3}, "check_gpus", "exclusive-process", "nvidia-smi -i 0000:00:00.0 -c DEFAULT"),
    ],
)
def test_the_doctor_checks_the_gpu_against_the_tools(monkeypatch, machine, probe, found, fix):
    StandInDriver(monkeypatch, **machine)
    check = doctor._check("", getattr(compatibility, probe))
    assert (check.works, check.status) == (False, "unfit")
    assert found in check.found
    assert fix in check.fix


def test_a_driver_of_the_same_major_release_will_do(monkeypatch):
    StandInDriver(monkeypatch, version=13000)
    assert "for CUDA 13.0, which runs" in compatibility.check_driver()
    assert compatibility.check_gpus() == "GPU 0 (Stand-in) is sm_90"


def test_a_tool_that_ends_in_exe_is_found(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "ptxas.exe").write_text("#!/bin/sh\necho 'release 12.1, V12.1.7'\n")
    (tmp_path / "bin" / "ptxas.exe").chmod(0o755)
    monkeypatch.setenv("CUDA_PATH", str(tmp_path))
    assert tools.find("ptxas", "12.1") == tools.find("ptxas", str(tmp_path / "bin"))
    assert tools.find("ptxas", "12.1").path.endswith("ptxas.exe")


def test_a_tool_past_its_deadline_dies_with_its_children(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "killpg")
    with pytest.raises(process.Timeout):
        process.run(["sh", "-c", "sleep 600 & echo $! > child; wait"], folder=tmp_path, deadline=1)
    child = int((tmp_path / "child").read_text())
    alive = psutil.wait_procs([p for p in psutil.process_iter() if p.pid == child], timeout=2)[1]
    assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []


def test_the_workers_launches_never_block(monkeypatch):
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    assert {**os.environ, **supervisor.environment()}["CUDA_LAUNCH_BLOCKING"] == "0"


@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_saving_keeps_the_mode_and_leaves_no_draft(tmp_path, monkeypatch, has_unnamed_files):
    path = tmp_path / "k.tuning"
    path.write_text("old")
    path.chmod(0o640)
    if not has_unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE")
        (abandoned := tmp_path / ".codediff-0.part").touch()
        os.utime(abandoned, (0, 0))
    files.write_atomically(path, b"new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o640)
    assert list(tmp_path.iterdir()) == [path]


def test_a_kill_while_saving_leaves_the_old_file_alone(tmp_path):
    (tmp_path / "k.tuning").write_text("old")
    script = f"""if True:
        import os
        from codediff.support.files import write_atomically
        os.fsync = lambda file: os._exit(9)
        write_atomically({str(tmp_path / "k.tuning")!r}, b"new")
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("k.tuning", "old")]
