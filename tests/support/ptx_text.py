"""Small PTX modules around a few statements."""

from codediff.model.binary import PtxModule
from tests.support.files import HEADER

_REGISTERS = ".reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<16>; .reg .f32 %f<8>; .reg .b64 %rd<16>;"


def module_around(body, before="", directives=""):
    """The kernel `k` has three 64-bit parameters, which it loads into %a, %b and %c."""
    loads = " ".join(f"ld.param.u64 %{name}, [{name}];" for name in "abc")
    text = f"""{HEADER}{before}
.visible .entry k(.param .u64 a, .param .u64 b, .param .u64 c) {directives}
{{
{_REGISTERS} .reg .b64 %a, %b, %c;
{loads}
{body}
ret;
}}
"""
    return PtxModule(text, "k", "sm_89")
