"""The edits before NVVM: what they change, what they assume, and that the exact ones change no result."""

import pytest

from tests.support import edit_cases
from tests.support.edit_checks import Gpu, Interpreter


@pytest.mark.parametrize("name", [name for name, case in edit_cases.CASES.items() if not case.needs_gpu])
def test_exact_edits_change_no_result(name):
    differences, compared = edit_cases.differences(edit_cases.CASES[name], Interpreter())
    assert differences == []
    assert compared


@pytest.mark.gpu
@pytest.mark.parametrize("name", edit_cases.CASES)
def test_exact_edits_change_no_result_on_a_gpu(name):
    differences, compared = edit_cases.differences(edit_cases.CASES[name], Gpu())
    assert differences == []
    assert compared
