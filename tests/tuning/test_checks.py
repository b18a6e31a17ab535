"""The checks on derived inputs, with the worker's own code and the PTX interpreter for a GPU."""

import numpy as np
import pytest

from codediff import Error, bench, call, load, tune
from codediff.tuning.checks import checking, inputs
from codediff.tuning.checks.first_use import FirstUse
from tests.support.cells import kernel
from tests.support.interpreted_gpu import InterpretedGpu

FLAG = "-dscm=cs"
OPTIONS = {"arch": "sm_90", "route": "ptxas", "search_space": False}
X, KEYS = np.random.default_rng(0).random(8, np.float32), np.arange(8)
SEVEN = "0f40E00000"  # as PTX writes it


@pytest.fixture(autouse=True)
def few_inputs(monkeypatch):
    """The interpreter is slow, and no test may depend on the clock."""
    monkeypatch.setattr(checking, "_LEAST_TRIES", 8)
    monkeypatch.setattr(checking, "_MOST_TRIES", 40)
    monkeypatch.setattr(checking, "_SECONDS", (1000,))
    monkeypatch.setattr("codediff.tuning.checks.trials._SECONDS", 1000)


def cold(condition, n=0):
    body = f"if i < y.size:\n    y[i] = x[i]\n    if {condition}:\n        y[i] = x[i] * float32(7)"
    return call(kernel(body, "x, keys, n, y"))[1, 8](X, KEYS, n, np.zeros_like(X))


def breaks_cold_code(text, recipe):
    return text.replace(SEVEN, "0f40E00001") if FLAG in recipe.ptxas_options else text


def flag_pays(recipe):
    return 5e-5 if FLAG in recipe.ptxas_options else 1e-4


def by_hand(job, **options):
    return tune(job, "time", 0, ptxas_options=FLAG, **options, **OPTIONS)


def served(tuning, job):
    """The recipes that pass the dispatcher's gate, at a first launch."""
    use, first_call = FirstUse([tuning._state], tuning._base), tuning._base.varied().original.kernel_call
    return [artifact for artifact in use.artifacts if not (use.gate and use.gate(artifact, first_call, 0))]


@pytest.mark.parametrize("condition", ["n == 12345", "x.size == 11", "x[i] < -1000", "keys[i] == 1 << 40"])
def test_a_fault_in_cold_code_is_found_however_that_is_reached(monkeypatch, condition):
    InterpretedGpu(monkeypatch, breaks_cold_code)
    tuning = by_hand(job := cold(condition))
    assert "on an input where" in tuning.notes[-1] and "values of y differ" in tuning.notes[-1]
    assert ("n is 12345" in tuning.notes[-1]) == (condition == "n == 12345")
    assert served(tuning, job) == []


def test_a_large_call_is_checked_at_its_own_size_until_all_code_is_reached(monkeypatch):
    monkeypatch.setattr(inputs, "_LARGE_BYTES", 256)
    monkeypatch.setattr(inputs, "_LONGEST_KEPT", 8)
    monkeypatch.setattr(checking, "_MOST_TRIES", 200)
    InterpretedGpu(monkeypatch, breaks_cold_code)
    x, steer, starts = np.resize(X, 48), inputs.Deriver.steered, []
    assert "values of y differ" in by_hand(cold("n == 12345 and x.size > 40")(x, KEYS, 0, x * 0)).notes[-1]

    def noting(deriver, base, clues):
        starts.append(inputs.is_large(base))
        return steer(deriver, base, clues)

    monkeypatch.setattr(inputs.Deriver, "steered", noting)
    InterpretedGpu(monkeypatch)
    assert by_hand(cold("n")(x, KEYS, 0, x * 0)).unchecked == []
    assert starts[-4:] == [False] * 4


def test_sound_edits_of_numba_cuda_mlirs_kernels_pass(monkeypatch):
    pytest.importorskip("numba_cuda_mlir")
    InterpretedGpu(monkeypatch)
    job = call(kernel("if i < y.size - 1:\n    y[i] = x[i] * n", "x, n, y"))[1, 8](X, 3, np.zeros_like(X))
    tuning = tune(job, "time", 0, edits="exact", frontend="numba_mlir", **OPTIONS)
    assert tuning.notes == [] and "It was checked against your kernel" in " ".join(str(tuning).split())


