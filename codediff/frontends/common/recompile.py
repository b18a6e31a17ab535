"""Remembers compiles of Python functions for as long as nothing that they read has changed."""

import hashlib
import linecache
import threading
import types
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_LIBRARIES = frozenset(
    {"numba", "numba_cuda", "numba_cuda_mlir", "numpy", "math", "cmath", "operator", "builtins"}
)
_PLAIN = (bool, int, float, complex, str, bytes, type(None))


class LinkedFile(str):
    """The path of a file whose content went into a compile."""


@dataclass(frozen=True)
class Watched:
    """Anything else that went into a compile, which is stale once `read` gives another value."""

    read: Callable[[], Hashable]


def is_library(thing: Any) -> bool:
    """Whether a module or a function belongs to the compiler, and not to the user."""
    module = thing.__name__ if isinstance(thing, types.ModuleType) else getattr(thing, "__module__", None)
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


class Fingerprint:
    """All that some functions would freeze into a compile: code, globals, closures, linked files."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._parts: list[Hashable] = []
        # It holds each object, so that its id stays its own.
        self._seen: dict[tuple[int, frozenset[str]], Any] = {}
        for root in roots:
            self._visit(root, frozenset())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fingerprint) and self._parts == other._parts

    def _visit(self, value: Any, names: frozenset[str]) -> None:
        """`names` are the attributes that the code holding `value` could read from it."""
        if type(value) in _PLAIN:
            self._parts.append(repr(value))
        elif isinstance(value, Watched):
            self._parts.append(value.read())
        elif isinstance(value, LinkedFile):
            self._parts.append(Path(value).read_bytes() if Path(value).is_file() else None)
        elif hasattr(type(value), "__array_interface__"):
            self._parts.append((str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()))
        elif isinstance(value, tuple | list | dict):
            self._parts.append((type(value), len(value)))
            if (id(value), names) not in self._seen:
                self._seen[id(value), names] = value
                for item in value.items() if isinstance(value, dict) else value:
                    self._visit(item, names)
        else:
            self._parts.append(id(value))
            if (id(value), names) not in self._seen:
                self._seen[id(value), names] = value
                self._visit_inside(value, names)

    def _visit_inside(self, value: Any, names: frozenset[str]) -> None:
        if isinstance(value, types.FunctionType):
            if not is_library(value):
                self._visit_function(value)
            return
        if isinstance(value, types.ModuleType | type) and is_library(value):
            return
        attributes = getattr(value, "__dict__", {})
        for name in sorted(names | {"py_func", "_defn"}):  # a jitted function's and an intrinsic's body
            if name in attributes and name != "overloads":
                self._visit(attributes[name], names)
        if "targetoptions" in attributes:
            self._parts.append(repr(attributes["targetoptions"]))

    def _visit_function(self, function: types.FunctionType) -> None:
        names = frozenset(names_in(function.__code__))
        self._visit(function.__code__, frozenset())
        self._visit(function.__defaults__, names)
        for name in sorted(names & function.__globals__.keys()):
            self._parts.append(name)
            self._visit(function.__globals__[name], names)
        for cell in function.__closure__ or ():
            self._visit(cell.cell_contents if cell != types.CellType() else None, names)


def names_in(code: types.CodeType) -> set[str]:
    nested = (names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*nested)


class RecentCompiles(Generic[T]):
    """The last few compiles, each reused only while its fingerprint holds."""

    def __init__(self, size: int = 16) -> None:
        self._size = size
        self._entries: OrderedDict[Hashable, tuple[T, list[Any], Fingerprint]] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Hashable, compile_it: Callable[[], tuple[T, list[Any]]]) -> T:
        """`compile_it` returns its product, and the functions and paths that went into it."""
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry is None or Fingerprint(entry[1]) != entry[2]:
                product, roots = compile_it()
                entry = product, roots, Fingerprint(roots)
                for root in roots:
                    if isinstance(root, types.FunctionType):
                        linecache.checkcache(root.__code__.co_filename)
            self._entries[key] = entry
            while len(self._entries) > self._size:
                self._entries.popitem(last=False)
            return entry[0]
