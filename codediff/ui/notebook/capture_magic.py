"""`%%cuda_capture`, the one magic that runs the user's code."""

import ast
import asyncio
import contextlib
import keyword
import re
import sys
from collections.abc import Iterator
from typing import Any

from IPython.core.magic import no_var_expand

from codediff.api.programs import capture
from codediff.model.errors import Error, unknown
from codediff.results.capture import Capture
from codediff.ui.notebook import magic_line

_USAGE = "Start a cell with `%%cuda_capture run`, and write the program below that line."
_AS_TRANSFORMED = "get_ipython().run_cell_magic('cuda_capture',"


def register(shell: Any) -> None:
    def cuda_capture(line: str = "", cell: str | None = None) -> Any:
        """Run the cell, and record every kernel that it launches and every copy that it makes.

        Example::

            %%cuda_capture run
            library.solve(data)

        Then `%cuda_stats run` gives a table of its kernels, and `run["name"]` is a target for every magic.
        Without a GPU the kernels are recorded, and nothing is computed. Option: max_bytes, the most memory
        for copies of arguments.
        """
        try:
            if cell is None:
                raise Error("%cuda_capture is for a whole cell.", _USAGE)
            name, run = _read(line, shell.user_ns)
        except Error as error:
            print(f"codediff: {error}", file=sys.stderr)
            return asyncio.sleep(0) if cell and _awaits(shell, cell) else None
        code = _compiled(shell, cell)
        if _awaits(shell, cell):
            return _run_awaiting(shell, code, name, run)
        with _recording(shell, name, run):
            exec(code, shell.user_global_ns, shell.user_ns)
        return run

    def await_if_need_be(lines: list[str]) -> list[str]:
        """A magic cannot await, so for a cell that does, it returns a coroutine for the notebook's own loop."""
        if len(lines) == 1 and lines[0].startswith(_AS_TRANSFORMED):
            with contextlib.suppress(SyntaxError, ValueError):
                _, cell = ast.literal_eval(f"({lines[0].removeprefix(_AS_TRANSFORMED)}")
                return [f"await {lines[0]}"] if _awaits(shell, cell) else lines
        return lines

    shell.register_magic_function(no_var_expand(cuda_capture), "line_cell", "cuda_capture")
    transformers = shell.input_transformers_post
    transformers[:] = [
        *(one for one in transformers if getattr(one, "__module__", "") != __name__),
        await_if_need_be,
    ]


def _awaits(shell: Any, cell: str) -> bool:
    return bool(shell.should_run_async(cell, transformed_cell=shell.transform_cell(cell)))


async def _run_awaiting(shell: Any, code: Any, name: str | None, run: Capture) -> Capture:
    with _recording(shell, name, run):
        await eval(code, shell.user_global_ns, shell.user_ns)
    return run


@contextlib.contextmanager
def _recording(shell: Any, name: str | None, run: Capture) -> Iterator[None]:
    try:
        with run:
            yield
    finally:  # what was launched before an exception is still of use
        if name:
            shell.user_ns[name] = run


def _read(line: str, variables: dict[str, Any]) -> tuple[str | None, Capture]:
    named = re.match(r"\s*(\w+)(?:\s+(?![\s=])|\s*$)", line)
    request = magic_line.read(line[named.end() if named else 0 :], variables)
    name = named and named[1]
    if request.targets or (name and (not name.isidentifier() or keyword.iskeyword(name))):
        raise Error("%%cuda_capture takes the name of one variable, and options.", _USAGE)
    for option in request.options.keys() - {"max_bytes"}:
        raise unknown("option", option, ["max_bytes"])
    return name, capture(**request.options)


def _compiled(shell: Any, cell: str) -> Any:
    """With the cell's own line numbers, and its text where tracebacks and listings look for it."""
    blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")
    source = "\n" * (1 + blank_lines) + shell.transform_cell(cell)
    with shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT * shell.autoawait):
        return shell.compile(source, shell.compile.cache(source, shell.execution_count), "exec")
