"""What every front end must do, against its real compiler. A new one adds a row to `ROWS`."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from pygments.token import Error as ErrorToken

from codediff import Error, code_diff, code_for, cuda_stats
from codediff.analysis.execution import Execution
from codediff.analysis.origins import origins_of
from codediff.api.options import one_side
from codediff.dialects.registry import dialect
from codediff.frontends.registry import frontends
from codediff.model.artifact import Artifact
from codediff.model.launch import Pointer
from codediff.pipeline import gathering
from codediff.runtime.dispatch import tuned_kernel
from codediff.support.arrays import launch_facts
from codediff.toolchain.cubin import Cubin
from tests.support import generated_kernels as generated
from tests.support import other_kernels as kernels
from tests.support.stand_in_driver import StandInDriver


class Row(NamedTuple):
    frontend: str
    make: Callable  # `y = a * x + scale * y`, with a scale of 3 unless one is given
    stages: str
    is_timed: bool = False
    is_launched: bool = False  # by `tuning.kernel`, from a saved result alone
    without_lines: str = ""  # the stages for which the compiler writes no source lines


def ptx_text(scale=3):
    return code_for(kernels.cuda_cpp(scale), "ptx", cleanup=False).text


def llvm_text(scale=3):
    return f"define float @f(float %y) {{\n  %z = fmul float %y, {scale}.0\n  ret float %z\n}}\n"


ROWS = {
    "numba_cuda": Row("numba_cuda", kernels.numba_cuda, "ast bytecode typed llvm ptx sass", True, True),
    "cpu": Row("numba_cpu", kernels.cpu, "ast bytecode typed llvm native"),
    "triton": Row("triton", kernels.triton, "ttir ttgir llvm ptx sass gcn", True, True),
    "cuda_cpp": Row("cuda_cpp", kernels.cuda_cpp, "ptx sass", True, True),
    "cupy": Row("cuda_cpp", kernels.cupy, "ptx sass", True, True),
    "mlir": Row("numba_mlir", kernels.mlir, "mlir llvm ptx sass", True, True),
    "opencl": Row("opencl", kernels.opencl, "llvm spirv gcn", without_lines="spirv"),
    "slang": Row("slang", kernels.slang, "spirv msl ptx sass"),
    "helion": Row("helion", kernels.helion, "triton ttir ttgir llvm ptx sass gcn", True),
    "elementwise": Row("cupy", generated.elementwise, "cuda ptx sass", True, without_lines="cuda"),
    "reduction": Row("cupy", generated.reduction, "cuda sass", True, without_lines="cuda"),
    "cupy_jit": Row("cupy", generated.cupy_jit, "cuda ptx sass", True),
    "inductor": Row("inductor", generated.inductor, "triton ttir ttgir llvm ptx sass", True),
    "warp": Row("warp", generated.warp, "cuda ptx sass", True),
    "cute": Row("cute", generated.cute, "mlir ptx sass", True),
    "cutile": Row("cutile", generated.cutile, "tile ptx sass", True, without_lines="ptx"),
    "llvm_text": Row("text_files", llvm_text, "llvm", without_lines="llvm"),
    "ptx_text": Row("files", ptx_text, "ptx sass", without_lines="ptx sass"),
}


def test_every_front_end_has_a_row():
    assert {frontend.id for frontend in frontends()} == {row.frontend for row in ROWS.values()}


def test_no_compiler_is_imported_to_ask_whose_a_target_is():
    script = """if True:
        import sys
        from codediff.frontends.registry import frontends
        from codediff.model.job import Call, Job
        assert not any(frontend.accepts(Job(Call(object()))) for frontend in frontends())
        compilers = "numba numba_cuda_mlir triton torch cupy helion slangpy warp cutlass cuda.tile"
        sys.exit(" ".join(set(compilers.split()) & sys.modules.keys()) or None)
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == ""


@pytest.mark.parametrize(
    ("name", "stage"), [(name, stage) for name, row in ROWS.items() for stage in row.stages.split()]
)
def test_a_stage_lexes_knows_its_source_and_diffs(name, stage):
    row = ROWS[name]
    listing = code_for(row.make(), stage)
    assert listing._compilation.frontend.id == row.frontend
    for text in (listing.text, code_for(listing, stage, cleanup=False).text):
        assert [
            piece for token, piece in dialect(stage).lexer().get_tokens(text) if token is ErrorToken
        ] == []
    if stage not in row.without_lines.split():
        assert any(
            line.source and "3" in line.source.text and "y" in line.source.text for line in listing.lines
        )
    assert code_diff(listing, row.make(), stage).identical
    changed = code_diff(listing, row.make(scale=5), stage)
    assert 1 <= sum(changed.counts[status] for status in ("added", "removed", "changed")) <= 16


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if "ptx sass" in row.stages])
def test_the_machine_code_is_traced_to_its_ptx(name):
    evidence = gathering.full(one_side(ROWS[name].make(), {"arch": "sm_90"}, "cuda").compilation, False)
    origins = origins_of(evidence.machine, evidence.with_lines(), Execution(evidence).kernel)
    made = {evidence.machine.lines[index].instruction.opcode: each.opcode for index, each in origins.items()}
    assert made.get("STG", made.get("ST")) == "st"


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if "sass" in row.stages])
def test_a_binary_has_statistics_and_is_launched_or_refused(name, monkeypatch):
    row, job = ROWS[name], ROWS[name].make()
    stats = cuda_stats(job, arch="sm_90")
    assert stats.registers > 0
    compilation = stats._compilation
    if not row.is_timed:
        with pytest.raises(Error):
            compilation.kernel_call()
        return
    build, call = compilation.build(), compilation.kernel_call()
    sizes = [8 if isinstance(parameter, Pointer) else len(parameter.data) for parameter in call.parameters]
    assert sizes == Cubin(build.cubin).parameter_sizes(build.entry)

    interface = compilation.frontend.interface()
    saved = replace(interface, details=json.loads(json.dumps(interface.details)), live=None)
    artifact = Artifact(build.cubin, build.entry, compilation.module.arch)
    if not row.is_launched:
        with pytest.raises(Error):
            tuned_kernel(saved, compilation.module, [artifact], artifact)
        return
    driver = StandInDriver(monkeypatch)
    tuned = tuned_kernel(saved, compilation.module, [artifact], artifact)
    (tuned if job.config is None else tuned[job.config])(*on_gpu(driver, job.args), **job.kwargs)
    (launched,) = driver.launches
    assert (launched.grid, launched.block, launched.shared) == (
        call.launch.grid,
        call.launch.block,
        call.launch.shared,
    )
    values = [int.from_bytes(data, "little", signed=True) for data in launched.parameters]
    assert values == launch_facts(call).values  # what was timed is what is launched


def on_gpu(driver, value):
    """Each array stays at its address."""
    if isinstance(value, np.ndarray):
        return driver.numba_array(value.size, value.dtype, value.ctypes.data)
    return tuple(on_gpu(driver, item) for item in value) if isinstance(value, tuple) else value
