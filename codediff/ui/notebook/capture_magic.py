"""`%%cuda_capture`, the one magic that runs the user's code."""

import keyword
import re
import sys
from typing import Any

from IPython.core.magic import no_var_expand

from codediff.api.programs import capture
from codediff.model.errors import Error, unknown
from codediff.results.capture import Capture
from codediff.ui.notebook import magic_line

_USAGE = "Start a cell with `%%cuda_capture run`, and write the program below that line."


def for_shell(shell: Any) -> Any:
    def cuda_capture(line: str = "", cell: str | None = None) -> Capture | None:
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
            return None
        code = _compiled(shell, cell)
        try:
            with run:
                exec(code, shell.user_global_ns, shell.user_ns)
        finally:  # what was launched before an exception is still of use
            if name:
                shell.user_ns[name] = run
        return run

    return no_var_expand(cuda_capture)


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
    return shell.compile(source, shell.compile.cache(source, shell.execution_count), "exec")
