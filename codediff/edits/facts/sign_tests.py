"""Removes the sign tests in PTX that can have only one answer.

Numba tests every index, so that `x[-1]` works, and does not know that `cuda.grid()` is never negative.
"""

from collections.abc import Sequence

from codediff.edits.base import Edited, PtxEdit, Subject
from codediff.edits.ptx_rewriting import changed, if_useful, rewritten, understood
from codediff.ir.ptx.operands import Integer, Register
from codediff.ir.ptx.ranges import ranges_of
from codediff.ir.ptx.statements import Statement
from codediff.model.binary import PtxModule


class SignTests(PtxEdit):
    name = "sign_tests"
    is_fact = True

    def offers(self, subject: Subject) -> Sequence[bool]:
        return if_useful(self, subject.module, True)

    def apply(self, code: PtxModule, value: bool) -> Edited[PtxModule]:
        function = understood(code)
        tests = filter(_tells_only_the_sign, function.instructions)
        needless = (test for test in tests if ranges_of(function).operand(test, 1, "s64").low >= 0)
        return Edited(changed(code, (rewritten(test, "", {1: 0}) for test in needless)), ())

    def label(self, value: bool) -> str:
        return "no needless sign tests"

    def by_hand(self, value: bool) -> str:
        return "Make the indices that are never negative unsigned, as in x[uint64(i)]."


def _tells_only_the_sign(instruction: Statement) -> bool:
    """Whether a test gives the same for 0 as for any other value that is not negative."""
    match instruction.mnemonic.text, instruction.operands:
        case "shr.s64", (_, Register(), Integer(63)):
            return True
        case "setp.lt.s64" | "setp.ge.s64", (_, Register(), Integer(limit)):
            return -(2**63) <= limit <= 0
        case "setp.le.s64" | "setp.gt.s64", (_, Register(), Integer(limit)):
            return -(2**63) <= limit < 0
    return False


EDIT = SignTests()
