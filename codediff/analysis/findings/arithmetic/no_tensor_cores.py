"""A Triton `dot` that is computed on the ordinary arithmetic units."""

import re
from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import MOST_OF_A_KIND, Finding
from codediff.analysis.prediction.what_if import WhatIf
from codediff.toolchain.device import capability

_KEPT = 0.15  # of a dot's instructions and shared-memory traffic, on tensor cores
_DOT = re.compile(r"= tt\.dot .*?: tensor<([\dx]+)x(\w+)>")


def find(execution: Execution) -> Iterator[Finding]:
    ttir = execution.evidence.ttir
    dots = {line.source: match for line in (ttir.lines if ttir else ()) if (match := _DOT.search(line.text))}
    if not dots:
        return
    on_cores = execution.executed(lambda instruction: instruction.kind == "tensor")
    plain = execution.executed(lambda instruction: instruction.kind in ("fp16", "fp32", "fp64", "integer"))
    without = [
        source for source in dots if plain and (not on_cores or (source not in on_cores and plain[source]))
    ]
    for source in without[:MOST_OF_A_KIND]:
        reason, by_hand = _reason(execution, dots[source])
        message = f"This tl.dot uses no tensor cores, which are several times faster. {reason} {by_hand}"
        on_tensor_cores = WhatIf.of(execution).code(lambda _, line, dot=source: _KEPT if line == dot else 1)  # type: ignore[misc]
        gain = on_tensor_cores.memory(lambda memory: memory._replace(shared=_KEPT * memory.shared)).gain
        yield Finding("no_tensor_cores", message, source, weight=0.8, by_hand=by_hand, gain=gain)


def _reason(execution: Execution, dot: re.Match[str]) -> tuple[str, str]:
    arch, (shape, element) = execution.evidence.origin.arch or "", dot.groups()
    if arch.startswith("sm_") and capability(arch) < (8, 0):
        return f"Triton uses them from sm_80 on, and this is {arch}.", "Build it for sm_80 or later."
    if element == "f32" and "tf32" not in dot[0]:
        remedy = 'Give `tl.dot` the argument `input_precision="tf32"` or `"tf32x3"`, which round more, or use float16.'
        return "Its float32 inputs are kept exact.", remedy
    remedy = "Convert its inputs with `.to(tl.float16)`, and use tiles of at least 16 along each axis."
    return f"{arch} has none for a {shape.replace('x', '×')} tile of {element}.", remedy
