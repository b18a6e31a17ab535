"""The `__device__` and `__constant__` variables that a kernel reaches."""

import io
import re
from collections.abc import Iterator

from elftools.elf.elffile import ELFFile

from codediff.ir.ptx.state import module_state
from codediff.model.binary import PtxModule
from codediff.model.launch import ModuleVariable

# Strings, tables and vtables of the compilers' own; Numba's environments, constants, exceptions and counters.
_COMPILERS_OWN = re.compile(
    r"\$|__(cudart_|nv_|unnamed_|conststring_|const_|T\d|CNPRT|cuda|PRETTY_)|_\$_|_ZT[VIST]|_ZN\d+NumbaEnv|_cudapy_cmem"
    r"|TheMSys$|___NV_TILE_|assert(Message|File|Func)_|printf(Format|Prefix)_|.*__(errcode|tid[xyz]|ctaid[xyz])__$"
)


def variables_of(module: PtxModule, cubin: bytes | None) -> list[ModuleVariable]:
    """`cubin` is a build of the module. Of code that cannot be read here, all is taken as reached and written."""
    state = module_state(module.text, module.entry)
    links = [content for _, content in module.links if b"cuda_device_runtime" not in content]
    uses_links = links and (state.externals or any(v.linkage == "extern" for v in state.variables))
    if cubin and (state.unknown or uses_links):
        found = [
            ModuleVariable(*symbol, holds_addresses=state.calls_indirectly) for symbol in _in_binary(cubin)
        ]
    else:
        found = [
            ModuleVariable(
                v.name,
                v.size or 0,
                v.name in state.written,
                v.name in state.addresses or state.calls_indirectly,
            )
            for v in state.variables
        ]
    found += (
        ModuleVariable(name, 0, written=True) for name in state.references
    )  # a bound texture cannot be copied
    return [variable for variable in found if not _COMPILERS_OWN.match(variable.name)]


def _in_binary(cubin: bytes) -> Iterator[tuple[str, int, bool]]:
    elf = ELFFile(io.BytesIO(cubin))
    for symbol in elf.get_section_by_name(".symtab").iter_symbols():
        if symbol["st_info"]["type"] == "STT_OBJECT" and isinstance(symbol["st_shndx"], int):
            section = elf.get_section(symbol["st_shndx"]).name
            if section.startswith((".nv.global", ".nv.constant3")):
                yield symbol.name, symbol["st_size"], section.startswith(".nv.global")
