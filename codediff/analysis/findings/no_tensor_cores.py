"""A Triton `dot` that is computed on the ordinary arithmetic units."""

import re
from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import MOST_OF_A_KIND, Finding
from codediff.toolchain.device import capability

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
        message = f"This tl.dot uses no tensor cores, which are several times faster. {_reason(execution, dots[source])}"
        yield Finding("no_tensor_cores", message, source, weight=0.8)


def _reason(execution: Execution, dot: re.Match[str]) -> str:
    arch, (shape, element) = execution.evidence.origin.arch or "", dot.groups()
    if arch.startswith("sm_") and capability(arch) < (8, 0):
        return f"Triton uses them from sm_80 on, and this is {arch}."
    if element == "f32" and "tf32" not in dot[0]:
        return 'Its float32 inputs are kept exact: give input_precision="tf32" or "tf32x3", or use float16 or bfloat16.'
    return (
        f"{arch} has none for a {shape.replace('x', '×')} tile of {element}. Use float16 or bfloat16, and tiles "
        "of at least 16 along each axis."
    )
