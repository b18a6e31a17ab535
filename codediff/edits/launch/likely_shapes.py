"""The blocks worth trying for a launch, the likeliest first."""

import math
from collections.abc import Mapping

from codediff.analysis.occupancy import WARP
from codediff.ir.ptx.launch_shape import scattering
from codediff.ir.ptx.module import Function
from codediff.model.geometry import Dim3, Launch, Reshape

FULL_GPU = 2**16  # threads; with fewer, large blocks leave multiprocessors idle
_MOST_SHAPES = 12
_BUSY_WARPS = (1024, 512, 2048)  # about two, one and four for each scheduler of a large GPU
# By the number of axes that the kernel uses. The first size is along the axis that steps through memory.
_USUAL = {
    1: ((128,), (512,), (64,), (256,), (1024,), (32,)),
    2: ((32, 8), (64, 4), (32, 4), (16, 16), (128, 2), (32, 16), (8, 32), (256, 1), (32, 32)),
    3: ((32, 4, 2), (64, 4, 1), (32, 4, 1), (32, 4, 4), (128, 2, 1), (16, 4, 4), (32, 8, 1), (8, 8, 8)),
}
_SMALL = {1: ((64,), (32,)), 2: ((32, 2), (8, 8), (32, 1)), 3: ((32, 2, 1), (8, 4, 2))}
# These leave the axes as they are, and yet put most of a warp along y. They run the blocks in another order.
_TALL = ((2, 64), (4, 32), (8, 32))
# Where each axis scatters some access, this block's warps of 4 × 8 touch the fewest rows.
_NEARLY_SQUARE_WARPS = (4, 64)


def likely_shapes(kernel: Function, launch: Launch, arguments: Mapping[int, int]) -> list[Reshape]:
    scattered = {axis: n for axis, n in scattering(kernel, arguments).items() if launch.extents[axis] > 1}
    if not scattered:
        return []
    # Where the code does not tell, the last index is the likeliest to step through memory.
    best_first = sorted(scattered, key=lambda axis: (scattered[axis], -axis))
    sizes = _USUAL[len(scattered)]
    if math.prod(launch.extents) < FULL_GPU:
        sizes = _SMALL[len(scattered)] + sizes
    shapes = [_shape(block, best_first, launch) for block in sizes]
    if len(scattered) > 1:  # the guess may be wrong, or the accesses may disagree
        others = [_shape(sizes[0], [best_first[1], best_first[0], *best_first[2:]], launch)]
        if best_first == [1, 0]:
            others += (_shape(block, [0, 1], launch) for block in _TALL)
        for place, shape in enumerate(others, 1):
            shapes.insert(2 * place, shape)
        if min(scattered.values()):
            shapes.insert(1, _shape(_NEARLY_SQUARE_WARPS, sorted(scattered)[:2], launch))
    for place, size in enumerate(_thin_sizes(math.prod(launch.extents))):
        shapes.insert(1 + 2 * place, _shape((size, 1, 1)[: len(scattered)], best_first, launch))
    shapes = [shape if shape.fits(launch) else _in_order(shape) for shape in shapes]
    usable = (shape for shape in shapes if shape != Reshape(launch.block) and shape.fits(launch))
    return list(dict.fromkeys(usable))[:_MOST_SHAPES]


def _thin_sizes(threads: int) -> list[int]:
    """Blocks of less than a warp put idle schedulers to work, and fewer lanes wait for each other's branches and rows."""
    sizes = (1 << max(threads // warps, 1).bit_length() - 1 for warps in _BUSY_WARPS)
    return [size for size in dict.fromkeys(sizes) if size < WARP]


def _shape(sizes: tuple[int, ...], used: list[int], launch: Launch) -> Reshape:
    """Where the launch is narrower than the block, the spare threads go to the other axes."""
    axes = _three([*used, *(axis for axis in range(3) if axis not in used)])
    room = [1 << (launch.extents[axis] - 1).bit_length() for axis in used]
    block = [min(size, most) for size, most in zip(sizes, room, strict=True)]
    for place, most in enumerate(room[:2]):
        block[place] = min(most, block[place] * (math.prod(sizes) // math.prod(block)))
    return Reshape(_three([*block, 1, 1]), axes)


def _in_order(shape: Reshape) -> Reshape:
    """The same block with each axis in its own place, since only x may have more than 65,535 blocks."""
    return Reshape(_three([shape.block[shape.axes.index(axis)] for axis in range(3)]))


def _three(numbers: list[int]) -> Dim3:
    return numbers[0], numbers[1], numbers[2]
