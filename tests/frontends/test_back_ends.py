"""What is particular to each back end, against its real compiler. test_conformance.py has what they share."""

import numpy as np
import pytest

from codediff import Error, bench, call, code_diff, code_for, cuda_stats, load, tune
from codediff.analysis.occupancy import amd_occupancy
from tests.support import other_kernels as kernels
from tests.support.cells import run_cell
from tests.support.other_kernels import N, arrays


def test_a_missing_stage_lists_those_there_are():
    with pytest.raises(Error, match="ast, bytecode, typed, llvm, native"):
        code_for(kernels.cpu(), "sass")
    with pytest.raises(Error, match="ttir, ttgir, llvm, ptx, sass"):
        code_for(kernels.triton(), "gcn", arch="sm_90")


def test_a_missing_compiler_gives_its_install_command(monkeypatch):
    monkeypatch.setattr("codediff.toolchain.tools.installed", lambda name: [])
    with pytest.raises(Error, match="conda install -c conda-forge clang"):
        code_for(kernels.OPENCL)


def test_the_cpu_and_the_syntax_can_be_chosen():
    job = kernels.cpu()
    assert "cpython" not in code_for(job).text
    assert cuda_stats(job, arch="nehalem").vector_width == 128
    assert cuda_stats(job, arch="haswell").vector_width == 256
    intel = code_for(job, arch="haswell", syntax="intel").text
    assert "ymmword ptr" in intel
    assert "%ymm" not in intel
    assert not job.function.overloads
    with pytest.raises(Error, match="knows no CPU"):
        code_for(job, arch="abacus")


def test_source_strings():
    source = "def f(x):\n    return x * 2\n"
    assert "op=Mult" in code_for(source, "ast").text
    assert code_diff(source, source.replace("2", "3"), "bytecode").counts["changed"] == 1
    assert "fmul" in code_for(call(source.replace("2", "2.5"))(1.0), "llvm").text


def test_triton_is_specialised_as_its_jit_would():
    job = kernels.triton()
    assert cuda_stats(job).widths["global"].keys() == {"128"}
    assert cuda_stats(job).spill_stores == 0
    odd = call(job.function)[job.config](2.0, *arrays(), N - 1, BLOCK=1024)
    assert cuda_stats(odd).widths["global"].keys() == {"32"}
    assert cuda_stats(job, num_warps=8).occupancy.block == 256


def test_triton_on_two_vendors():
    diff = code_diff(kernels.triton(), arch_1="sm_90", arch_2="gfx942")
    assert (diff.left.stage, diff.right.stage) == ("sass", "gcn")
    assert "s_endpgm" in diff.right.text
    assert not diff.identical


def test_gcn_statistics():
    for target, lds in ((kernels.opencl(), 256), (kernels.triton(), 0)):
        stats = code_for(target, "gcn_stats")
        assert min(stats.vgprs, stats.sgprs, stats.mix["global"]) > 0
        assert (stats.vgpr_spills, stats.scratch, stats.lds, stats.occupancy.ratio) == (0, 0, lds, 1)


MATMUL = """
import triton, triton.language as tl

@triton.jit
def product(a, b, c):
    at = tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)[None, :]
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at)))
"""


