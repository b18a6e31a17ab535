"""Carries results from one process to another, and through the cache, as plain data.

The cache may be shared, so loading must run no code: only codediff's own records can be made.
"""

import dataclasses
import io
import pickle
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from codediff.model.code import Source

_PROTOCOL = 5  # the newest that every supported Python reads
_CONTAINERS = (int, float, bool, complex, range, set, frozenset, Counter)


def dumps(value: Any, rename: Callable[[str], str] = str) -> bytes:
    """Live objects, such as a compile, become None. `rename` gives each source file's name at the other end."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Source):
                return type(value), (rename(value.file), *value[1:]), getattr(value, "__dict__", None)
            if isinstance(value, np.number | np.bool_):
                return type(value.item()), (value.item(),)
            kind = value if isinstance(value, type) else type(value)
            return NotImplemented if value is _nothing or _is_data(kind) else (_nothing, ())

    Pickler(file := io.BytesIO(), _PROTOCOL).dump(value)
    return file.getvalue()


def loads(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_known = module in sys.modules or module.startswith("codediff.")
        found = super().find_class(module, name) if is_known and not module.endswith("__main__") else None
        if found is _nothing or (isinstance(found, type) and _is_data(found)):
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def _is_data(kind: type) -> bool:
    is_record = dataclasses.is_dataclass(kind) or issubclass(kind, tuple)
    return kind in _CONTAINERS or (is_record and kind.__module__.startswith("codediff."))


def _nothing() -> None:
    return None
