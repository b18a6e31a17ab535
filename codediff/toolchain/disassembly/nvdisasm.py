"""Disassembles cubins."""

import functools
import re

from codediff.model.errors import Error
from codediff.support import cache, process
from codediff.toolchain import tools
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.disassembly import line_table

_FROM_CONDA = ", or run: conda install -c conda-forge cuda-nvdisasm=12.9"
_INDIRECT_JUMP = re.compile(r" (?:BRX|JMX|SYNC |BRK |CONT )")
_SECTION_OR_ADDRESS = re.compile(r"\s*(?:\.section\s+([^,\s]+)|/\*([0-9a-f]{4,})\*/)")
_LIVE = re.compile(
    r"^\s*\.section\s+\.text\.([^,]+),|^\s*/\*([0-9a-f]{4,})\*/[^\n]*?// \|\s*(\d*)", re.MULTILINE
)


class DroppedTarget(Error):
    """The cubin is for an architecture that every installed nvdisasm has dropped."""


def disassemble(cubin: bytes, annotated: bool = False) -> str:
    """The code sections, with encodings and with whatever line information the cubin has.

    nvdisasm's annotations take a quarter of its time. Clean-up keeps only the targets of indirect branches.
    """
    flags = ("-c", "-gi", "-hex")
    plain = None if annotated else _run(cubin, (*flags, "--no-dataflow"))
    text = _run(cubin, flags) if plain is None or _INDIRECT_JUMP.search(plain) else plain
    return _with_every_call_site(text, cubin) if " inlined at " in text else text


def _with_every_call_site(text: str, cubin: bytes) -> str:
    """The disassembly with each inlined call marked.

    nvdisasm prints a place only where its innermost line changes, so it misses the second of two calls in a row.
    """
    try:
        table = line_table.frames_by_address(Cubin(cubin).image)
    except line_table.DAMAGE:  # nvdisasm's own places are still of use
        return text
    rows: list[str] = []
    section, last, has_place = "", line_table.Frames(), False
    for row in text.split("\n"):
        has_place = has_place or "//## File" in row
        if match := _SECTION_OR_ADDRESS.match(row):
            section = match[1] or section
            frames = table.get((section, int(match[2], 16)), last) if match[2] else ()
            if frames != last and frames[:1] == last[:1] and not has_place:
                rows.append(
                    "\t//## File " + " inlined at ".join(f'"{file}", line {line}' for file, line in frames)
                )
            last, has_place = frames, False
        rows.append(row)
    return "\n".join(rows)


def live_registers(cubin: bytes, entry: str) -> dict[int, int]:
    """How many general registers are live at each address of a kernel.

    It is a run of its own, because nvdisasm drops line information when asked for this.
    """
    live, section = {}, None
    for name, address, count in _LIVE.findall(_run(cubin, ("-c", "-plr", "-lrm", "count"))):
        if name:
            section = name
        elif section == entry and count:
            live[int(address, 16)] = int(count)
    return live


def _run(cubin: bytes, flags: tuple[str, ...]) -> str:
    """The output of the newest nvdisasm that still knows the cubin's architecture."""
    arch = f"sm_{Cubin(cubin).sm}"
    release = tools.last_release_for(arch)
    candidates = tools.installed("nvdisasm")
    if release:
        candidates = [tool for tool in candidates if tool.version[0] <= int(release.partition(".")[0])]
        if not candidates:
            raise DroppedTarget(
                f"No installed nvdisasm reads code for {arch}: CUDA {release} is the last that does.",
                f"Put that toolkit's bin folder on PATH{_FROM_CONDA if release == '12.9' else '.'}",
            )
    tool = max(candidates or [tools.find("nvdisasm")], key=lambda tool: tool.version)
    return _output(tool, flags, cubin, bool(release))


@functools.lru_cache(maxsize=4)  # each of a cubin's kernels asks for all of it
def _output(tool: tools.Tool, flags: tuple[str, ...], cubin: bytes, is_old: bool) -> str:
    def make() -> bytes:
        with process.scratch({"kernel.cubin": cubin}) as folder:
            done = process.run([tool.path, *flags, "kernel.cubin"], folder=folder)
        if done.returncode:
            upgrade = " If it is, it may be newer than this tool: pip install -U nvidia-cuda-nvdisasm"
            raise Error(
                f"{tool} failed:\n{process.excerpt(done.stderr)}",
                f"Check that the cubin is whole.{'' if is_old else upgrade}",
            )
        return done.stdout.encode()

    return cache.cached((tool, flags, cubin), make).decode()
