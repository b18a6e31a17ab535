"""Counters. The files in data/ncu are ncu's output for examples/transposes.py on an H200, with the SASS it ran."""

import gzip
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

import codediff
from codediff.analysis import counters
from codediff.gpu import ncu
from codediff.results.profile import Profile
from codediff.toolchain import tools
from codediff.toolchain.device import gpu_arch
from examples import transposes

EXPECTED = {
    "naive": [("uncoalesced", "out[x, y + j] = value")],
    "tiled": [("bank_conflict", "out[x + ty + j, y + tx] = tile[tx, ty + j]")],
    "padded": [],
}


def pages(name):
    return json.loads(
        gzip.decompress((Path(__file__).parents[1] / "data" / "ncu" / f"{name}.json.gz").read_bytes())
    )


def recorded(name, rename=("", "")):
    from codediff.dialects import registry
    from codediff.model.code import Code, Source

    recording = pages(name)
    document = registry.read(Code(recording["sass"], "sass"))
    sources = (source and Source(*source) for source in recording["sources"])
    lines = tuple(line._replace(source=source) for line, source in zip(document.lines, sources, strict=True))
    return counters.read(
        name, recording["raw"].replace(*rename), recording["source"], type(document)(document.code, lines)
    )


def found(result):
    return [(finding.kind, finding.source.text.strip()) for finding in result.findings]


@pytest.mark.parametrize("name", EXPECTED)
def test_findings_from_recorded_counters(name):
    assert found(recorded(name)) == EXPECTED[name]


def test_figures_from_recorded_counters():
    naive, tiled, padded = map(recorded, EXPECTED)
    assert naive.sectors_per_store == pytest.approx(32, abs=0.2)
    assert naive.sectors_per_load == padded.sectors_per_store == 4
    assert tiled.bank_conflicts > 100 * padded.bank_conflicts
    assert naive.duration > tiled.duration > padded.duration
    assert padded.dram_bytes > 4096 * 4096 * 4
    assert padded.achieved_occupancy <= padded.theoretical_occupancy == 100
    assert {side.verdict for side in (naive, tiled, padded)} == {"memory"}
    assert next(iter(naive.stalls)) in ("long_scoreboard", "lg_throttle")


def test_stalls_by_line_and_the_share_of_peak_bandwidth():
    tiled = recorded("tiled")
    reasons = {line.source.text.strip(): next(iter(line.reasons)) for line in tiled.line_stalls[:2]}
    assert reasons["tile[ty + j, tx] = a[y + ty + j, x + tx]"] == "mio_throttle"
    assert "long_scoreboard" in recorded("padded").line_stalls[0].reasons
    assert sum(line.share for line in tiled.line_stalls) == pytest.approx(100)
    assert tiled.bandwidth == pytest.approx(1.3756e12, rel=1e-3)
    assert tiled.bandwidth_share == pytest.approx(tiled.dram_share, rel=0.01)
    text = str(Profile([tiled], b""))
    assert "Share of peak bandwidth" in text
    assert "Where the warps of tiled wait" in text


def test_the_names_that_rtx_50_has_for_dram_bytes():
    renamed = recorded("padded", ('"dram__bytes_', '"dram__bytes_op_'))
    assert renamed.dram_bytes == recorded("padded").dram_bytes
    assert renamed.roofline


def test_numbers_are_read_alike_in_a_german_locale(tmp_path, monkeypatch):
    script = tmp_path / "ncu"
    script.write_text(
        """#!/bin/sh
        touch report.ncu-rep
        case "${LC_ALL:-$LC_NUMERIC}" in de*) time=89.900;; *) time=89900;; esac
        printf '"gpu__time_duration.sum"\\n"ns"\\n"%s"\\n' $time"""
    )
    script.chmod(0o755)
    monkeypatch.setenv("LC_ALL", "de_DE.UTF-8")
    (recording,), _ = ncu.record(SimpleNamespace(path=str(script)), None, [None], "sm_90")
    assert counters.read("k", recording.metrics, "", None).duration == pytest.approx(89.9e-6)


def test_the_report_shows_two_kernels_with_deltas(tmp_path):
    report = Profile([recorded("naive"), recorded("padded")], b"report")
    assert "bound by memory" in str(report)
    assert "Change" in str(report)
    assert "data:image/png" in report.to_html()
    assert json.loads(json.dumps(report.to_dict()))["kernels"][0]["findings"][0]["kind"] == "uncoalesced"
    assert report.save(tmp_path / "x.ncu-rep").read_bytes() == b"report"


def test_a_refusal_to_read_counters_names_the_fix():
    error = ncu.explain_failure("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission")
    assert "NVreg_RestrictProfilingToAdminUsers=0" in error.fix


def test_a_missing_ncu_names_the_fix(monkeypatch):
    monkeypatch.setattr(tools, "installed", lambda name: [])
    with pytest.raises(codediff.Error, match=r"(?s)ncu.*was not found.*nsight-compute"):
        ncu.find()


@pytest.mark.skipif(gpu_arch() is not None, reason="there is a GPU")
def test_without_a_gpu_it_says_so():
    with pytest.raises(codediff.Error, match="needs an NVIDIA GPU"):
        codediff.profile(transposes.launch(transposes.naive, 64))


@pytest.mark.gpu
def test_the_three_transposes_on_a_gpu(tmp_path):
    if not tools.installed("ncu"):
        pytest.skip("needs Nsight Compute")
    assert found(codediff.profile(transposes.launch(transposes.naive))) == EXPECTED["naive"]
    both = codediff.profile(transposes.launch(transposes.tiled), transposes.launch(transposes.padded))
    assert [found(side) for side in both.kernels] == [EXPECTED["tiled"], []]
    assert both.save(tmp_path / "x.ncu-rep").stat().st_size > 10_000
