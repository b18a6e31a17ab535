"""Runs source text as a notebook runs a cell: it is in `linecache`, and not on disk."""

import inspect
import itertools
import linecache
import textwrap

_numbers = itertools.count()
PRELUDE = (
    "import math\nimport numpy as np\nfrom numba import cuda, njit, float32, float64, int32, int64, uint32"
)


def run_cell(source, namespace=None):
    if namespace is None:
        exec(PRELUDE, namespace := {"__name__": "__main__"})
    source, name = textwrap.dedent(source).lstrip("\n"), f"<cell-{next(_numbers)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), namespace)
    return namespace


def kernel(body, parameters="x", decorator="@cuda.jit"):
    """A kernel `k` whose body starts, on line 4, after `i = cuda.grid(1)`."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return run_cell(f"{decorator}\ndef k({parameters}):\n    i = cuda.grid(1)\n{body}\n")["k"]


def edited(function, old, new):
    source = inspect.getsource(function)
    assert old in source
    return run_cell(source.replace(old, new, 1), dict(function.__globals__))[function.__name__]
