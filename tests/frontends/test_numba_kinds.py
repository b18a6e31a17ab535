"""Every kind of kernel reaches SASS, and that SASS is what Numba launches."""

import numpy as np
import pytest
from pygments.token import Error as ErrorToken

from codediff import call, code_diff, code_for, cuda_stats
from codediff.dialects.registry import dialect
from tests.support.kinds import KINDS, LAUNCH

every_kind = pytest.mark.parametrize("name", KINDS)


def job(name):
    kernel, arguments = KINDS[name]()
    return call(kernel)[LAUNCH](*arguments)


@every_kind
def test_reaches_sass_with_source_lines(name):
    stats = cuda_stats(job(name))
    assert stats.route == "numba"
    assert stats.registers > 0
    assert stats.spill_stores is not None
    assert stats.opcodes["EXIT"] >= 1
    for stage in ("ptx", "sass"):
        stores = [line for line in code_for(stats, stage).lines if line.instruction and line.source]
        assert any("[" in line.source.text and line.source.file.endswith("kinds.py") for line in stores)


@every_kind
def test_line_information_changes_no_code(name):
    listing = code_for(job(name), "sass")
    assert listing._document.code.with_lines is None  # that build had the same bytes, and stood in
    assert any(line.source for line in listing.lines)


@every_kind
def test_lexers_read_every_token(name):
    for stage in ("ptx", "sass"):
        for cleanup in (True, False):
            tokens = dialect(stage).lexer().get_tokens(code_for(job(name), stage, cleanup=cleanup).text)
            assert [text for token, text in tokens if token is ErrorToken] == []


@every_kind
def test_ptxas_makes_the_same_code_as_numbas_linker(name):
    kernel = job(name)
    through_ptxas = cuda_stats(kernel, ptxas_options="-w")
    if through_ptxas.tool.split()[1].rpartition(".")[0] != cuda_stats(kernel).tool.split()[1]:
        pytest.skip("ptxas and nvJitLink are of different releases")
    assert code_for(through_ptxas).text == code_for(kernel).text


@every_kind
def test_an_acf_applies(name, acf):
    from codediff.toolchain import nvjitlink, ptxas

    if code_for(job(name))._compilation.module.relocatable and nvjitlink.version() < ptxas.FIRST_WITH_ACFS:
        pytest.skip("no linker here takes ptxas 13.3's objects")
    listing = code_for(job(name), acf=acf)
    assert listing.route in ("ptxas", "rdc")
    assert listing.notes[0].startswith("ACF")
    assert "EXIT" in listing.text


@pytest.mark.gpu
@every_kind
def test_equals_the_live_dispatchers_cubin(name, tmp_path):
    kernel, arguments = KINDS[name]()
    shown = code_for(call(kernel)(*arguments))
    assert not kernel.overloads
    kernel[LAUNCH](*arguments)
    (live,) = kernel.overloads.values()
    (tmp_path / "live.cubin").write_bytes(bytes(live.library.get_cubin().code))
    assert code_diff(shown, tmp_path / "live.cubin", entry_2=live.entry_name).identical


@pytest.mark.gpu
@every_kind
def test_the_worker_and_the_tuned_kernel_compute_what_numba_does(name):
    from codediff import tune

    def arrays(values):
        return [a for v in values for a in (v if isinstance(v, tuple) else [v]) if isinstance(a, np.ndarray)]

    def by_numba(*copies):
        kernel[LAUNCH](*copies)

    kernel, expected = KINDS[name]()
    got = KINDS[name]()[1]
    tuning = tune(job(name), "time", 12, specialize=True, search_space=False, reference=by_numba, rtol=0)
    assert tuning.baseline.time > 0
    assert [trial.reason for trial in tuning.trials if trial.status == "rejected"] == []
    kernel[LAUNCH](*expected)
    tuning.kernel[LAUNCH](*got)
    for ours, theirs in zip(arrays(got), arrays(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs)
