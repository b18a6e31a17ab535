"""What one run of each SASS instruction costs: the cycles of a multiprocessor's pipes, and of the warp itself."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from codediff.analysis.gpus import Pipes
from codediff.analysis.occupancy import WARP
from codediff.analysis.schedule import schedule_of
from codediff.dialects.sass.operands import access_bytes
from codediff.model.code import Instruction, Line

_SCHEDULERS = 4  # each issues one instruction a cycle
_INTEGER_LANES, _SPECIAL_LANES = 64, 16
_ON_THE_ALU = frozenset({"FSETP", "FSEL", "FMNMX", "SEL", "PRMT", "MOV", "PLOP3", "I2FP", "F2FP"})
_MATRIX = re.compile(r"(\d+)x(\d+)x(\d+)|(16|8)(8)(\d+)")
_TENSOR_SPEEDS = {"TF32": 0.5, "IMMA": 2, "IGMMA": 2, "QMMA": 2, "QGMMA": 2, "DMMA": 1 / 16}  # over float16's
_FROM_MEMORY = ("global", "generic", "local", "texture")
# Cycles until a result that a scoreboard tracks arrives. A load is taken to hit L1.
_LATENCIES = {"shared": 28, "constant": 30, "warp": 25, "special": 20, "convert": 20, "fp64": 40}
_L1_LATENCY, _OTHER_LATENCY, _BARRIER_LATENCY = 35, 20, 30
_USUAL_STALL = 4  # where the listing has no encodings


class Costs(NamedTuple):
    """What instructions cost. All but the last three fields are cycles of one multiprocessor."""

    issue: float = 0
    integer: float = 0
    fp32: float = 0  # that pipe also multiplies integers
    special: float = 0
    tensor: float = 0
    fp64: float = 0
    local: float = 0  # passes through L1
    shuffles: float = 0  # passes through shared memory's crossbar
    serial: float = 0  # cycles of the warp, if it ran alone and always hit L1
    waits: float = 0  # for a batch of loads from global memory
    fences: float = 0


def is_fp64(instruction: Instruction) -> bool:
    return instruction.kind == "fp64" or "F64" in instruction.modifiers


def costs_of(lines: Sequence[Line], weights: Sequence[float], pipes: Pipes) -> Any:
    """A row of `Costs` for each line. The waits are those of a warp that passes all lines that ever run."""
    rows = np.zeros((len(lines), len(Costs._fields)))
    clock, last_wait = 0, -1
    pending: dict[int, tuple[int, int, bool]] = {}  # by scoreboard: its start, its end, and whether it loads
    for index, line in enumerate(lines):
        if not (weights[index] and (instruction := line.instruction)):
            continue
        start, waits, schedule = clock, 0, schedule_of(instruction)
        awaited = [pending.pop(board) for board in (schedule.waits if schedule else ()) if board in pending]
        clock = max([clock, *(end for _, end, _ in awaited)])
        if any(is_load and issued > last_wait for issued, _, is_load in awaited):
            waits, last_wait = 1, start - 1
        if schedule and schedule.writes is not None:
            is_load = instruction.kind in _FROM_MEMORY or instruction.opcode in ("ATOM", "ATOMG")
            latency = _L1_LATENCY if is_load else _LATENCIES.get(instruction.kind, _OTHER_LATENCY)
            pending[schedule.writes] = clock, clock + latency, is_load
        clock += max(1, schedule.stall) if schedule else _USUAL_STALL
        clock += _BARRIER_LATENCY * (instruction.kind == "barrier")
        fences = instruction.opcode == "MEMBAR" and "CTA" not in instruction.modifiers
        own = _pipe_cycles(instruction, pipes)
        rows[index] = Costs(1 / _SCHEDULERS, **own, serial=clock - start, waits=waits, fences=fences)
    return rows


def _pipe_cycles(instruction: Instruction, pipes: Pipes) -> dict[str, float]:
    opcode, kind = instruction.opcode, instruction.kind
    if kind == "tensor":
        return {"tensor": _multiply_adds(instruction) / pipes.tensor}
    if is_fp64(instruction) and kind != "atomic":
        return {"fp64": WARP / (pipes.fp64 if kind == "fp64" else min(pipes.fp64, _SPECIAL_LANES))}
    if opcode == "IMAD":
        return {"fp32": WARP / _INTEGER_LANES * (2 if {"WIDE", "HI"} & {*instruction.modifiers} else 1)}
    if kind == "integer" or opcode in _ON_THE_ALU:
        return {"integer": WARP / _INTEGER_LANES}
    if kind in ("fp32", "fp16"):
        return {"fp32": WARP / pipes.fp32}
    if kind in ("special", "convert"):
        return {"special": WARP / _SPECIAL_LANES}
    if kind == "barrier":
        return {"special": 2}
    if kind == "local":
        return {"local": max(1, access_bytes(instruction) / 4)}
    return {"shuffles": 1} if opcode == "SHFL" else {}


def _multiply_adds(instruction: Instruction) -> float:
    """A warp's share, in those of float16."""
    shape = next(filter(None, map(_MATRIX.fullmatch, instruction.modifiers)), None)
    count = math.prod(int(size) for size in shape.groups() if size) if shape else 0
    words = (instruction.opcode, *instruction.modifiers)
    speed = next((_TENSOR_SPEEDS[word] for word in words if word in _TENSOR_SPEEDS), 1)
    return count / speed / (4 if "GMMA" in instruction.opcode else 1)
