"""Short questions about a PTX module's text: its header, its functions and who calls whom."""

import functools
import re

from codediff.ir.ptx.module import Function, parse, without_comments
from codediff.ir.ptx.operands import NAME

__all__ = ["NAME", "Function", "without_comments"]

# The driver supplies these when it loads a module, so they need no linking.
SYSTEM_CALLS = frozenset({"vprintf", "malloc", "free", "__assertfail"})
# The header is read without the parser, so that it is known for a file that is cut short too.
_VERSION = re.compile(r"^([ \t]*\.version\s+)(\d+\.\d+)", re.MULTILINE)
_TARGET = re.compile(r"^([ \t]*\.target\s+)(sm_\d+[af]?)", re.MULTILINE)


def functions(text: str) -> tuple[Function, ...]:
    return tuple(parse(text).functions)


def entries(text: str) -> list[str]:
    """The module's kernels or, if it has none, its device functions."""
    defined = parse(text).definitions
    return [name for name, function in defined.items() if function.is_kernel] or list(defined)


def definition(text: str, name: str) -> Function:
    return parse(text).function(name)


@functools.lru_cache(maxsize=8)
def reachable(text: str, entry: str) -> frozenset[str]:
    """`entry` and every function that it may call, directly or not."""
    module = parse(text)
    for function in module.reached_functions(entry):
        body = module.code[function.body : function.end]
        if ".callprototype" in body or ".calltargets" in body:  # an indirect call may reach any of them
            return frozenset({entry, *(f.name for f in module.functions if not f.is_kernel)})
    return frozenset(name for name in module.reached(entry) if name not in module.variables)


def externals(text: str) -> list[str]:
    """The functions that the module calls and does not define."""
    module = parse(text)
    aliases = {name for item in module.items if item.kind == "alias" for name in item.names}
    missing = {f.name for f in module.functions} - module.definitions.keys() - aliases - SYSTEM_CALLS
    if not missing:
        return []
    bodies = (module.code[function.body : function.end] for function in module.definitions.values())
    return sorted(missing.intersection(name for body in bodies for name in re.findall(NAME, body)))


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
    return definition(text, entry).directive(name)


def parameter_types(text: str, entry: str) -> list[str]:
    """The types of a kernel's parameters, as in `u64`, `f32` or, for a structure, `b8[16]`."""
    parameters = definition(text, entry).parameters
    return [p.type + "".join(f"[{size}]" for size in p.dimensions if size) for p in parameters]


def has_dynamic_shared(text: str) -> bool:
    return bool(re.search(r"\.extern\s+\.shared\b", without_comments(text)))
