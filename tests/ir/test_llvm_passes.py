"""Single passes over LLVM IR, each on a small function, before and after."""

from codediff.ir.llvm.analyses.ranges import Ranges
from codediff.ir.llvm.transforms.float_simplification import simplify_floats
from codediff.ir.llvm.transforms.loop_versioning import version_loops
from codediff.ir.llvm.transforms.mem2reg import mem2reg
from codediff.ir.llvm.transforms.narrowing import narrow
from codediff.ir.llvm.transforms.range_simplification import decide_comparisons
from codediff.ir.llvm.transforms.simplification import simplify
from codediff.ir.llvm.transforms.tail_duplication import expand_powers, thread_jumps
from tests.support.llvm_text import after, same

PARAMS = "i64* %p, i64 %n, i1 %c"


def test_mem2reg_puts_a_phi_where_two_stores_meet():
    before = """
        entry:
          %x = alloca i64
          store i64 1, i64* %x
          br i1 %c, label %then, label %join
        then:
          store i64 %n, i64* %x
          br label %join
        join:
          %v = load i64, i64* %x
          store i64 %v, i64* %p
          ret void"""
    expected = """
        entry:
          br i1 %c, label %then, label %join
        then:
          br label %join
        join:
          %v = phi i64 [1, %entry], [%n, %then]
          store i64 %v, i64* %p
          ret void"""
    assert after(mem2reg, PARAMS, before) == same(PARAMS, expected)


def test_simplify_folds_constants_identities_repeats_and_branches():
    before = """
        entry:
          %one = sub i64 3, 2
          %same = mul i64 %one, %n
          %a = add i64 %same, 5
          %b = add i64 5, %n
          %never = icmp slt i64 %one, 0
          br i1 %never, label %dead, label %live
        dead:
          ret void
        live:
          %square = mul i64 %a, %b
          store i64 %square, i64* %p
          ret void"""
    expected = "%a = add i64 %n, 5\n%square = mul i64 %a, %a\nstore i64 %square, i64* %p\nret void"
    assert after(simplify, PARAMS, before) == same(PARAMS, expected)


def test_simplify_floats_tells_the_two_zeros_apart():
    params, end = "float* %p, float %x", "store float %b, float* %p\nret void"
    before = f"%a = fadd float %x, -0.0\n%b = fadd float %a, 0.0\n{end}"
    assert after(simplify_floats, params, before) == same(params, f"%b = fadd float %x, 0.0\n{end}")


def test_thread_jumps_skips_a_test_that_the_way_in_decides():
    before = """
        entry:
          br i1 %c, label %yes, label %no
        yes:
          br label %test
        no:
          br label %test
        test:
          %flag = phi i1 [true, %yes], [false, %no]
          br i1 %flag, label %body, label %exit
        body:
          store i64 %n, i64* %p
          br label %exit
        exit:
          ret void"""
    text = after(thread_jumps, PARAMS, before)
    assert "phi" not in text and text.count("br i1") == 1 and "br i1 %c" in text


def test_expand_powers_peels_the_loop_that_halves_an_exponent():
    before = """
        entry:
          br label %header
        header:
          %exponent = phi i64 [2, %entry], [%half, %body]
          %x = phi i64 [%n, %entry], [%square, %body]
          %more = icmp ne i64 %exponent, 1
          br i1 %more, label %body, label %exit
        body:
          %half = ashr i64 %exponent, 1
          %square = mul i64 %x, %x
          br label %header
        exit:
          store i64 %x, i64* %p
          ret void"""
    expected = "%square = mul i64 %n, %n\nstore i64 %square, i64* %p\nret void"
    assert after(expand_powers, PARAMS, before) == same(PARAMS, expected)


def _store_at(index):
    """`p[index] = 0`, where a negative index counts from the end."""
    return f"""
          %negative = icmp slt i64 {index}, 0
          %wrapped = add i64 {index}, %n
          %at = select i1 %negative, i64 %wrapped, i64 {index}
          %item = offset i64* %p, i64 %at, scale 8 to i64*
          store i64 0, i64* %item"""


def test_decide_comparisons_drops_the_sign_test_of_a_thread_index():
    start = "%t = special tid.x\n%i = sext i32 %t to i64"
    expected = f"{start}\n%item = offset i64* %p, i64 %i, scale 8 to i64*\nstore i64 0, i64* %item\nret void"
    assert after(decide_comparisons, PARAMS, f"{start}{_store_at('%i')}\nret void") == same(PARAMS, expected)


def test_version_loops_tests_the_sign_once_and_keeps_a_slow_copy():
    before = f"""
        entry:
          %small = trunc i64 %n to i16
          %start = sext i16 %small to i64
          br label %header
        header:
          %i = phi i64 [%start, %entry], [%next, %body]
          %more = icmp slt i64 %i, 1000
          br i1 %more, label %body, label %exit
        body:{_store_at("%i")}
          %next = add i64 %i, 1
          br label %header
        exit:
          ret void"""
    text = after(version_loops, PARAMS, before)
    assert [text.count(part) for part in ("store", "select", "!unroll 1", "icmp sle i64 0,")] == [2, 1, 1, 1]


def test_narrow_works_out_an_address_in_32_bits():
    before = """
          %t = special tid.x
          %i = sext i32 %t to i64
          %j = mul i64 %i, 3
          %item = offset i64* %p, i64 %j, scale 8 to i64*
          store i64 0, i64* %item
          ret void"""
    text = after(lambda made: (narrow(made, Ranges(made), [0]), simplify(made)), PARAMS, before)
    assert "mul nsw i32 %v0, 3" in text and "mul i64" not in text
