"""The coarsenings worth trying for a launch, the likeliest first."""

import itertools
import math

from codediff.edits.base import Subject
from codediff.edits.ptx_rewriting import entry_of
from codediff.ir.llvm.analyses import memory, synchronisation
from codediff.ir.llvm.analyses.uniformity import Uniformity
from codediff.ir.llvm.core.graph import Function, Node
from codediff.ir.llvm.transforms.coarsening.plan import BLOCKS, NEIGHBOURS, STRIDED, Axis, Plan
from codediff.ir.llvm.transforms.launch_registers import AXES
from codediff.ir.ptx.launch_shape import scattering
from codediff.model.geometry import Dim3

Setting = tuple[Dim3, tuple[str, ...]]  # a factor and a layout for each axis
_FACTORS = (1, 2, 4, 8)
_FEW_COPIES, _MOST_COPIES, _MOST_OFFERS = 4, 16, 5
_FEWEST_THREADS = 2**14  # that are left; with fewer, most of a GPU is idle
_ENOUGH_THREADS = 2**17
_MOST_INSTRUCTIONS = 8000  # more take too long to compile for a search
_TRIPS = 16  # a guess at how often a loop runs
_COSTS = {"load": 8, "store": 8, "atomic": 16, "call": 16, "fdiv": 8, "phi": 0}  # 1 for any other instruction
_COST_OF_A_COPY = 0.02  # in registers
_ROW_OVERLAP = 0.25  # the part of their loads that neighbouring rows are guessed to share


def plan_for(function: Function, block: Dim3, setting: Setting) -> Plan:
    axes = itertools.starmap(Axis, zip(AXES, *setting, block, strict=True))
    return Plan(function, [axis for axis in axes if axis.factor > 1], block)


def likely_coarsenings(function: Function, subject: Subject, block: Dim3) -> list[Setting]:
    assert subject.launch
    extents, uniformity = subject.launch.extents, Uniformity(function)
    used = {node.name[-1] for node in function.nodes() if node.name.startswith(("tid.", "ctaid."))}
    choices = (
        [n for n in _FACTORS if n == 1 or (axis in used and n <= most)]
        for axis, most in zip(AXES, extents, strict=True)
    )
    candidates = [
        (x, y, z)
        for x, y, z in itertools.product(*choices)
        if 1 < x * y * z <= min(_MOST_COPIES, math.prod(extents) / _FEWEST_THREADS)
    ]
    rows = _row_axes(subject) if candidates else set()

    def guess(factors: Dim3) -> float:
        threads, copies = math.prod(extents) / math.prod(factors), math.prod(factors)
        idle = max(0, math.log2(_ENOUGH_THREADS / threads)) / 8
        work = sum(_work(node, factors, rows, uniformity) for node in function.nodes())
        return work / copies * (1 + _COST_OF_A_COPY * copies + idle)

    # The guess is rough, so the best along one axis and the best small one come early whatever it says.
    ranked, found = sorted(candidates, key=guess), []
    along_one = [factors for factors in ranked if max(factors) == math.prod(factors)]
    small = [factors for factors in ranked if math.prod(factors) <= _FEW_COPIES]
    for factors in list(dict.fromkeys((*ranked[:1], *along_one[:1], *small[:1], *ranked)))[
        : 2 * _MOST_OFFERS
    ]:
        setting = factors, natural_layouts(function, subject, block, factors)
        plan = plan_for(function, block, setting)
        if plan.size <= _MOST_INSTRUCTIONS and not plan.objection():
            found.append(setting)
        if len(found) == _MOST_OFFERS:
            break
    return found


def natural_layouts(function: Function, subject: Subject, block: Dim3, factors: Dim3) -> tuple[str, ...]:
    """Merged blocks keep warps, and so coalescing, as they are. Neighbouring rows often read the same items."""
    if synchronisation.shared_arrays(function) or any(map(memory.is_barrier, function.nodes())):
        is_refused = plan_for(function, block, (factors, (BLOCKS,) * 3)).objection()
        can_divide = not is_refused or not plan_for(function, block, (factors, (STRIDED,) * 3)).objection()
        return (STRIDED if is_refused and can_divide else BLOCKS,) * 3
    rows = set() if synchronisation.warp_operation(function) else _row_axes(subject)
    return tuple(
        NEIGHBOURS if axis in rows and factor > 1 and size % factor == 0 else BLOCKS
        for axis, size, factor in zip(AXES, block, factors, strict=True)
    )


def _row_axes(subject: Subject) -> set[str]:
    """Every axis but the one along which threads step through memory."""
    scattered = scattering(entry_of(subject.module), subject.frontend.parameter_values())
    along_memory = min(scattered, key=lambda axis: (scattered[axis], -axis), default=0)
    return set(AXES) - {AXES[along_memory]}


def _work(node: Node, factors: Dim3, rows: set[str], uniformity: Uniformity) -> float:
    """A guess at what an instruction costs a coarsened thread."""
    loop, axes = (
        uniformity.flow.loop_of.get(uniformity.flow.block_of[node]),
        {n[-1] for n in uniformity.varies(node)},
    )
    cost: float = _COSTS.get(node.op, 1) * _TRIPS ** (loop.depth if loop else 0)
    for axis, factor in zip(AXES, factors, strict=True):
        overlap = _ROW_OVERLAP * (factor - 1) if node.op == "load" and axis in rows else 0
        cost *= factor - overlap if axis in axes else 1
    return cost
