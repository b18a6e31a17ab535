"""Makes a process import a revision's files, wherever it would have imported the working tree's."""

import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any


class Redirect(importlib.abc.MetaPathFinder):
    """An editable install, `PYTHONPATH` or a script may all lead to the working tree.

    A file that the revision lacks is left where it is found: it belongs to an environment inside the tree.
    """

    def __init__(self, tree: Path, checkout: Path) -> None:
        self._tree, self._checkout = tree, checkout
        self.others: set[Path] = set()  # the files that were imported from elsewhere

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None or not spec.has_location:
            return spec
        file = Path(str(spec.origin)).resolve()
        if (
            file.is_relative_to(self._tree)
            and (own := self._checkout / file.relative_to(self._tree)).is_file()
        ):
            return importlib.util.spec_from_file_location(name, own)
        self.others.add(file)
        return spec
