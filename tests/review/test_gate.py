"""The gate of `codediff stats --against`, and its baseline."""

import json
import shutil
from pathlib import Path

import pytest

from codediff import Error
from codediff.review import gate
from codediff.review.baseline import Baseline
from codediff.review.pairing import paired
from codediff.review.summary import Remark, Summary
from codediff.ui.cli.main import main

RELEASED = (
    Path(__file__).parents[1] / "data/baseline_1"
)  # base.json is what release 0.1.0 wrote for kernels.py
GOOD = """
import math, numpy as np, codediff
from numba import cuda

@cuda.jit
def k(x, y):
    i = cuda.grid(1)
    if i < y.size:
        y[i] = x[2 * i]

job = codediff.call(k)[4096, 256](np.zeros(1 << 25, "f4"), np.zeros(1 << 20, "f4"))
"""


@pytest.fixture
def stats(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(source, *arguments):
        Path("kernels.py").write_text(source)
        status = main(["stats", str(Path("kernels.py").absolute()), "--arch", "sm_90", *arguments])
        return status, capsys.readouterr().out

    return run


def test_each_worse_kernel_fails_and_a_moved_one_passes(stats, tmp_path):
    _, written = stats(GOOD, "--json")
    assert len(written.splitlines()) < 10 and str(tmp_path) not in written
    Path("base.json").write_text(written)
    assert stats("# moved\n\n" + GOOD.replace("job", "call"), "--json", "--against", "base.json") == (
        0,
        written,
    )
    strided = GOOD.replace("2 * i", "32 * i")
    status, out = stats(strided, "--against", "base.json", "-o", "report.md")
    assert status == 1 and "k: global sectors grew" in out and "k: predicted time grew" in out
    assert Path("report.md").read_text().startswith("### 1 of 1 kernel got worse")
    assert stats(strided, "--against", "base.json", "--threshold", "900%")[0] == 0
    status, out = stats(GOOD.replace("x[2 * i]", "math.sin(x[2 * i])"), "--against", "base.json")
    assert status == 1 and "k: instructions grew" in out
    for unknown in (GOOD[: GOOD.index("job")], GOOD.replace("[4096, 256]", "")):
        status, out = stats(unknown, "--against", "base.json")
        assert status == 1 and "k: it can no longer be judged" in out


def test_a_baseline_of_the_first_release_still_judges(stats):
    shutil.copy(RELEASED / "base.json", "base.json")
    source = (RELEASED / "kernels.py").read_text()
    status, out = stats(source, "--against", "base.json")
    assert status == 0 and "393,216" in out and out.endswith("No kernel is worse than in base.json.\n")
    status, out = stats(source.replace("2 * i", "32 * i"), "--against", "base.json")
    assert status == 1 and "gather: global sectors grew" in out and "scale:" not in out
    Path("base.json").write_text(json.dumps({"format": 3}))
    assert stats(source, "--against", "base.json")[0] == 2


def test_newer_rules_and_predictions_do_not_fail_a_kernel_of_an_older_baseline():
    before = Summary("k", "k", figures={"instructions": 64, "sectors": 45_875_200})
    found = before._replace(findings=(Remark("uncoalesced", "y[i, j] = x[i, j]"),))
    same, edited = (found._replace(figures={"instructions": n, "sectors": 45_875_145}) for n in (64, 65))
    assert not gate.judged(before, same, kinds=frozenset({"uncoalesced"})).regressions
    assert gate.judged(before, edited, kinds=frozenset({"uncoalesced"})).regressions


def test_a_threshold_for_one_figure_overrides_the_general_one():
    expected = {"time": 5, "instructions": 50, "sectors": 5, "passes": 5}
    assert gate.thresholds_from(["instructions=50%", "5"]) == expected
    for bad in ("-1", "nan", "speed=3", ""):
        with pytest.raises(Error):
            gate.thresholds_from([bad])


def test_kernels_pair_across_moves_and_edited_signatures():
    def kernel(name, module, variant, instructions=10):
        return Summary(name, name, module, variant, "sm_90", {"instructions": instructions})

    pairs = [
        (kernel("run", "slope", "f4"), kernel("run", "slope", "f8")),
        (kernel("run", "aspect", "f8", 20), kernel("run", "aspect", "f4", 21)),
        (kernel("moved", "old", "f4"), kernel("moved", "new", "f4", 11)),
        (kernel("norm", "a", "BLOCK=64, f4*"), kernel("norm", "a", "BLOCK=64, f4*, int")),
        (kernel("norm", "a", "BLOCK=512, f2*"), kernel("norm", "a", "BLOCK=512, f2*, int")),
        (kernel("twice", "a", "f4", 30), kernel("twice", "a", "f4", 30)),
        (kernel("twice", "a", "f4", 40), kernel("twice", "a", "f4", 40)),
        (None, kernel("added", "a", "f4")),
        (kernel("removed", "a", "f4"), None),
    ]
    before, after = [old for old, _ in pairs if old], [new for _, new in reversed(pairs) if new]
    assert sorted(paired(before, after), key=pairs.index) == pairs


def test_a_kernel_whose_module_stops_importing_is_worse_and_not_gone():
    kernel = Summary("k", "k", "lib.ops.norm", "f4", "sm_90", {"instructions": 10})
    module = Summary("ops", "lib.ops", "lib", reason="Importing lib.ops failed: NameError")
    (change,) = gate.changes_since(Baseline("main", [kernel]), [module], gate.THRESHOLDS)
    assert change.kernel.label == "k" and change.regressions[0].startswith("it does not import")
