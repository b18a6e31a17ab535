"""What the edits to PTX share."""

import re
from collections.abc import Callable
from dataclasses import replace

from codediff.ir import ptx
from codediff.model.binary import PtxModule


def with_body(module: PtxModule, change: Callable[[str], str]) -> PtxModule:
    text, function = module.text, ptx.definition(module.text, module.entry)
    assert function.body is not None
    body = change(text[function.body + 1 : function.end])
    return replace(module, text=text[: function.body + 1] + body + text[function.end :])


def with_directive(module: PtxModule, name: str, value: object) -> PtxModule:
    """None takes it away."""
    text, function = module.text, ptx.definition(module.text, module.entry)
    header = re.sub(rf"\.{name}\s+\d+(?:\s*,\s*\d+)*\n?", "", text[function.start : function.body])
    header += "" if value is None else f".{name} {value}\n"
    return replace(module, text=text[: function.start] + header + text[function.body :])


def at_least_version(module: PtxModule, needed: tuple[int, int]) -> PtxModule:
    if tuple(map(int, (ptx.version(module.text) or "0").split("."))) >= needed:
        return module
    return replace(module, text=ptx.with_version(module.text, "{}.{}".format(*needed)))


def without_register_flag(module: PtxModule) -> PtxModule:
    """With both a directive and the flag, which one wins depends on the ptxas release."""
    return replace(module, flags=tuple(flag for flag in module.flags if "maxrregcount" not in flag))


def uncapped(module: PtxModule) -> PtxModule:
    """The module without the user's register cap and launch bounds."""
    for name in ("maxnreg", "maxntid", "reqntid", "minnctapersm"):
        module = with_directive(module, name, None)
    return without_register_flag(module)


def parameter_names(module: PtxModule) -> list[str]:
    function = ptx.definition(module.text, module.entry)
    header = ptx.without_comments(module.text)[function.start : function.body]
    return re.findall(rf"({ptx.NAME})\s*(?:\[\d*\]\s*)?[,)]", header[: header.find(")") + 1])
