"""Fingerprints tell apart the operands of a sum, whose rounding cannot be read otherwise."""

from codediff.ir.ptx.fingerprints import PRIME, Fingerprints, value_of
from codediff.ir.ptx.module import parse
from codediff.ir.ptx.values import values_of
from tests.support.ptx_text import module_around


def test_differences_of_neighbouring_items_are_told_apart():
    body = "\n".join(
        f"ld.global.f32 %f1, [%a+{at}]; ld.global.f32 %f2, [%b+{at}]; sub.f32 %f3, %f1, %f2;"
        for at in range(0, 1024, 4)
    )
    values = values_of(parse(module_around(body).text).function("k"))
    fingerprints = Fingerprints(values, value_of)
    differences = [sum(fingerprints.terms(each)) % PRIME for each in values.read_by if each.opcode == "sub"]
    assert len(set(differences)) == 256
