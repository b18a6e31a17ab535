"""The search, without a GPU; and saved results."""

import shlex
import sys
import threading
import zipfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import psutil
import pytest
from numba import cuda, float32, float64

from codediff import Error, bench, call, code_diff, cuda_stats, load, tune
from codediff.api import tuning as api
from codediff.edits.registry import edit_named
from codediff.gpu import timing
from codediff.model.recipe import Recipe
from codediff.render.views import tuning_view
from codediff.support import process
from codediff.toolchain import acf as acf_files
from codediff.toolchain import tools
from codediff.toolchain.device import gpu_arch
from codediff.tuning import compileiq
from codediff.tuning.candidates import Builder
from codediff.tuning.space import Space
from codediff.tuning.state import Confirmation
from examples.benchmark_kernels import lbm
from tests.support.cells import edited, kernel
from tests.support.files import WITH_CALL, spilling

TYPES = (float64[:, ::1], float64[:, ::1], float64)
LBM = call(cuda.jit(lbm, max_registers=64))[8, 256](*TYPES)
HOPELESS = spilling(200)


@pytest.fixture(scope="module")
def tuned(search_spaces):
    return tune(LBM, budget=24, arch="sm_90")


def controls(tuning):
    return [trial.controls for trial in tuning.trials]


def binaries(tuning):
    return [trial["identity"] for trial in tuning.to_dict()["trials"]]


def wrapped_ptxas(folder, script):
    """The real ptxas, behind a shell script that misbehaves for some flags."""
    path = folder / "ptxas"
    path.write_text(f'#!/bin/sh\ncase "$*" in\n{script}\nesac\nexec {tools.find("ptxas").path} "$@"\n')
    path.chmod(0o755)
    return path


def test_it_finds_fewer_spills_under_the_same_cap(tuned):
    assert tuned.baseline.stats.spill_stores == 140 > tuned.best.stats.spill_stores
    assert (tuned.verdict, tuned.speedup, len(tuned.trials)) == ("not measured", None, 24)
    assert all(trial.stats.registers <= 64 for trial in tuned.trials if trial.status == "ok")
    assert {bool(each.acf) for each in controls(tuned)} == {True, False}
    assert "duplicate" in {trial.status for trial in tuned.trials}
    assert cuda_stats(tuned.best).spill_stores == tuned.best.stats.spill_stores
    assert not code_diff(tuned.baseline, tuned.best).identical
    assert tuned.contributions[0].spills > tuned.best.stats.spill_stores + tuned.best.stats.spill_loads
    assert "Spilled without it" in str(tuned)
    assert "data:image/png" in tuned.to_html()


def test_a_seed_repeats(tuned):
    assert binaries(tune(LBM, budget=8, arch="sm_90")) == binaries(tuned)[:8]
    assert binaries(tune(LBM, budget=8, arch="sm_90", seed=1)) != binaries(tuned)[:8]


