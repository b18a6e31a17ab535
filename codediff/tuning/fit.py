"""Whether a saved result still belongs to a kernel."""

import functools
import re

from codediff.dialects import registry
from codediff.model.binary import PtxModule
from codediff.model.code import Code
from codediff.model.errors import Error
from codediff.pipeline.compilation import Compilation
from codediff.support.cache import digest
from codediff.toolchain import tools
from codediff.toolchain.symbols import short_name
from codediff.tuning.state import State


@functools.lru_cache(maxsize=16)
def code_digest(module: PtxModule) -> str:
    """Equal for two compiles of one kernel, whose symbols and line numbers may differ."""
    lines = registry.read(Code(module.text, "ptx", entry=module.entry)).lines
    text = "\n".join(line.text for line in lines if not line.text.startswith((".target", ".version")))
    return digest(
        re.sub(rf"(?<=\.entry ){re.escape(short_name(module.entry))}", "", text),
        *module.flags,
        *(content for _, content in module.links),
    )


def check_fits(saved: State, compilation: Compilation) -> None:
    """Refuse a saved result that is not this kernel's."""
    module, signature = compilation.module, compilation.frontend.interface().signature
    chosen = compilation.job.ptxas
    if module.arch != saved.module.arch:
        reason = f"it is for {saved.module.arch}, and the kernel is compiled for {module.arch}"
    elif signature != saved.interface.signature:
        reason = f"its argument types are ({', '.join(saved.interface.signature)}), and the call's ({', '.join(signature)})"
    elif code_digest(module) != code_digest(saved.module):
        reason = "the kernel's code, its options, a linked file or its compiler have changed since"
    elif saved.ptxas not in map(str, [tools.find("ptxas", chosen)] if chosen else tools.installed("ptxas")):
        reason = f"it was made with {saved.ptxas}, and here there is {tools.find('ptxas', chosen)}"
    else:
        return
    raise Error(
        f"The saved result for {saved.name} no longer fits: {reason}.",
        "Tune the kernel again, into another file.",
    )
