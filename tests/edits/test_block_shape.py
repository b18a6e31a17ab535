"""Other blocks for the same threads."""

import itertools
import math

import numpy as np
import pytest

from codediff import Error, call, code_diff, code_for
from codediff.edits.applying import edit_ptx
from codediff.edits.base import Refused, Subject
from codediff.edits.registry import edit_named, is_sensible
from codediff.ir.ptx.module import parse
from codediff.ir.ptx.values import values_of
from codediff.model.artifact import Artifact
from codediff.model.geometry import Launch, is_legal_block
from codediff.model.launch import Pointer
from codediff.model.recipe import Recipe, Step
from tests.support import other_kernels
from tests.support.cells import kernel
from tests.support.fuzzing.launches import ALIGNMENT
from tests.support.fuzzing.machines import Gpu, Interpreter
from tests.support.ptx_text import module_around

EDIT = edit_named("block_shape")
SHAPE = ((32, 1, 1), (128, 1, 1), (0, 1, 2))
GRID = np.zeros((512, 512), np.float32)
# Each thread adds all that it can see of its launch to its own row, with no bounds test.
WITNESS = """
extern "C" __global__ void k(unsigned* out) {
    unsigned x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    size_t z = (size_t)blockIdx.z * blockDim.z + threadIdx.z, width = gridDim.x * blockDim.x;
    unsigned* row = out + 12 * ((z * gridDim.y * blockDim.y + y) * width + x);
    dim3 seen[] = {threadIdx, blockIdx, blockDim, gridDim};
    for (int n = 0; n < 4; n++) { row[3 * n] += seen[n].x + 1; row[3 * n + 1] += seen[n].y; row[3 * n + 2] += seen[n].z; }
}
"""


def subject_of(job):
    return Subject(code_for(job, "ptx")._compilation.frontend)


def offers(body, grid, block, array=GRID, decorator="@cuda.jit"):
    return EDIT.offers(subject_of(call(kernel(body, decorator=decorator))[grid, block](array)))


@pytest.mark.parametrize("kind", [Interpreter, pytest.param(Gpu, marks=pytest.mark.gpu)])
def test_exactly_the_asked_threads_run_and_see_the_asked_launch(kind):
    machine, module = kind(), code_for(WITNESS, "ptx")._compilation.module
    memory = np.zeros(2**16, np.uint8)
    pool = memory[-memory.ctypes.data % ALIGNMENT :][: 2**15]
    parameters, spans = (Pointer("out", pool),), [(pool.ctypes.data, pool.ctypes.data + pool.nbytes)]
    for asked in (Launch((2, 3, 2), (5, 3, 2)), Launch((3, 1, 2), (8, 4, 1))):
        expected = machine.run(machine.load(module), asked, parameters, pool, spans)
        assert np.count_nonzero(expected.view(np.uint32)[::12]) == math.prod(asked.extents)
        for block, axes in itertools.product(
            [(4, 2, 1), (7, 1, 3), (32, 8, 1)], itertools.permutations(range(3))
        ):
            edited = edit_ptx(module, Recipe((EDIT.step((asked.block, block, axes)),)))
            launch, extra = Artifact(b"", "k", edited.arch, reshape=edited.reshape).launched_as(asked)
            found = machine.run(machine.load(edited), launch, (*parameters, *extra), pool, spans)
            assert np.array_equal(found, expected), (asked, block, axes)


@pytest.mark.parametrize("name", ["numba_cuda", "cuda_cpp", "mlir"])
def test_a_global_index_costs_no_division(name):
    job = getattr(other_kernels, name)()
    edited = code_for(job, "ptx", edits={"block_shape": 96})._compilation
    module = edit_ptx(edited.module, edited.job.recipe)
    values = values_of(parse(module.text).function(module.entry))
    needed = [value for each in values.read_by if each.effects for value in values.read_by[each].values()]
    for value in needed:
        needed += (
            source for source in values.read_by.get(value.statement, {}).values() if source not in needed
        )
    assert not {"div", "rem"} & {value.statement.opcode for value in needed if value.statement}
    assert edited.build().reshape.block == (96, 1, 1)


