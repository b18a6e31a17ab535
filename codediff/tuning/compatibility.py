"""Whether a saved result still belongs to a kernel."""

import functools
import os

from codediff.edits.base import Subject
from codediff.ir import ptx
from codediff.ir.ptx import digest as ptx_digest
from codediff.model.binary import PtxModule
from codediff.model.errors import Error
from codediff.model.recipe import Recipe
from codediff.pipeline.compilation import Compilation
from codediff.support.arrays import launch_facts
from codediff.support.cache import digest
from codediff.toolchain import tools
from codediff.tuning.state import State


@functools.lru_cache(maxsize=16)
def code_digest(module: PtxModule) -> str:
    """Equal for two compiles of one kernel, whose symbols and line numbers may differ."""
    code = ptx_digest.code_digest(module.text, module.entry)
    return digest(code, *module.flags, *(_linked(name, content) for name, content in module.links))


def _linked(name: str, content: bytes) -> bytes | str:
    if not name.endswith(".ptx"):
        return content
    text = content.decode()
    return digest(*(ptx_digest.code_digest(text, entry) for entry in ptx.entries(text)))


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


def check_same_kernel(tuned: Compilation, other: Compilation) -> None:
    """Refuse a call of `check=` that the winner would never serve."""
    first, second = (each.varied(recipe=Recipe()) for each in (tuned, other))
    ours, theirs = (", ".join(each.frontend.interface().signature) for each in (first, second))
    if ours != theirs or code_digest(first.module) != code_digest(second.module):
        raise Error(
            f"check= has a call of {second.frontend.name} with ({theirs}), which runs other code than "
            f"{first.frontend.name} with ({ours}).",
            "Give calls of the tuned kernel, with arguments of the same types.",
        )


def check_same_call(saved: State, compilation: Compilation, path: str | os.PathLike[str]) -> None:
    """Refuse to go on with a search whose winner might not serve this call."""
    subject = Subject(compilation.frontend)
    if saved.baseline.launch not in (None, subject.launch):
        reason = "another grid or block"
    elif subject.call and any(
        saved.artifact(record).objection(launch_facts(subject.call))
        for record in saved.records
        if record.build
    ):
        reason = "other arguments"
    else:
        return
    raise Error(
        f"{path} holds a search for {reason}, so its trials do not apply.",
        "Resume it with the call that it was made for, or name another checkpoint.",
    )