def test_inputs_that_stray_or_never_end_are_not_used(monkeypatch):
    InterpretedGpu(monkeypatch)
    body = "total = float32(0)\nfor j in range(n):\n    total += x[keys[i]]\ny[i] = total"
    tuning = by_hand(call(kernel(body, "x, keys, n, y"))[1, 8](X, KEYS, 2, np.zeros_like(X)))
    assert (tuning.unchecked, tuning.notes) == ([], [])
    assert "which reached all of its code." in " ".join(str(tuning).split())


def test_a_flag_is_withheld_until_a_call_reaches_all_of_the_code(monkeypatch, tmp_path):
    InterpretedGpu(monkeypatch, time_of=flag_pays)
    job = cold("(n * n * 2654435761 ^ n) & 0xFFFFFFF == (987 * 987 * 2654435761 ^ 987) & 0xFFFFFFF")
    monkeypatch.setattr("codediff.tuning.flags.rows", lambda *_: ((FLAG,),))
    monkeypatch.setattr("codediff.tuning.space.edits", dict)
    monkeypatch.setattr("codediff.pipeline.predicted.edits", dict)
    tuning = tune(job, "time", 2, **OPTIONS)
    assert [line.text.strip() for line in tuning.unchecked] == ["y[i] = x[i] * float32(7)"]
    assert not tuning.recommended.controls.ptxas_options
    assert "2.00 times as long" in tuning.notes[-1] and "check=" in tuning.notes[-1]
    assert load(tuning.save(tmp_path / "t.tuning")).unchecked == tuning.unchecked
    settled = tune(job, "time", 2, check=[job(X, KEYS, 987, X.copy())], **OPTIONS)
    assert (settled.unchecked, settled.recommended.controls.ptxas_options) == ([], (FLAG,))
    assert "It was checked against your kernel" in settled.save(tmp_path / "t.ptx").read_text()
    with pytest.raises(Error, match="runs other code"):
        tune(job, "time", 2, check=[job(X, KEYS, np.int32(9), X.copy())], **OPTIONS)


@pytest.mark.parametrize("is_broken", [False, True])
def test_a_binary_that_no_gpu_has_seen_is_checked_once_at_its_first_use(monkeypatch, tmp_path, is_broken):
    monkeypatch.setenv("CODEDIFF_CACHE_DIR", str(tmp_path / "cache"))
    gpu = InterpretedGpu(monkeypatch, *[breaks_cold_code] * is_broken)
    unseen = tune(job := cold("n == 12345"), budget=0, ptxas_options=FLAG, confirm=False, **OPTIONS)
    assert "y[i] = x[i]" in [line.text.strip() for line in unseen.unchecked]
    unseen.save(tmp_path / "t.cubin")
    assert "It has not been checked" in (tmp_path / "t.cubin.txt").read_text()
    path, before = unseen.save(tmp_path / "t.tuning"), gpu.sessions
    for _ in range(2):
        assert len(served(load(path, job, arch="sm_90", route="ptxas"), job)) == (not is_broken)
    assert gpu.sessions == before + 1


@pytest.mark.parametrize(
    ("wrong", "options", "fault"),
    [
        ("y[i] = x[i]", {}, None),
        ("y[i] = x[i] + (i == 3)", {}, "1 of 4 values of y differ: y[3] is"),
        ("y[i] = x[i] * float32(1.0001)", {"rtol": 1e-3}, None),
        ("y[i] = x[i]\ny[i + 4] = 0", {}, "it writes out of bounds, after y"),
        ("y[i] = x[i]\nx[i] = 0", {}, "values of x differ"),
        ("y[i] = x[i] + 1", {"reference": X[:4]}, "4 of 4 values of y differ"),
    ],
)
@pytest.mark.parametrize("step", [1, 2])
def test_outputs_are_compared(monkeypatch, wrong, options, fault, step):
    gpu = InterpretedGpu(monkeypatch)
    monkeypatch.setattr("codediff.pipeline.launching.open_session", gpu.session)
    monkeypatch.setattr("codediff.api.measurement.require_gpu", lambda: "sm_90")
    x, y = X[:4].copy(), np.zeros(4 * step, np.float32)[::step]
    first, second = (call(kernel(body, "x, y"))[1, 4](x, y) for body in ("y[i] = x[i]", wrong))
    result = bench(first, second, arch="sm_90", route="ptxas", **options)
    assert result.outputs_match == (fault is None)
    assert (fault or "") in (result.mismatch or "")