@pytest.mark.parametrize(
    ("body", "before", "directives", "reason"),
    [
        (".shared .u32 tile;", "", "", "shared memory"),
        ("cvta.shared.u64 %rd1, tile;", ".extern .shared .b8 tile[];", "", "shared memory"),
        ("bar.sync 0;", "", "", "barrier"),
        ("activemask.b32 %r1;", "", "", "warp operation"),
        ("mov.u32 %r1, %laneid;", "", "", "%laneid"),
        ("mov.u32 %r1, %smid;", "", "", "%smid"),
        ("mov.v4.u32 {%r1, %r2, %r3, %r4}, %tid;", "", "", "%tid"),
        ("membar.gl;", "", "", "other threads"),
        ("ld.volatile.u32 %r1, [%a];", "", "", "other threads"),
        ("call f;", ".extern .func f();", "", "not at hand"),
        ("call f;", ".func f() { .reg .b32 r; mov.u32 r, %ntid.x; ret; }", "", "not inlined"),
        ("call f;", ".func f() { bar.sync 0; ret; }", "", "barrier"),
        ("", "", ".reqnctapercluster 2", "clusters"),
        ("", "", ".maxntid 64", "launch bounds"),
        ("", "", ".reqntid 64", "launch bounds"),
    ],
)
def test_a_kernel_that_could_tell_is_refused(body, before, directives, reason):
    with pytest.raises(Refused, match=reason):
        EDIT.apply(module_around(body, before, directives), SHAPE)


def test_blocks_are_changed_only_once():
    with pytest.raises(Refused, match="already"):
        EDIT.apply(EDIT.apply(module_around(""), SHAPE).code, SHAPE)


def test_the_index_that_steps_through_memory_is_tried_along_x_first():
    rows, columns = (
        offers(f"i, j = cuda.grid(2)\nx[{index}] += 1", (32, 32), (16, 16)) for index in ("i, j", "j, i")
    )
    assert rows[0][1:] == ((32, 8, 1), (1, 0, 2))
    assert columns[0][1:] == ((32, 8, 1), (0, 1, 2))
    assert ((16, 16, 1), (2, 64, 1), (0, 1, 2)) in rows
    assert 8 <= len(rows) == len(set(rows)) <= 12


@pytest.mark.parametrize(("array", "first_axis"), [(GRID[::2], 1), (GRID[::2].T, 0)])
def test_the_arguments_strides_tell_which_index_steps_through_memory(array, first_axis):
    assert offers("i, j = cuda.grid(2)\nx[i, j] += 1", (32, 32), (16, 16), array)[0][2][0] == first_axis


def test_offers_fit_the_launch():
    large, small = (offers("x[i, 0] += 1", blocks, 256) for blocks in (4096, 16))
    assert (large[0][1], small[0][1]) == ((128, 1, 1), (64, 1, 1))
    assert (256, 1, 1) not in [block for _, block, _ in large]
    narrow = offers("i, j, k = cuda.grid(3)\nx[i, j, k] += 1", (2**16, 2, 1), (64, 2, 3), np.zeros((2, 2, 2)))
    assert narrow and all(is_legal_block(block) for _, block, _ in narrow)
    assert all(size <= 4 for _, block, axes in narrow for size, axis in zip(block, axes, strict=True) if axis)
    bounded = offers("x[i, 0] += 1", 4096, 64, decorator="@cuda.jit(launch_bounds=128)")
    assert {block[0] for _, block, _ in bounded} == {32, 128}


def test_a_launch_too_small_for_the_gpu_is_offered_blocks_of_less_than_a_warp():
    small, large = ([block[0] for _, block, _ in offers("x[i, 0] += 1", grid, 64)] for grid in (64, 512))
    assert 4 in small[:2] and {2, 8} <= set(small)
    assert min(large) == 16


def test_only_a_kernel_of_global_indices_is_searched():
    assert offers("if i == 0:\n    x[0, 0] = 1\nelif i < 3:\n    x[i, 0] = 2", 4096, 256)
    assert not offers("x[i, 0] = cuda.threadIdx.x", 4096, 256)
    assert not offers("if cuda.blockIdx.x:\n    x[i, 0] = 1", 4096, 256)
    assert offers(
        "for j in range(i + 1, x.shape[0], cuda.gridsize(1)):\n    x[j, 0] = x[j - 1, 1]", 4096, 256
    )


def test_a_block_is_not_joined_with_registers_that_it_cannot_have():
    large = EDIT.step(((32, 1, 1), (1024, 1, 1), (0, 1, 2)))
    assert [is_sensible(Recipe((large, Step("max_registers", n)))) for n in (64, 72)] == [True, False]


def test_a_shape_can_be_given():
    job = call(kernel("i, j = cuda.grid(2)\nx[i, j] += 1"))[(32, 32), (16, 16)](GRID)
    swapped = {"block_shape": {"block": (32, 8), "axes": "yx"}}
    assert "blocks of 32×8, y along threadIdx.x" in str(code_diff(job, type="ptx", edits_2=swapped))
    for value in ({"axes": "xx"}, {"shape": 4}, (0, 4), (64, 64), "yx"):
        with pytest.raises(Error, match=r"block"):
            code_for(job, "ptx", edits={"block_shape": value})
