"""The edits before NVVM: what they change, what they assume, and that the exact ones change no result."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import cuda, float32

from codediff import Error, call, code_for
from codediff.edits.base import Subject
from codediff.edits.llvm_edit import NumbaEdit
from codediff.edits.registry import edit_named, edits
from codediff.model.guards import Disjoint, ExtentsAtMost, SpanAtMost, Within
from codediff.model.recipe import Recipe
from codediff.support.arrays import launch_facts
from examples.everyday_kernels import convolve
from tests.support.cells import kernel, run_cell
from tests.support.fuzzing import edge_cases, variants
from tests.support.fuzzing.machines import Gpu, Interpreter
from tests.support.kinds import KINDS, LAUNCH

X, Y, Z = (np.zeros(64, np.float32) for _ in range(3))
IMAGE = np.zeros((64, 64), np.float32)
CONVOLVE = call(cuda.jit(convolve))[(2, 8), (32, 8)](IMAGE, IMAGE[:7, :7].copy(), IMAGE.copy())
OWN_EDITS = [edit for edit in edits().values() if isinstance(edit, NumbaEdit)]
FACTS = ["loops", "signs", "int32"]


def compiled(target, edits=None):
    return code_for(target, "ptx", edits=edits)._compilation


def ptx(target, edits=None):
    return compiled(target, edits).module.text


def offers(name, target):
    return edit_named(name).offers(Subject(compiled(target).frontend))


def launched(body, *arguments, parameters="x, y", decorator="@cuda.jit"):
    return call(kernel(body, parameters, decorator))[2, 32](*(arguments or (X, Y)))


def jit(options):
    """`@cuda.jit(lto=False)` forgets that option; this form does not."""
    return f"@lambda f: cuda.jit(f, {options})"


def sign_tests(target, edits):
    return len(re.findall(r"icmp slt i\d+ \S+, 0$", compiled(target, edits).frontend.emit("llvm").text, re.M))


@pytest.mark.parametrize("name", [name for name, case in edge_cases.CASES.items() if not case.needs_gpu])
def test_exact_edits_change_no_result(name):
    differences, compared = variants.differences(edge_cases.CASES[name], Interpreter())
    assert differences == []
    assert compared


@pytest.mark.gpu
@pytest.mark.parametrize("name", edge_cases.CASES)
def test_exact_edits_change_no_result_on_a_gpu(name):
    differences, compared = variants.differences(edge_cases.CASES[name], Gpu())
    assert differences == []
    assert compared


def test_a_product_with_an_imaginary_constant_is_not_refused():
    @cuda.jit
    def turn(z, out):
        out[cuda.grid(1)] += 1j * z[0].conjugate() / (z[1] + 2.5)  # it multiplies by a zero of either sign

    z = np.ones(32, np.complex128)
    assert "int32" in str(
        code_for(call(turn)[1, 32](z, z.copy()), "ptx", edits="int32")._compilation.job.recipe.edits
    )


def test_a_convolution_gets_the_loop_that_cpp_has():
    edited = compiled(CONVOLVE, FACTS)
    assert edited.module.entry == compiled(CONVOLVE).module.entry
    assert "selp" not in edited.module.text and "mul.lo.s64" not in edited.module.text
    assert {type(guard) for guard in edited.module.guards} == {Within, ExtentsAtMost, SpanAtMost}
    lines = [line for line in code_for(CONVOLVE, edits=FACTS).lines if "FFMA" in line.text]
    assert lines and all("total += image" in line.source.text for line in lines)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("if i > 0: y[i] = x[i - 1]", 0),
        ("if i != 0: y[i] = x[i - 1]", 0),
        ("if i < x.size: y[i] = x[x.size - 1 - i]", 0),
        ("for j in range(i):\n  for c in range(j + 1, i): y[i - j] += x[c - j - 1]", 0),
        ("for j in range(x.size - 1, -1, -1): y[i] += x[j]", 0),
        ("y[i] = x[max(i - 4, 0)] + x[i // 3] + x[i % 5]", 0),
        ("n = 0\nwhile x[n] > 0: n += 1\ny[n] = 1", 0),
        ("y[i] = x[i - 1]", 1),
        ("y[i] = x[int(x[i])]", 1),
        ("y[i] = x[i * 6364136223846793005]", 1),
    ],
)
def test_a_sign_test_goes_only_where_the_index_cannot_be_negative(body, left):
    assert sign_tests(launched(body), ["signs", *(["loops"] if "range" in body else [])]) == left


def test_only_the_arguments_that_matter_are_guarded():
    target = launched("y[i + shift] = x[(i * seed) & 7]", X, Y, 3, 5, parameters="x, y, shift, seed")
    guarded = {at for guard in compiled(target, "signs").module.guards for at in guard.parameters}
    assert 14 in guarded and 15 not in guarded


def test_no_alias_guards_only_against_what_is_written():
    target = launched("z[i] = x[i] + y[i]", X, X, Z, parameters="x, y, z")
    assert set(compiled(target, "no_alias").module.guards) == {Disjoint(4, 18), Disjoint(11, 18)}
    assert ptx(target, "no_alias").count("ld.global.nc") == 2
    assert not offers("no_alias", launched("y[i] = x[i]", X, X))
    assert not offers("no_alias", launched("y[i] = x[i]\ncuda.threadfence()\ny[i] += x[0]"))


def test_a_kernel_that_waits_keeps_its_loads():
    assert not offers("no_alias", launched("while x[0] == 0: cuda.nanosleep(9)\ny[i] = 1"))


def test_a_load_that_may_be_of_a_written_array_is_not_constant():
    target = launched("y[i] = 3\nz[i] = x[i + 1] if z[i] > 0 else y[i + 1]", X, Y, Z, parameters="x, y, z")
    text = ptx(target, "no_alias")
    assert "selp" in text and "ld.global.nc" not in text


def test_a_sum_in_an_array_is_stored_after_the_loop():
    target = launched("for j in range(x.size): y[i] += x[j]")
    assert ptx(target, FACTS).count("st.global") > ptx(target, [*FACTS, "no_alias"]).count("st.global") == 1


def test_the_products_that_are_fused_stay_so():
    target = launched("for j in range(x.size): y[j] += x[i] * x[0]\ny[i] = x[1] * x[2] - x[3] * x[4]")
    sass = code_for(target, edits=[*FACTS, "no_alias"]).text
    assert "FADD" not in code_for(target).text and "FADD" not in sass
    assert sass.count("FMUL") == 1


@pytest.mark.parametrize("options", ["", "fastmath=True", "fastmath=True, lto=False"])
def test_a_sum_that_is_kept_unfused_treats_subnormals_as_before(options):
    target = launched("y[i] = y[i + 1] - y[i + 2]\ny[0] = x[0] * x[1] + y[3]", decorator=jit(options))
    before, after = (
        sorted(re.findall(r"F(?:ADD|FMA)\S*", code_for(target, edits=e).text)) for e in (None, "signs")
    )
    assert before == after and len(before) == 2
    assert "add.rn" in ptx(target, "signs")


def test_a_product_that_was_stored_is_not_fused_once_the_load_goes():
    target = launched("y[i] = x[i] * x[0]\nz[i] = 1\nz[i + 64] = y[i] + x[1]", X, Y, Z, parameters="x, y, z")
    before, after = code_for(target).text, code_for(target, edits=["signs", "no_alias"]).text
    assert after.count("LDG") == before.count("LDG") - 1
    assert "FFMA" not in before + after


@pytest.mark.parametrize(
    ("body", "output", "stays_wide"),
    [
        ("y[i] = math.exp(0.3 * x[i]) / (i + 0.1)", Y, False),
        ("t = 0.0\nfor j in range(x.size): t += x[j] ** 2\ny[i] = t", Y, False),
        ("y[i] += 0.3 * x[i]", np.zeros(64), True),
        ("y[i] = x[i] * 1e300 / 3e290", Y, True),
        ("t = float64(0)\nfor j in range(x.size): t += x[j]\ny[i] = t", Y, True),
        ("y[i] = x[int(i / 3)]", Y, True),
    ],
)
def test_float32_narrows_only_what_literals_widen(body, output, stays_wide):
    target = launched(body, X, output)
    assert "f64" in ptx(target)
    assert not offers("float32", target) if stays_wide else "f64" not in ptx(target, "float32")


def test_fastmath_reaches_device_functions_and_narrowed_code():
    cells = run_cell("@cuda.jit(device=True)\ndef f(v):\n    return math.sin(v) / 0.3")
    target = call(run_cell("@cuda.jit\ndef k(x):\n    x[0] = f(x[1])", cells)["k"])(X)
    assert "sin.approx" in ptx(target, ["float32", "fastmath"]) and "sin.approx" not in ptx(target, "float32")


@pytest.mark.parametrize("exponent", [2.0, 0.5, -1.5, -1.0, 1.0, 3.0])
def test_fastmath_multiplies_small_powers_out(exponent):
    pool = variants.Pool()
    x = pool.of(np.arange(1.0, 65))
    edited = compiled(launched(f"x[i] **= {exponent}", x, parameters="x"), "fastmath")
    asked = edited.kernel_call()
    found = Interpreter().run(
        edited.module, asked.launch, asked.parameters, pool.bytes, launch_facts(asked).spans.values()
    )
    np.testing.assert_allclose(found[256:][: x.nbytes].view(x.dtype), x**exponent, rtol=1e-14)


def test_unrolling_and_constants():
    assert [ptx(CONVOLVE, {**dict.fromkeys(FACTS, True), "unroll": n}).count("fma") for n in (1, 2)] == [1, 3]
    assert ptx(CONVOLVE, [*FACTS, "constants"]).count("fma") == 49
    assert compiled(CONVOLVE, "short_loops").module.guards == ()
    with pytest.raises(Error, match="unroll got 0"):
        ptx(CONVOLVE, {"loops": True, "unroll": 0})


CLAMPED_SUMS = """
for _ in range(steps):
    total = 0.0
    for k in range(weights.size):
        total += weights[k] * min(max(x[i, k] - y[i] * weights[k], 0.0), 9.0)
    y[i] = total
