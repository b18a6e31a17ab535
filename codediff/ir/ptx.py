"""The outline of a PTX module: its header, its functions and who calls whom."""

import functools
import re
from dataclasses import dataclass

from codediff.model.errors import Error

NAME = r"[A-Za-z_$%][\w$]*"
# The driver supplies these when it loads a module, so they need no linking.
_SYSTEM_CALLS = frozenset({"vprintf", "malloc", "free", "__assertfail"})
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"', re.DOTALL)
_OUTLINE = re.compile(r"\.(?:entry|func)\b|[{};]")
_HEADER = re.compile(rf"\.(entry|func)\s*(?:\.attribute\s*\([^{{;]*?\)\s*\)\s*)?(?:\([^()]*\)\s*)?({NAME})")
_VERSION = re.compile(r"^([ \t]*\.version\s+)(\d+\.\d+)", re.MULTILINE)
_TARGET = re.compile(r"^([ \t]*\.target\s+)(sm_\d+[af]?)", re.MULTILINE)


@dataclass(frozen=True)
class Function:
    """A kernel or a device function, by offsets into the module's text."""

    name: str
    is_kernel: bool
    start: int
    body: int | None  # its opening brace; None for a declaration
    end: int


@functools.lru_cache(maxsize=8)
def without_comments(text: str) -> str:
    """The text with its comments blanked, so that offsets and line numbers stay."""
    return _COMMENT_OR_STRING.sub(lambda m: m[0] if m[0][0] == '"' else _blank(m[0]), text)


def _blank(text: str) -> str:
    return "\n".join(" " * len(line) for line in text.split("\n"))


@functools.lru_cache(maxsize=8)
def functions(text: str) -> tuple[Function, ...]:
    code = _COMMENT_OR_STRING.sub(lambda match: _blank(match[0]), text)
    found: list[Function] = []
    header, body, depth = None, None, 0
    for token in _OUTLINE.finditer(code):
        if token[0] == "{":
            body = token.start() if depth == 0 else body
            depth += 1
        elif token[0] == "}":
            depth -= 1
        elif depth == 0 and token[0] != ";":
            header, body = _HEADER.match(code, token.start(), token.start() + 65536), None
        if depth < 0:
            break
        if header and depth == 0 and token[0] in "};":
            found.append(Function(header[2], header[1] == "entry", header.start(), body, token.end()))
            header = None
    if depth or header:
        raise Error("The PTX ends inside a function, or its braces do not match.", "Export the file again.")
    return tuple(found)


def entries(text: str) -> list[str]:
    """The module's kernels or, if it has none, its device functions."""
    defined = [function for function in functions(text) if function.body is not None]
    return [function.name for function in defined if function.is_kernel] or [f.name for f in defined]


def definition(text: str, name: str) -> Function:
    for function in functions(text):
        if function.name == name and function.body is not None:
            return function
    raise Error(f"The PTX does not define {name}.", "Choose another kernel with entry=.")


@functools.lru_cache(maxsize=8)
def reachable(text: str, entry: str) -> frozenset[str]:
    """`entry` and every function that it names, directly or not."""
    code = without_comments(text)
    known = {function.name for function in functions(text)}
    bodies = {f.name: code[f.body : f.end] for f in functions(text) if f.body is not None}
    seen, pending = {entry}, [entry]
    while pending and len(known) > 1:
        body = bodies.get(pending.pop(), "")
        if ".callprototype" in body or ".calltargets" in body:  # an indirect call may reach any of them
            return frozenset({entry, *(f.name for f in functions(text) if not f.is_kernel)})
        new = known.intersection(re.findall(NAME, body)) - seen
        seen |= new
        pending += new
    return frozenset(seen)


def externals(text: str) -> list[str]:
    """The functions that the module calls and does not define."""
    defined = {function.name for function in functions(text) if function.body is not None}
    missing = {function.name for function in functions(text)} - defined - _SYSTEM_CALLS
    if not missing:
        return []
    code = without_comments(text)
    used = {name for f in functions(text) if f.body for name in re.findall(NAME, code[f.body : f.end])}
    return sorted(missing & used)


def to_ascii(text: str) -> bytes:
    """NVIDIA's tools refuse any other byte, even in a comment or in a file's name."""
    return text.encode("ascii", "xmlcharrefreplace")


def version(text: str) -> str | None:
    match = _VERSION.search(text)
    return match[2] if match else None


def target(text: str) -> str | None:
    match = _TARGET.search(text)
    return match[2] if match else None


def is_debug(text: str) -> bool:
    return bool(re.search(r"^[ \t]*\.target\b[^\n/]*\bdebug\b", text, re.MULTILINE))


def with_version(text: str, new: str) -> str:
    return _VERSION.sub(rf"\g<1>{new}", text, count=1)


def with_target(text: str, new: str) -> str:
    return _TARGET.sub(rf"\g<1>{new}", text, count=1)


def directive(text: str, entry: str, name: str) -> tuple[int, ...] | None:
    """The values of a kernel's `.maxnreg`, `.maxntid`, `.reqntid` or `.minnctapersm`."""
    function = definition(text, entry)
    match = re.search(
        rf"\.{name}\s+(\d+(?:\s*,\s*\d+)*)", without_comments(text)[function.start : function.body]
    )
    return tuple(map(int, match[1].split(","))) if match else None


def parameter_types(text: str, entry: str) -> list[str]:
    """As in `u64`, `f32` or, for a structure, `b8[16]`."""
    function = definition(text, entry)
    header = without_comments(text)[function.start : function.body]
    found = re.findall(r"\.param\b[^,)]*?\.([busf]\d+)\b[^,)\[]*(\[\d+\])?", header)
    return [kind + size for kind, size in found]


def has_dynamic_shared(text: str) -> bool:
    return bool(re.search(r"\.extern\s+\.shared\b", without_comments(text)))
