"""The user's own constants in CUDA C++ and Triton: other values, configs, and values that have changed."""

import numpy as np
import pytest

from codediff import Error, call, code_for, cuda_stats
from tests.support.cells import kernel, run_cell

X = np.zeros(4096, "f4")
CPP = """#define OWN 3 /* a comment
   of two lines */
#ifndef GUARDED
#define GUARDED \\
    5
#endif
constexpr int TYPED = 7;
template <typename T, int N = 11> __global__ void __launch_bounds__(64) k(T* x) {
    x[0] = OWN; x[2] = GUARDED; x[4] = TYPED; x[6] = N; x[8] = GIVEN;
}"""


def opened(job, **options):
    return code_for(job, "ptx", **options)._compilation.frontend


def test_macros_constexprs_and_template_arguments_take_other_values():
    frontend = opened(CPP, entry="k<int>", options="-D GIVEN=13")
    values = {"OWN": 103, "GUARDED": 105, "TYPED": 107, "N": 111, "GIVEN": 113}
    other = frontend.with_parameters(values)
    assert all(str(value) in other.module().text for value in values.values())
    assert other.name == "k<int, 111>(int*)"
    assert other.locate(other._file, 9).text.strip().startswith("x[0] = OWN")
    assert "103" not in frontend.module().text
    with pytest.raises(Error, match="Did you mean 'GUARDED'"):
        frontend.with_parameters({"GUARDDE": 1})
    with pytest.raises(Error, match="on one line"):
        frontend.with_parameters({"OWN": "1\n#define X"})


AUTOTUNED = """
import triton, triton.language as tl

configs = [triton.Config({"BLOCK": size}, num_warps=size // 128, pre_hook=lambda named: None) for size in (128, 256, 512)]
configs.append(triton.Config({"BLOCK": 1024}))

@triton.autotune(configs, key=["n"])
@triton.heuristics({"WHOLE": lambda named: named["n"] % named["BLOCK"] == 0})
@triton.jit
def k(x, n, BLOCK: tl.constexpr, WHOLE: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + i, 1.0, mask=None if WHOLE else i < n)
"""


@pytest.fixture(scope="module")
def autotuned():
    pytest.importorskip("triton")
    return call(run_cell(AUTOTUNED)["k"])[lambda named: (-(-named["n"] // named["BLOCK"]),)]


def test_tritons_configs_are_starting_points(autotuned):
    frontend = opened(autotuned(X, 768))
    starts = frontend.starting_parameters()
    assert starts == [{"BLOCK": size, "num_warps": size // 128, "num_stages": 3} for size in (256, 512)]
    other = frontend.with_parameters(starts[1])
    assert (other.launch().grid, other.launch().block) == ((2, 1, 1), (128, 1, 1))
    assert ("WHOLE=False" in other.interface().signature, "WHOLE=True" in frontend.interface().signature) == (
        True,
        True,
    )
    assert frontend.kernel_call().parameters[1].integer
    with pytest.raises(Error, match="Did you mean 'BLOCK'"):
        frontend.with_parameters({"BLOCKS": 1})


def test_a_config_is_chosen_by_its_values_and_shown(autotuned):
    assert "config=2 of 4 (BLOCK=512, num_warps=4, num_stages=3)" in str(
        code_for(autotuned(X, 768), "ttir", config={"BLOCK": 512})
    )
    assert opened(autotuned(X, 768), config={"BLOCK": 64, "num_warps": 2}).launch().grid == (12, 1, 1)
    for twice in ({"BLOCK": 64}, {"num_warps": 2}):
        with pytest.raises(Error, match="and so does the autotuner"):
            code_for(autotuned(X, 768, **twice))
    with pytest.raises(Error, match="requires one size of block"):
        code_for(autotuned(X, 768), "ptx", launch_bounds=64)


def test_pruned_configs_are_left_out_unless_the_rule_needs_a_gpu():
    pytest.importorskip("triton")
    for rule, first in (("configs[1:3]", 256), ("1 / 0", 128)):
        pruning = f'key=["n"], prune_configs_by={{"early_config_prune": lambda configs, named, **_: {rule}}}'
        job = call(run_cell(AUTOTUNED.replace('key=["n"]', pruning))["k"])(X, 768)
        assert f"(BLOCK={first}," in opened(job).notes[0]


def test_an_empty_grid_is_shown_and_not_timed(autotuned):
    assert cuda_stats(autotuned(X, 0)).registers > 0
    with pytest.raises(Error, match="grid is empty"):
        opened(autotuned(X, 0)).kernel_call()


def test_triton_shows_a_changed_attribute_of_a_module():
    tl = pytest.importorskip("triton.language")
    cell = run_cell("""
        import triton, triton.language as tl

        @triton.jit
        def k(x):
            tl.store(x, settings.FACTOR)
    """)
    cell["settings"] = type(tl)("settings")
    for value in (3.0, 5.0):
        cell["settings"].FACTOR = tl.constexpr(value)
        assert f"{value:e}" in code_for(call(cell["k"])[(1,)](X), "ttir").text


def test_a_failed_pass_of_tritons_is_told_in_the_error(capfd):
    pytest.importorskip("triton")
    cell = run_cell("""
        import triton, triton.language as tl

        @triton.jit
        def narrow(x):
            at = x + tl.arange(0, 128)
            tl.store(at, tl.load(at).to(tl.float8e4nv, fp_downcast_rounding="rtz").to(tl.float32))
    """)
    with pytest.raises(Error, match=r"(?is)cannot compile narrow.*unsupported"):
        code_for(call(cell["narrow"])[(1,)](X))
    assert capfd.readouterr() == ("", "")


def test_tensors_without_data_or_of_a_type_that_numba_lacks():
    torch, k = pytest.importorskip("torch"), kernel("x[i] = 1")
    assert (
        "array(float32, 1d, A)" in opened(call(k)(torch.empty(8, device="meta")[::2])).interface().signature
    )
    with pytest.raises(Error, match=r"no arrays of torch\.bfloat16"):
        code_for(call(k)(torch.ones(8).bfloat16()))
