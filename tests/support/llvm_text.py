"""Small functions of LLVM IR, written as text."""

import textwrap

from codediff.ir.llvm.core.parsing import parse


def function(params, body, before=""):
    return parse(f"{before}\ndefine void @k({params}) {{\n{textwrap.dedent(body)}\n}}").functions["k"]


def after(run, params, body):
    """The function once the pass has run, as text in which values and blocks are numbered."""
    run(made := function(params, body))
    return repr(made)


def same(params, body):
    return repr(function(params, body))