"""


def clamped_sums(length):
    arguments = np.ones((64, length)), np.ones(length), np.ones(64), 100
    return launched(CLAMPED_SUMS, *arguments, parameters="x, weights, y, steps")


def test_the_copy_for_other_lengths_is_unrolled_by_four_and_no_further():
    sass = code_for(clamped_sums(32), edits=[*FACTS, "short_loops"], arch="sm_90").text
    short, general, left_over = 32, 4, 3
    assert short + general <= sass.count("DFMA") / 2 <= short + general + left_over


def test_a_short_inner_loop_counts_whole_towards_the_limit_of_unrolling():
    def copies(length, factor):
        edits = {**dict.fromkeys((*FACTS, "constants"), True), "unroll": factor}
        return ptx(clamped_sums(length), edits).count("st.global")

    assert copies(2, 16) >= 16
    assert copies(32, 2) >= 2
    assert copies(32, 16) == 1


def test_types_alone_get_what_needs_no_values():
    target = call(kernel("for j in range(x.size): y[i] += x[j]", "x, y"))(float32[:], float32[:])
    subject = Subject(compiled(target).frontend)
    offered = {edit.name for edit in OWN_EDITS if edit.offers(subject)}
    assert offered == {"loops", "signs", "int32", "no_alias", "unroll"}


@pytest.mark.parametrize("options", ["lto=False", "lineinfo=True", "launch_bounds=96", "max_registers=24"])
def test_the_decorators_options_are_kept(options):
    target = launched("for j in range(x.size): y[i] += x[j] * x[i]", decorator=jit(options))
    before, after = compiled(target), compiled(target, FACTS)
    assert (after.module.flags, after.module.relocatable) == (before.module.flags, before.module.relocatable)
    assert (".maxntid 96" in after.module.text) == ("launch_bounds" in options)
    assert "FFMA" in code_for(target, edits=FACTS).text


@pytest.mark.parametrize("lto", [True, False])
def test_linked_code_is_kept_and_blocks_no_alias(lto):
    source = 'extern "C" __device__ int outside(float* result, float v) { *result = v * 1234; return 0; }'
    cells = run_cell(f"""
        outside = cuda.declare_device("outside", "float32(float32)")

        @lambda f: cuda.jit(f, link=[cuda.CUSource({source!r})], lto={lto})
        def k(x, y):
            for j in range(x.size):
                y[j] += outside(x[j])
    """)
    target = call(cells["k"])[1, 1](X, Y)
    assert bool(compiled(target, FACTS).module.links) != lto
    assert "1234" in code_for(target, edits=FACTS).text
    assert not offers("no_alias", target)


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_kernel_takes_the_edits(name):
    function, arguments = KINDS[name]()
    original = compiled(call(function)[LAUNCH](*arguments))
    subject = Subject(original.frontend)
    steps = [edit.step(offered[0]) for edit in OWN_EDITS if (offered := edit.offers(subject))]
    assert bool(steps) != (function.targetoptions["debug"] or not function.targetoptions["opt"])
    recipe = Recipe().with_steps(*steps).without("private_atomics")  # it takes shared memory of its own
    build = original.varied(recipe=recipe).build()
    assert (build.entry, build.resources.shared) == (original.module.entry, original.build().resources.shared)


def test_a_debug_build_is_left_as_written():
    with pytest.raises(Error, match="loops does not apply"):
        ptx(launched("for j in range(i): y[j] = x[j]", decorator="@cuda.jit(debug=True, opt=False)"), "loops")


def test_drafts_compile_side_by_side_and_once():
    compilation, loops, unroll = compiled(CONVOLVE), edit_named("loops"), edit_named("unroll")
    recipes = [Recipe().with_steps(loops.step(), unroll.step(factor)) for factor in (3, 5, 3, 5)]
    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(lambda recipe: compilation.varied(recipe=recipe).module.text, recipes))
    assert texts[0] is texts[2] and texts[1] is texts[3] and texts[0] != texts[1]
    assert not CONVOLVE.function.overloads
