"""Starts the worker under any Python: `python bootstrap.py SCRATCH_FOLDER`.

That Python keeps its own compilers. It runs this copy of codediff, and borrows the libraries that it lacks.
Only the standard library is imported until then.
"""

import importlib
import json
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

_BORROWED = (
    "charset_normalizer", "elftools", "filelock", "markdown_it", "mdurl", "numpy", "platformdirs", "psutil",
    "pygments", "rapidfuzz", "rich",
)  # fmt: skip


class _Lender:
    """Finds some top-level packages in folders that are not on `sys.path`."""

    def __init__(self, names: "tuple[str, ...]", folders: "list[str]") -> None:
        self._names, self._folders = names, folders

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> "ModuleSpec | None":
        return PathFinder.find_spec(name, self._folders) if name in self._names else None


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 - any Python may be asked to run this file
        sys.exit("codediff needs Python 3.11 or later.")
    scratch, here = Path(sys.argv[1]), Path(__file__).resolve().parent
    sys.path = [entry for entry in sys.path if Path(entry).resolve() != here]
    sys.meta_path.insert(0, _Lender(("codediff",), [str(here.parents[1])]))
    sys.meta_path.append(_Lender(_BORROWED, json.loads((scratch / "path.json").read_bytes())))
    importlib.import_module("codediff.api.review_worker").serve(scratch)
