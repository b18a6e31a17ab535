"""Removes the sign tests in PTX that can have only one answer."""

from collections.abc import Sequence

from codediff.edits.base import Edited, PtxEdit, Subject
from codediff.edits.ptx.rewriting import (
    with_body,
)
from codediff.ir import signs
from codediff.model.binary import PtxModule


class SignTests(PtxEdit):
    name = "sign_tests"
    is_fact = True
    turn = 2

    def offers(self, subject: Subject) -> Sequence[bool]:
        return (True,) if self.apply(subject.module, True).code != subject.module else ()

    def apply(self, code: PtxModule, value: bool) -> Edited[PtxModule]:
        return Edited(with_body(code, signs.without_sign_tests), ())

    def label(self, value: bool) -> str:
        return "no needless sign tests"


EDIT = SignTests()