def test_amd_occupancy_counts_the_lds_that_triton_asks_for_at_launch():
    pytest.importorskip("triton")
    half = np.zeros(128 * 128, np.float16)
    stats = cuda_stats(call(run_cell(MATMUL)["product"])[(1,)](half, half, half), arch="gfx942", num_warps=8)
    assert stats.lds >= 32 * 1024
    assert stats.occupancy.warps <= (64 * 1024 // stats.lds) * 8 // 4
    assert ("limited by LDS" in str(stats)) == bool(stats.occupancy.limit)
    assert amd_occupancy("gfx942", 5, 8, 32 * 1024, 256).warps == 2
    assert amd_occupancy("gfx950", 5, 8, 32 * 1024, 256).limit is None


def test_triton_shows_a_changed_global_of_a_callee_and_leaves_no_hash():
    tl = pytest.importorskip("triton.language")
    cell = run_cell("""
        import triton, triton.language as tl
        FACTOR = tl.constexpr(3)

        @triton.jit
        def scaled(v):
            return v * FACTOR

        @triton.jit
        def k(x):
            tl.store(x, scaled(tl.load(x)))
    """)
    job = call(cell["k"])[(1,)](arrays()[0])
    before = code_for(job, "ptx")
    cell["FACTOR"] = tl.constexpr(5)
    assert code_diff(before, job, "ptx").counts["changed"] == 1
    assert cell["k"].hash is cell["scaled"].hash is None
    with pytest.raises(Error, match="No installed ptxas compiles for sm_999"):
        code_for(job, arch="sm_999")


def test_a_jump_table_keeps_its_targets():
    cases = "".join(f"case {n}: x[{n * n + 1}] = __shfl_sync(~0, x[2], {n}); break;" for n in range(24))
    listing = code_for(f"__global__ void k(int* x) {{ switch (x[0]) {{ {cases} }} }}")
    jumps = [line.text for line in listing.lines if "BRX" in line.text]
    assert jumps
    assert all(".L" in jump for jump in jumps)


def test_a_whole_program_goes_through_nvcc():
    program = """#include <stdio.h>
        template <class T> __global__ void twice(T* x) { x[threadIdx.x] *= 2; }
        int main() { twice<<<1, 1>>>((double*) 0); printf("done"); }
    """
    for source in (program, program.partition("\n")[2].replace('printf("done");', "")):
        listing = code_for(source)
        assert (listing.kernel, "nvcc made the PTX" in listing.notes[0]) == ("twice<double>(double*)", True)
        assert next(line.source.text for line in listing.lines if "DADD" in line.text).endswith("*= 2; }")
    assert code_diff(program, route_2="nvcc").identical
    with pytest.raises(Error, match=r"nowhere\.h"):
        code_for(program.replace("stdio", "nowhere"))


def test_an_autotuned_kernel_says_which_config_it_shows():
    triton, job = pytest.importorskip("triton"), kernels.triton()
    tuner = triton.autotune([triton.Config({"BLOCK": size}) for size in (128, 1024)], key=["n"])(job.function)
    tuned = call(tuner)[lambda meta: (N // meta["BLOCK"],)](*job.args)
    assert "config=0 of 2" in code_for(tuned).notes[0]
    assert code_diff(tuned, job, config_1=1).identical


@pytest.mark.parametrize("name", ["triton", "cuda_cpp", "cupy", "mlir", "slang"])
def test_acfs_apply(name, acf):
    diff = code_diff(getattr(kernels, name)(), acf_2=acf)
    assert diff.left.tool == diff.right.tool
    assert "ACF" in str(diff)


def test_cuda_names_are_demangled_and_templates_instantiated(tmp_path):
    (tmp_path / "factor.cuh").write_text("#define FACTOR 7")
    (tmp_path / "k.cu").write_text(
        '#include "factor.cuh"\n#include <cuda_fp16.h>\n'
        "template <class T> __global__ void scale(T* x) { x[0] *= FACTOR; }\n"
        "__global__ void a(int* x) { *x = 1; }\n__global__ void b(float* x) { *x = 1; }\n"
    )
    assert cuda_stats(tmp_path / "k.cu", entry="scale<double>").kernel == "scale<double>(double*)"
    with pytest.raises(Error, match=r"a\(int\*\); b\(float\*\)"):
        code_for(tmp_path / "k.cu")
    with pytest.raises(Error, match="could not compile"):
        code_for("__global__ void k() { nonsense; }")


def test_nvcc_and_its_own_acfs(search_spaces):
    from codediff.tuning.compileiq import AcfSource

    job = kernels.cuda_cpp()
    listing = code_for(job, route="nvcc")
    assert listing.tool.startswith("nvcc")
    assert any(line.source and "y[i]" in line.source.text for line in listing.lines)
    with AcfSource(0, "both") as source:
        both = source.ask()[0]
    notes = code_for(job, route="nvcc", arch="sm_100", acf=both.nvcc_acf, ptxas_acf=both.acf).notes[0]
    assert "NVCC ACF" in notes
    with pytest.raises(Error, match="refuses its own ACFs for sm_90"):
        code_for(job, route="nvcc", arch="sm_90", acf=both.nvcc_acf)


@pytest.mark.parametrize("space", ["nvcc", "both"])
def test_a_search_of_nvccs_space(space, search_spaces):
    source = """__global__ void __launch_bounds__(1024, 2) k(double* x) {
        double v[24], s = 0;
        _Pragma("unroll") for (int j = 0; j < 24; j++) s += v[j] = x[threadIdx.x + 1024 * j];
        _Pragma("unroll") for (int j = 0; j < 24; j++) x[threadIdx.x + 1024 * j] = v[j] * s;
    }"""
    tuning = tune(source, budget=7, search_space=space, arch="sm_100")
    evolved = [trial for trial in tuning.trials if trial.controls.nvcc_acf]
    assert any(trial.stats.registers for trial in evolved)
    assert all(bool(trial.controls.acf) == (space == "both") for trial in evolved)


@pytest.mark.gpu
def test_triton_is_tuned_and_relaunched(tmp_path):
    torch, job = pytest.importorskip("torch"), kernels.triton()
    x, y = (torch.from_numpy(array).cuda() for array in arrays())
    job, expected = job(2.0, x, y, N, BLOCK=1024), y.clone()
    launched = job.function[job.config](2.0, x, expected, N, BLOCK=1024)
    (tmp_path / "launched.cubin").write_bytes(launched.asm["cubin"])
    assert code_diff(job, tmp_path / "launched.cubin").identical
    assert code_diff(job, tmp_path / "launched.cubin", route_1="ptxas").identical
    tuning = tune(job, "time", 24)
    assert sum(trial.time is not None for trial in tuning.trials) > 2
    for kernel in (tuning.kernel, load(tuning.save(tmp_path / "t.tuning")).kernel):
        kernel[job.config](2.0, x, got := y.clone(), N, BLOCK=1024)
        assert torch.equal(got, expected)
    tuning.kernel[job.config](2.0, x, got := y.clone(), N - 1, BLOCK=1024)  # Triton has other code for it
    assert torch.equal(got[:-1], expected[:-1])
    assert got[-1] == y[-1]


SUM = """
import triton, triton.language as tl

@triton.autotune(
    [triton.Config({"BLOCK": size}, pre_hook=lambda named: named["total"].zero_()) for size in (256, 1024)], key=[]
)
@triton.heuristics({"WHOLE": lambda named: named["n"] % named["BLOCK"] == 0})
@triton.jit
def add_up(x, total, n, BLOCK: tl.constexpr, WHOLE: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(x + i) if WHOLE else tl.load(x + i, mask=i < n, other=0)))
"""


@pytest.mark.gpu
def test_a_tuned_triton_kernel_keeps_its_heuristics_and_its_hook(tmp_path):
    torch, add_up = pytest.importorskip("torch"), run_cell(SUM)["add_up"]
    x, total = torch.arange(N, dtype=torch.int64).cuda(), torch.zeros(1, dtype=torch.int64).cuda()

    def grid(named):
        return (-(-named["n"] // named["BLOCK"]),)

    launched = add_up[grid](x, total, N)
    (tmp_path / "launched.cubin").write_bytes(launched.asm["cubin"])
    job = call(add_up)[grid](x, total, N)
    assert code_diff(job, tmp_path / "launched.cubin").identical
    tuning = tune(job, "time", 4, search_space=False)
    path = tuning.save(tmp_path / "t.tuning")
    for kernel in (tuning.kernel, load(path, job).kernel):
        for n in (N, N - 16):
            kernel[grid](x, total, n)
            assert total.item() == n * (n - 1) // 2
    with pytest.raises(Error, match="heuristics or its pre_hook"):
        load(path).kernel[grid](x, total, N)


@pytest.mark.gpu
def test_helion_is_timed_and_tuned():
    job = kernels.helion()
    x, y = (tensor.cuda() for tensor in job.args)
    assert bench(job(x, y), reference=x + 3 * y).time > 0
    assert not bench(job(x, y), kernels.helion(scale=5)(x, y)).outputs_match
    assert tune(job(x, y), "time", 4, search_space=False).verdict in ("same", "faster")


@pytest.mark.gpu
def test_cupy_is_tuned_and_relaunched():
    cupy, job = pytest.importorskip("cupy"), kernels.cupy()
    grid, block, (a, x, y, n) = job.args
    x, y = cupy.asarray(x), cupy.asarray(y)
    job.function(grid, block, (a, x, expected := y.copy(), n))
    assert cuda_stats(job).registers == job.function.num_regs
    tuning = tune(job(grid, block, (a, x, y, n)), "time", 24)
    assert sum(trial.time is not None for trial in tuning.trials) > 2
    tuning.kernel(grid, block, (a, x, first := y.copy(), n))
    tuning.kernel[grid, block](2.0, x, second := y.copy(), N)
    assert bool((first == expected).all() and (second == expected).all())


@pytest.mark.gpu
def test_numba_is_timed_against_the_same_in_cpp():
    x, y = arrays()
    result = bench(kernels.numba_cuda()(np.float32(2), x, y), kernels.cuda_cpp()(2.0, x, y, N), rtol=1e-6)
    assert result.outputs_match
    assert not bench(kernels.numba_cuda(), kernels.cuda_cpp(scale=5), rtol=1e-6).outputs_match
