"""Readable names for mangled symbols."""

import ctypes
import functools
import re
from collections.abc import Sequence
from typing import Any

from codediff.model.errors import Error, unknown

_PART = re.compile(r"L?(\d{1,4})")
_NUMBAS = re.compile(r"B\dv\d+B\d+")
_MADE_UP = re.compile(
    r"^\$str|^_\$_|^\$___|_cudapy_|__conststring_|\.const_opt\.|^__unnamed_|^printfFormat|^__const"
)


@functools.lru_cache(maxsize=4096)
def short_name(symbol: str) -> str:
    """`saxpy` for a C++ or Numba symbol, whatever its scope, tags and types."""
    if not symbol.startswith("_Z"):
        return symbol
    nested = symbol.startswith("_ZN")
    position, parts = 2 + nested, list[str]()
    while (match := _PART.match(symbol, position)) and (nested or not parts):
        position = match.end() + int(match[1])
        parts.append(symbol[match.end() : position])
    if not parts:
        return symbol
    if symbol[position : position + 1] != "B":
        return parts[-1]
    # Numba writes each byte outside [A-Za-z0-9_] as _xx, and marks its symbols with a tag.
    escaped = re.sub(rb"_([89a-f][0-9a-f]|3[ce])", lambda m: bytes([int(m[1], 16)]), parts[-1].encode())
    try:
        return escaped.decode()
    except UnicodeDecodeError:
        return parts[-1]


def is_numbas(symbol: str) -> bool:
    return bool(_NUMBAS.search(symbol))


def demangle(symbol: str) -> str:
    """`scale<float>(float*, int)` for a C++ symbol. Numba's are no clearer in full, so they stay short."""
    runtime = _cxx_runtime()
    if not symbol.startswith("_Z") or is_numbas(symbol) or runtime is None:
        return short_name(symbol)
    pointer = runtime.__cxa_demangle(symbol.encode(), None, None, None)
    if not pointer:
        return short_name(symbol)
    text = ctypes.string_at(pointer).decode(errors="replace")
    runtime.free(ctypes.c_void_p(pointer))
    return text.removeprefix("void ")


@functools.lru_cache(maxsize=4096)
def full_name(symbol: str, entry: str | None) -> str:
    """A symbol with its namespace and types, but without the kernel's name or what changes with each compile."""
    if _MADE_UP.search(symbol):
        return ""
    if symbol.startswith("$") and symbol.count("$") > 1:  # a subroutine: `$caller$callee`
        symbol = symbol.split("$", 2)[2]
    if symbol == entry:
        return ""
    if entry and _NUMBAS.search(entry):
        symbol = symbol.replace(entry, "")
    if _NUMBAS.search(symbol):
        return ""
    symbol = re.sub(r"^__nv_static_\d+_\w*?_cu_[0-9a-f]{8}(?:_\d+)?_", "", symbol)
    name = demangle(symbol)
    if symbol.startswith("_ZZ"):  # a function's own variable
        name = name.rpartition("::")[2]
    return re.sub(r"_INTERNAL_\w+::", "", name) if not name.startswith("_Z") else short_name(symbol)


def entries_named(symbols: Sequence[str], wanted: str | None, where: str) -> list[str]:
    """The kernels that `wanted` names, by symbol or by readable name; all of them for None."""
    if not symbols:
        raise Error(f"{where} holds no kernel.", "Check that it is the right file, and that it is whole.")
    if wanted is None:
        return list(symbols)
    spellings = (str, demangle, lambda symbol: demangle(symbol).partition("(")[0], short_name)
    bare = wanted.replace(" ", "")
    for spell in spellings:
        if found := [symbol for symbol in symbols if spell(symbol).replace(" ", "") == bare]:
            return found
    raise unknown("kernel", wanted, map(demangle, symbols[:50]))


def choose_entry(symbols: Sequence[str], wanted: str | None, where: str) -> str:
    """The one kernel that `wanted` names."""
    matches = entries_named(symbols, wanted, where)
    if len(matches) > 1:
        names = [demangle(symbol) for symbol in matches[:50]]
        names = names if len(set(names)) == len(names) else matches[:50]
        raise Error(
            f"{where} holds {len(matches)} kernels: {'; '.join(names)}.",
            f"Pick one with entry={names[0]!r} (--entry on the command line).",
        )
    return matches[0]


@functools.cache
def _cxx_runtime() -> Any:
    try:
        runtime = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None
    runtime.__cxa_demangle.restype = ctypes.c_void_p
    return runtime
