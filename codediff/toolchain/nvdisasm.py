"""Disassembles cubins."""

import re

from codediff.model.errors import Error
from codediff.support import cache, process
from codediff.toolchain import tools

_LIVE = re.compile(
    r"^\s*\.section\s+\.text\.([^,]+),|^\s*/\*([0-9a-f]{4,})\*/[^\n]*?// \|\s*(\d*)", re.MULTILINE
)


def disassemble(cubin: bytes, annotated: bool = False) -> str:
    """The code sections, with encodings and with whatever line information the cubin has.

    nvdisasm's annotations take a quarter of its time. Clean-up keeps only the targets of indirect branches.
    """
    flags = ("-c", "-gi", "-hex")
    plain = None if annotated else _run(cubin, (*flags, "--no-dataflow"))
    return _run(cubin, flags) if plain is None or " BRX" in plain or " JMX" in plain else plain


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
    tool = max(tools.installed("nvdisasm") or [tools.find("nvdisasm")], key=lambda tool: tool.version)

    def make() -> bytes:
        with process.scratch({"kernel.cubin": cubin}) as folder:
            done = process.run([tool.path, *flags, "kernel.cubin"], folder=folder)
        if done.returncode:
            raise Error(
                f"{tool} failed:\n{process.excerpt(done.stderr)}",
                "If the cubin is whole, it may be newer than this tool: pip install -U nvidia-cuda-nvdisasm",
            )
        return done.stdout.encode()

    return cache.cached((tool, flags, cubin), make).decode()
