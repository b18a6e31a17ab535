"""The tests' own PTX interpreter: it finds races, and runs what threads do together."""

import re
from dataclasses import replace

import numpy as np
import pytest

from codediff import call, code_for
from codediff.model.geometry import Launch
from codediff.model.launch import Pointer
from codediff.support.arrays import launch_facts
from codediff.toolchain.device import gpu_arch
from tests.support.cells import kernel
from tests.support.fuzzing.interpreter.memory import Trap
from tests.support.fuzzing.machines import Gpu, Interpreter
from tests.support.fuzzing.variants import Pool
from tests.support.ptx_text import module_around

LANES = np.arange(64) % 32
VALUES = np.arange(64) * 7 % 11
WARPS = VALUES.reshape(2, 32)
# Each reads its thread's value in %r1, and leaves its result in %r2.
COLLECTIVES = {
    "shfl.sync.down.b32 %r2, %r1, 3, 31, -1;": VALUES[np.arange(64) + 3 * (LANES < 29)],
    "shfl.sync.up.b32 %r2, %r1, 2, 0x1800, -1;": VALUES[np.arange(64) - 2 * (LANES % 8 > 1)],
    "shfl.sync.bfly.b32 %r2|%p1, %r1, 5, 31, -1;": VALUES[np.arange(64) ^ 5],
    "shfl.sync.idx.b32 %r2, %r1, 9, 0x181f, -1;": VALUES[np.arange(64) // 8 * 8 + 1],
    "setp.gt.u32 %p1, %r1, 5; vote.sync.ballot.b32 %r2, %p1, -1;": ((WARPS > 5) @ 2 ** LANES[:32]).repeat(32),
    "setp.eq.u32 %p1, %r0, 40; vote.sync.any.pred %p2, %p1, -1; selp.u32 %r2, 1, 0, %p2;": np.arange(64)
    // 32,
    "match.any.sync.b32 %r2, %r1, -1;": ((WARPS[:, :, None] == WARPS[:, None]) @ 2 ** LANES[:32]).ravel(),
    "redux.sync.add.u32 %r2, %r1, -1;": WARPS.sum(axis=1).repeat(32),
    "setp.gt.u32 %p1, %r1, 5; bar.red.popc.u32 %r2, 0, %p1;": np.full(64, (VALUES > 5).sum()),
    "st.shared.u32 [%r3], 0; bar.sync 0; atom.shared.add.u32 %r4, [tile], %r1; bar.sync 0;"
    "ld.shared.u32 %r2, [tile];": np.full(64, VALUES.sum()),
    "st.shared.u32 [%r3], %r1; bar.warp.sync -1; xor.b32 %r3, %r3, 4; ld.shared.u32 %r2, [%r3];": VALUES[
        np.arange(64) ^ 1
    ],
}


def run(body, machine, blocks=1):
    """%r0 is the thread's index, and %r3 the address of its word of shared memory."""
    pool = Pool()
    values = pool.of(VALUES, np.uint32)
    module = module_around(
        "mov.u32 %r0, %tid.x; mul.wide.u32 %rd0, %r0, 4; add.u64 %rd0, %rd0, %a; ld.global.u32 %r1, [%rd0];"
        f"mov.u32 %r3, tile; mad.lo.u32 %r3, %r0, 4, %r3; {body} st.global.u32 [%rd0], %r2;",
        before=".shared .align 256 .b8 tile[256];",
    )
    parameters, span = [Pointer("a", values)] * 3, (values.ctypes.data, values.ctypes.data + values.nbytes)
    memory = machine.run(
        machine.load(replace(module, arch=gpu_arch() or module.arch)),
        Launch((blocks, 1, 1), (64, 1, 1)),
        parameters,
        pool.bytes,
        [span],
    )
    return memory[span[0] - pool.bytes.ctypes.data :][: values.nbytes].view(np.uint32)


@pytest.mark.parametrize("kind", [Interpreter, pytest.param(Gpu, marks=pytest.mark.gpu)])
def test_threads_work_together_as_on_a_gpu(kind):
    machine = kind()
    for body, expected in COLLECTIVES.items():
        assert run(body, machine).tolist() == expected.tolist(), body


@pytest.mark.parametrize(
    ("body", "blocks", "fault"),
    [
        ("", 2, "race between blocks"),
        ("st.shared.u32 [tile], %r1;", 1, "race between warps"),
        ("st.shared.u32 [%r3], %r1; bar.warp.sync -1; ld.shared.u8 %r2, [tile+1];", 1, "race between warps"),
        ("red.shared.add.u32 [tile], 1; ld.shared.u32 %r2, [tile];", 1, "race between warps"),
        ("st.shared.u32 [%r3], %r1; xor.b32 %r3, %r3, 4; ld.shared.u32 %r2, [%r3];", 1, "threads of a warp"),
        ("setp.lt.u32 %p1, %r0, 9; @%p1 bar.sync 0; @!%p1 bar.sync 0;", 1, "different barriers"),
        ("shfl.sync.down.b32 %r2, %r1, 1, 31, 0xFFFF;", 1, "not in its own mask"),
    ],
)
def test_what_a_gpu_leaves_to_chance_is_trapped(body, blocks, fault):
    with pytest.raises(Trap, match=fault):
        run(body, Interpreter(), blocks)


def test_a_removed_barrier_is_stopped():
    body = """
        tile = cuda.shared.array(64, int64)
        for _ in range(x[64]):
            tile[i] = x[i]
            cuda.syncthreads()
            x[i] = tile[63 - i]
            cuda.syncthreads()
    """
    pool = Pool()
    x = pool.of([*range(64), 3])
    compilation = code_for(call(kernel(body))[1, 64](x), "ptx")._compilation
    module, asked = compilation.module, compilation.kernel_call()

    def result(text):
        spans = launch_facts(asked).spans.values()
        return Interpreter().run(
            replace(module, text=text), asked.launch, asked.parameters, pool.bytes, spans
        )

    assert result(module.text)[256:].view(np.int64)[:64].tolist() == list(range(63, -1, -1))
    barriers = list(re.finditer(r"bar(rier)?\.sync\s+0;", module.text))
    for barrier in barriers[:2]:  # after the writes, and after the reads
        with pytest.raises(Trap, match="race between warps"):
            result(module.text[: barrier.start()] + module.text[barrier.end() :])
    assert len(barriers) >= 2
