"""The controls that live in the PTX: directives, constants, and hints on loads."""

import functools
import re
from collections import defaultdict

from codediff.ir import ptx
from codediff.model.job import VECTOR_BYTES, Controls
from codediff.toolchain import ptx_signs

_REGISTER = re.compile(r"%[\w$]+")
_STATEMENT = re.compile(r"(?<![\w.%$])([a-z]\w*)((?:\.[\w:]+)+)\s+([^;]*);")
_PLAIN_LOAD = re.compile(r"\bld\.global(\.nc)?((?:\.v\d)?\.[busf]\d+\s[^;\[]*\[(%[\w$]+))")
_ONLY_COMPUTES = frozenset(
    {"add", "sub", "mad", "mov", "cvta", "selp", "and", "or", "cvt", "setp", "shl", "shr"}
)


def with_controls(text: str, entry: str, controls: Controls) -> str:
    needed = (8, 7) if controls.shared_spills else (7, 4) if controls.prefetch else ()
    if tuple(map(int, (ptx.version(text) or "0").split("."))) < needed:
        text = ptx.with_version(text, ".".join(map(str, needed)))
    function = ptx.definition(text, entry)
    assert function.body is not None
    header, body = text[function.start : function.body], text[function.body + 1 : function.end]
    directives = {
        "maxnreg": controls.max_registers,
        "maxntid": controls.max_threads,
        "reqntid": controls.block and ", ".join(map(str, controls.block)),
        "minnctapersm": controls.min_blocks,
    }
    for name, value in directives.items():
        if value is not None:
            header = f"{_without_directive(header, name)}.{name} {value}\n"
    if controls.prefetch or controls.apart:
        body = _hint_loads(body, text, entry, controls)
    if controls.constants:
        names = _parameter_names(text, entry)
        body = _fold(body, {names[index]: value for index, value in controls.constants})
    if controls.aligned:
        names = _parameter_names(text, entry)
        body = _align(body, {names[index] for index in controls.aligned})
    for axis, size in zip("xyz", controls.block or (), strict=False):
        body = re.sub(rf"(mov\.[bu]32\s+%\w+,\s*)%ntid\.{axis};", rf"\g<1>{size};", body)
    if controls.known_signs:
        body = ptx_signs.without_sign_tests(body)
    pragma = '\n\t.pragma "enable_smem_spilling";' if controls.shared_spills else ""
    return f"{text[: function.start]}{header}{{{pragma}{body}{text[function.end :]}"


def has_needless_sign_tests(text: str, entry: str) -> bool:
    return with_controls(text, entry, Controls(known_signs=True)) != text


def without_bounds(text: str, entry: str) -> str:
    """The module with nothing in the kernel's header that caps its registers."""
    function = ptx.definition(text, entry)
    header = _without_directive(
        text[function.start : function.body], "(?:maxnreg|maxntid|reqntid|minnctapersm)"
    )
    return text[: function.start] + header + text[function.body :]


@functools.lru_cache(maxsize=4)
def pointer_use(text: str, entry: str, pointers: frozenset[int]) -> tuple[dict[str, set[int]], set[int]]:
    """Which pointer parameters each register may derive from, and which of them the kernel may write through.

    Any use that is not plain arithmetic or a plain load counts as a write, and a store to an address of
    unknown origin counts as a write to all.
    """
    function = ptx.definition(text, entry)
    names = {name: index for index, name in enumerate(_parameter_names(text, entry)) if index in pointers}
    statements = _STATEMENT.findall(ptx.without_comments(text)[function.body : function.end])
    origins: dict[str, set[int]] = defaultdict(set)
    feeds: dict[str, set[str]] = defaultdict(set)
    for opcode, _, operands in statements:
        result, *sources = _REGISTER.findall(operands) or [""]
        if opcode == "ld" and (name := operands.rpartition("[")[2].rstrip("] ")) in names:
            origins[result].add(names[name])
        for source in sources if opcode in _ONLY_COMPUTES and opcode != "setp" else ():
            feeds[source].add(result)
    pending = list(origins)
    while pending:
        source = pending.pop()
        for result in feeds[source]:
            if not origins[source] <= origins[result]:
                origins[result] |= origins[source]
                pending.append(result)
    written: set[int] = set()
    for opcode, modifiers, operands in statements:
        used = set[int]().union(*(origins[register] for register in _REGISTER.findall(operands)))
        computes = opcode in _ONLY_COMPUTES and "{" not in operands
        if not computes and not (opcode == "ld" and not re.search("volatile|relaxed|acquire", modifiers)):
            is_blind = opcode in ("st", "atom", "red", "cp") and not re.search(
                "shared|local|param", modifiers
            )
            written |= pointers if is_blind and not used else used
    return origins, written


def _hint_loads(body: str, text: str, entry: str, controls: Controls) -> str:
    read_only = {pair[0] for pair in controls.apart}
    origins = (
        pointer_use(text, entry, frozenset(n for pair in controls.apart for n in pair))[0]
        if read_only
        else {}
    )

    def hinted(load: re.Match[str]) -> str:
        is_constant = load[1] or (origins.get(load[3]) and origins[load[3]] <= read_only)
        return f"ld.global{'.nc' * bool(is_constant)}{f'.L2::{controls.prefetch}B' * bool(controls.prefetch)}{load[2]}"

    return _PLAIN_LOAD.sub(hinted, body)


def _parameter_names(text: str, entry: str) -> list[str]:
    function = ptx.definition(text, entry)
    header = ptx.without_comments(text)[function.start : function.body]
    return re.findall(rf"({ptx.NAME})\s*(?:\[\d*\]\s*)?[,)]", header[: header.find(")") + 1])


def _without_directive(header: str, name: str) -> str:
    return re.sub(rf"\.{name}\s+\d+(?:\s*,\s*\d+)*\n?", "", header)


def _align(body: str, names: set[str]) -> str:
    """Clearing bits that are zero already tells ptxas so, and it joins neighbouring loads into vectors."""
    return re.sub(
        rf"(?<=[;{{\n])\s*ld\.param(?:::entry)?\.[ub]64\s+(%\w+),\s*\[({ptx.NAME})\];",
        lambda load: load[0] + f"\n\tand.b64 \t{load[1]}, {load[1]}, -{VECTOR_BYTES};" * (load[2] in names),
        body,
    )


def _fold(body: str, values: dict[str, int]) -> str:
    """Turn each whole read of these integer parameters into a constant."""

    def constant(load: re.Match[str]) -> str:
        bits, register, name = load.groups()
        # A load may widen into a larger register, which `mov` cannot, so only Numba's exact forms fold.
        exact = re.fullmatch(r"%rd\d+" if bits == "64" else r"%r\d+", register)
        if name not in values or not exact:
            return load[0]
        return f"mov.b{bits} \t{register}, {values[name] % 2 ** int(bits):#x};"

    return re.sub(rf"ld\.param(?:::entry)?\.[usb](32|64)\s+(%\w+),\s*\[({ptx.NAME})\];", constant, body)