def test_the_printed_command_builds_the_best(tuned, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tuned.export()
    process.run([tools.find("ptxas", "13.3").path, *shlex.split(tuned.command)[1:]])
    assert code_diff(tuned.best, "lbm.tuned.cubin").identical


def test_the_tuned_kernel_is_neither_a_target_nor_a_device_function(tuned):
    with pytest.raises(Error, match=r"tuning\.recommended"):
        cuda_stats(call(tuned.kernel)[8, 256](*TYPES))
    caller = kernel("lbm(x, x, 1.0)")
    caller.py_func.__globals__["lbm"] = tuned.kernel
    with pytest.raises(Error, match="can_only_be_launched"):
        cuda_stats(call(caller)(TYPES[0]))


def test_a_slower_best_recommends_the_baseline(tuned, tmp_path):
    copy = load(tuned.save(tmp_path / "t.tuning"))
    copy._state.confirmation = Confirmation(copy.best.number, timing.speedup([1.0] * 30, [1.07] * 30))
    assert (copy.verdict, copy.recommended.number) == ("slower", 0)
    assert "Keep the baseline" in tuning_view.verdict(copy._state).text


def test_it_stops_at_zero_spills():
    assert tune(WITH_CALL).trials == []
    tuning = tune(spilling(32), search_space=False)
    assert tuning.best.stats.spill_stores <= 0 < tuning.baseline.stats.spill_stores
    assert tuning.best == tuning.trials[-1]


def test_documented_controls_serve_alone_and_it_says_why(monkeypatch, tmp_path):
    monkeypatch.setenv("CIQ_SEARCH_SPACES_DIR", str(tmp_path))
    tuning = tune(HOPELESS, budget=8)
    assert (len(tuning.trials), "CIQ_SEARCH_SPACES_DIR" in str(tuning)) == (8, True)
    monkeypatch.setattr(compileiq, "is_installed", lambda: False)
    assert 'pip install ".[acf]"' in tune(HOPELESS, budget=2).notes[0]


def test_controls_that_change_results_are_opt_in():
    def flags(**options):
        return {
            flag
            for each in controls(tune(HOPELESS, budget=24, search_space=False, **options))
            for flag in each.ptxas_options
        }

    assert "--fmad=false" in flags(inexact=True) - flags()


def test_failed_and_hung_compiles_are_invalid_trials(tmp_path):
    ptxas = wrapped_ptxas(tmp_path, "*regUsageLevel=8*) sleep 60;;\n*Ofc=min*) exit 3;;")
    tuning = tune(HOPELESS, budget=6, ptxas=ptxas, search_space=False, timeout=2)
    reasons = " ".join(trial.reason for trial in tuning.trials if trial.status == "invalid")
    assert "did not finish" in reasons
    assert "status 3" in reasons
    assert len(tuning.trials) == 6


def test_stop_kills_the_compilers_and_keeps_the_trials(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    before = psutil.Process().children(recursive=True)
    search = api.open_search(
        HOPELESS,
        ptxas=wrapped_ptxas(tmp_path, "*regUsageLevel*) sleep 600;;"),
        search_space=False,
        timeout=600,
    )
    stop = threading.Event()
    with pytest.raises(process.Stopped), process.stoppable(stop):
        for _ in search.run(50):
            threading.Timer(0.5, stop.set).start()
    assert search.state.records
    assert [child for child in psutil.Process().children(recursive=True) if child not in before] == []
    assert list(scratch.iterdir()) == []


def test_a_budget_in_seconds_holds_while_an_analysis_does_not_end(monkeypatch):
    released, moves_from = threading.Event(), Space.moves_from
    monkeypatch.setattr(Space, "moves_from", lambda *given: released.wait(60) and moves_from(*given))
    tuning = tune(HOPELESS, seconds=1, search_space=False, confirm=False)
    assert not released.is_set() and "The budget is spent" in str(tuning)
    assert len(tuning.trials) <= 2
    released.set()


def test_ready_made_acfs_and_a_local_space(acf, search_spaces, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "pack.zip", "w") as pack:
        pack.writestr("pack/one.acf", acf)
        pack.writestr("pack/README.md", "not an ACF")
    (tmp_path / "one.acf").write_text(acf.hex())
    for source in (tmp_path / "pack.zip", tmp_path, [acf]):
        assert controls(tune(HOPELESS, budget=2, acfs=source, search_space=False))[1].acf == acf
    assert controls(tune(HOPELESS, budget=5, search_space=search_spaces / "ptxas13.3.bin"))[-1].acf
    monkeypatch.setattr(acf_files, "MAX_PACK_BYTES", 100)
    with pytest.raises(Error, match="over the limits"):
        tune(HOPELESS, acfs=tmp_path / "pack.zip")


def test_any_executor_compiles():
    distributed = pytest.importorskip("distributed")
    expected = tune(HOPELESS, budget=5, search_space=False).to_dict()["trials"]
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert tune(HOPELESS, budget=5, search_space=False, executor=pool).to_dict()["trials"] == expected
    settings = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        assert (
            tune(HOPELESS, budget=5, search_space=False, executor=client.get_executor()).to_dict()["trials"]
            == expected
        )
        if gpu_arch() is None:
            job = LBM(np.ones((27, 2048)), np.ones((27, 2048)), 1.0)
            with pytest.raises(Error, match="needs an NVIDIA GPU"):
                bench(job, arch="sm_90", gpu_executor=client.get_executor())


def test_a_slow_front_end_holds_up_no_later_candidate(monkeypatch):
    search, is_overtaken = api.open_search(LBM, "spills", 0, search_space=False), threading.Event()
    slow, real = Recipe().with_steps(edit_named("loops").step()), Builder._compile_source

    def compile_source(self, recipe):
        assert recipe != slow or is_overtaken.wait(60)
        return real(self, recipe)

    monkeypatch.setattr(process, "cores", lambda: 4)
    monkeypatch.setattr(Builder, "_compile_source", compile_source)
    with Builder(search.compilation, search.state, search.settings, search.tool) as builder:
        first, second = builder.start(slow), builder.start(Recipe(ptxas_options=("-O2",)))
        assert second().build
        is_overtaken.set()
        assert first().build


def test_a_killed_search_resumes(tuned, tmp_path):
    def interrupt(tuning):
        if len(tuning.trials) == 9:
            raise KeyboardInterrupt

    path = tmp_path / "search.tuning"
    assert len(tune(LBM, budget=24, arch="sm_90", checkpoint=path, progress=interrupt).trials) == 9
    again = call(cuda.jit(edited(lbm, "def", "def"), max_registers=64))[8, 256](*TYPES)
    resumed = tune(again, budget=20, arch="sm_90", checkpoint=path)
    assert binaries(resumed) == binaries(tuned)[:20]
    assert controls(load(path)) == controls(resumed)


def test_a_search_from_the_users_acf_resumes(acf, tmp_path):
    options = {"acf": acf, "arch": "sm_90", "seed": 1}
    tune(HOPELESS, budget=6, checkpoint=tmp_path / "t.tuning", **options)
    resumed = tune(HOPELESS, budget=9, checkpoint=tmp_path / "t.tuning", **options)
    assert binaries(resumed) == binaries(tune(HOPELESS, budget=9, **options))


def test_what_is_saved_loads_whole(tuned, tmp_path):
    loaded = load(tuned.save(tmp_path / "t.json"))
    assert loaded.to_dict() == tuned.to_dict()
    assert "© NVIDIA Corporation, 2026." in loaded.to_dict()["notice"]
    with_acf = next(trial for trial in tuned.trials if trial.controls.acf and trial.status == "ok")
    assert with_acf.save(tmp_path / "t.acf").read_bytes() == with_acf.controls.acf
    assert "© NVIDIA Corporation, 2026." in (tmp_path / "t.acf.txt").read_text(encoding="utf-8")
    assert code_diff(loaded.best, tuned.best).identical
    assert load(tmp_path / "t.json", LBM, arch="sm_90").best.controls == tuned.best.controls


def test_a_result_that_no_longer_fits_is_refused(tuned, tmp_path):
    path = tuned.save(tmp_path / "t.tuning")
    other_code = call(cuda.jit(edited(lbm, "1.5 *", "1.4 *"), max_registers=64))(*TYPES)
    cases = [
        (other_code, {}, "code, its options"),
        (LBM, {"max_registers": 72}, "code, its options"),
        (LBM(float32[:, ::1], *TYPES[1:]), {}, "argument types"),
        (LBM, {"arch": 80}, "it is for sm_90a"),
    ]
    for target, options, reason in cases:
        with pytest.raises(Error, match=reason):
            load(path, target, **{"arch": 90, **options})
    path.write_text(path.read_text().replace(tuned._state.ptxas, "ptxas 11.0.1"))
    with pytest.raises(Error, match=r"made with ptxas 11\.0\.1"):
        load(path, LBM, arch=90)


def test_compileiq_starts_twice_at_once(search_spaces):
    script = "from codediff.tuning.compileiq import *; a, b = AcfSource(0), AcfSource(1); a.close(); b.ask(); b.close()"
    assert process.run([sys.executable, "-c", script]).returncode == 0
