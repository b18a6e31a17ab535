"""Rewrites that put neighbouring threads on neighbouring elements."""

import ast

from codediff.analysis.execution import Execution
from codediff.analysis.occupancy import WARP
from codediff.analysis.rewrites.source import (
    KernelSource,
    bounds_test,
    expression,
    index_names,
    indices_set_by,
    names_in,
    nodes,
    parsed,
    rewrite,
    source_of_kernel,
)
from codediff.ir.ptx.launch_shape import AXES
from codediff.model.geometry import MAX_GRID, Dim3, Launch, is_legal_block


def swapped_launch(launch: Launch, axis: int) -> Launch | None:
    """The same threads, with x and that axis swapped: in whole warps along x, if the sizes allow."""
    grid, block, extents = (_swapped(sizes, axis) for sizes in (launch.grid, launch.block, launch.extents))
    for wide in ((WARP, rows, 1) for rows in (8, 4, 2)):
        if even := even_grid(extents, wide):
            grid, block = even, wide
            break
    is_legal = is_legal_block(block) and all(n <= most for n, most in zip(grid, MAX_GRID, strict=True))
    return Launch(grid, block, launch.shared) if is_legal else None


def even_grid(extents: Dim3, block: Dim3) -> Dim3 | None:
    """The grid that has exactly these threads in such blocks."""
    (x, y, z), rests = zip(*map(divmod, extents, block), strict=True)
    return None if any(rests) else (x, y, z)


def swap_axes(execution: Execution, axis: int, launch: Launch) -> str | None:
    kernel = source_of_kernel(execution)
    if not (kernel and kernel.reads_its_place_itself() and _swap(kernel, axis)):
        return None
    return kernel.steps() + kernel.launch(launch.grid, launch.block)


def transposing_tile(execution: Execution) -> str | None:
    """For a kernel that writes `b[j, i]` and reads `a[i, j]`. The stores get x, and the loads go through a tile."""
    kernel, launch = source_of_kernel(execution), execution.evidence.launch
    if not (kernel and launch and sorted((indices := kernel.global_indices()).values()) == [0, 1]):
        return None
    (x, y), extents = sorted(indices, key=indices.__getitem__), launch.extents
    subscripts = [s for s in nodes(kernel.tree, ast.Subscript) if ast.unparse(s.value) in kernel.parameters]
    stores = [s for s in subscripts if isinstance(s.ctx, ast.Store)]
    if stores and all(index_names(store) == [x, y] for store in stores):
        if not _swap(kernel, 1):
            return None
        x, y, extents = y, x, _swapped(extents, 1)
    strided = [s for s in subscripts if index_names(s) == [x, y]]
    arrays = dict.fromkeys(ast.unparse(s.value) for s in strided)
    side = next((side for side in (32, 16) if covering_grid(kernel, extents, side)), 0)
    grid = side and covering_grid(kernel, extents, side)
    if not (arrays and grid) or any(ast.unparse(store.value) in arrays for store in stores):
        return None
    tx, ty, row, column = map(kernel.fresh, ("tx", "ty", "row", "column"))
    tiles = {array: kernel.fresh(f"{array}_tile") for array in arrays}
    staging = [
        f"{tx}, {ty} = cuda.threadIdx.x, cuda.threadIdx.y",
        f"{row}, {column} = cuda.blockIdx.x * {side} + {ty}, cuda.blockIdx.y * {side} + {tx}",
    ]
    for array, tile in tiles.items():
        staging += [
            f"{tile} = cuda.shared.array(({side}, {side + 1}), {array}.dtype)",
            f"if {row} < {array}.shape[0] and {column} < {array}.shape[1]: {tile}[{ty}, {tx}] = {array}[{row}, {column}]",
        ]
    new = {id(s): expression(f"{tiles[ast.unparse(s.value)]}[{tx}, {ty}]") for s in strided}
    rewrite(kernel.tree, lambda node: new.get(id(node)))
    start = next(n for n, statement in enumerate(kernel.tree.body) if indices_set_by(statement))
    kernel.tree.body[start + 1 : start + 1] = parsed("\n".join([*staging, "cuda.syncthreads()"]))
    return kernel.steps() + kernel.launch(grid, (side, side, 1))


def covering_grid(kernel: KernelSource, extents: Dim3, side: int) -> Dim3 | None:
    """Of square blocks. It may have more threads only if the kernel first tests both its indices against their ends."""
    indices = {name for statement in kernel.tree.body for name in indices_set_by(statement)}
    test, _ = bounds_test([statement for statement in kernel.tree.body if not indices_set_by(statement)])
    match test:
        case ast.BoolOp(ast.And(), parts):
            comparison: type[ast.cmpop] = ast.Lt
        case ast.UnaryOp(ast.Not(), ast.BoolOp(ast.Or(), parts)):
            comparison = ast.GtE
        case _:
            parts, comparison = [], ast.Lt
    bounded = {
        ast.unparse([part.left, *part.comparators][-2])
        for part in parts
        if isinstance(part, ast.Compare) and isinstance(part.ops[-1], comparison)
        if names_in(part.comparators[-1]).isdisjoint(indices)
    }
    if indices <= bounded:
        return -(-extents[0] // side), -(-extents[1] // side), extents[2]
    return even_grid(extents, (side, side, 1))


def _swap(kernel: KernelSource, axis: int) -> bool:
    """False if a `cuda.grid` is not unpacked on the spot."""
    calls = [c for c in nodes(kernel.tree, ast.Call) if ast.unparse(c.func) in ("cuda.grid", "cuda.gridsize")]
    unpacked = [a.targets[0] for a in nodes(kernel.tree, ast.Assign) if a.value in calls]
    tuples = [each for each in unpacked if isinstance(each, ast.Tuple) and len(each.elts) > axis]
    if len(tuples) < len(calls):
        return False
    for each in tuples:
        each.elts[0], each.elts[axis] = each.elts[axis], each.elts[0]
    other = {"x": AXES[axis], AXES[axis]: "x"}
    for attribute in nodes(kernel.tree, ast.Attribute):
        if ast.unparse(attribute.value).endswith(("threadIdx", "blockIdx", "blockDim", "gridDim")):
            attribute.attr = other.get(attribute.attr, attribute.attr)
    return True


def _swapped(sizes: Dim3, axis: int) -> Dim3:
    x, y, z = sizes
    return (y, x, z) if axis == 1 else (z, y, x)
