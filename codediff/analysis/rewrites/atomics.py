"""Rewrites that keep an atomic sum in a register or in shared memory, and add it to global memory once."""

import ast
import math

from codediff.analysis.execution import Execution
from codediff.analysis.occupancy import WARP
from codediff.analysis.rewrites.source import (
    KernelSource,
    bounds_test,
    expression,
    indices_set_by,
    names_in,
    nodes,
    parsed,
    rewrite,
    source_of_kernel,
    stored_names,
)
from codediff.model.code import Source

_MOST_TABLE_BYTES = 32 * 1024


def private_sums(
    execution: Execution, source: Source | None, blocks: int, has_one_address: bool
) -> str | None:
    """For `cuda.atomic.add` on one element or on a small table, in a launch along x of at most these blocks."""
    kernel, launch = source_of_kernel(execution), execution.evidence.launch
    if (
        not (kernel and launch)
        or kernel.cooperates()
        or launch.threads % WARP
        or launch.extents[1:] != (1, 1)
    ):
        return None
    match statement := kernel.statement_at(source):
        case ast.Expr(ast.Call(function, [ast.Name(array) as target, index, value])):
            if ast.unparse(function) != "cuda.atomic.add" or not _is_only_use(kernel, target):
                return None
        case _:
            return None
    table, fits = execution.array_named(array), ""
    if all(isinstance(each, ast.Constant | ast.Tuple) for each in nodes(index, ast.expr)):
        part, step = kernel.fresh("part"), kernel.fresh("step")
        start, update = f"{part} = {array}.dtype.type(0)", f"{part} += {ast.unparse(value)}"
        end = f"""
            for {step} in (16, 8, 4, 2, 1):
                {part} += cuda.shfl_down_sync(-1, {part}, {step})
            if cuda.laneid == 0:
                cuda.atomic.add({array}, {ast.unparse(index)}, {part})"""
    elif not has_one_address and table and len(table.shape) == 1 and table.size <= _MOST_TABLE_BYTES:
        own, slot = kernel.fresh(f"own_{array}"), kernel.fresh("slot")
        fits = f"These lines hold the length of `{array}`, {table.shape[0]}. "
        each_slot = f"for {slot} in range(cuda.threadIdx.x, {table.shape[0]}, cuda.blockDim.x):"
        start = f"""
            {own} = cuda.shared.array({table.shape[0]}, {array}.dtype)
            {each_slot}
                {own}[{slot}] = 0
            cuda.syncthreads()"""
        update = f"cuda.atomic.add({own}, {ast.unparse(index)}, {ast.unparse(value)})"
        end = f"""
            cuda.syncthreads()
            {each_slot}
                cuda.atomic.add({array}, {slot}, {own}[{slot}])"""
    else:
        return None
    kernel.replace(statement, parsed(update))
    is_strided = _stride_over_the_grid(kernel, execution, launch.extents[0])
    if nodes(kernel.tree, ast.Return):  # such a thread would miss the end
        return None
    kernel.tree.body = [*parsed(start), *kernel.tree.body, *parsed(end)]
    grid = min(blocks, launch.grid[0]), 1, 1
    return fits + kernel.steps() + (kernel.launch(grid, launch.block) if is_strided else "")


def _is_only_use(kernel: KernelSource, array: ast.Name) -> bool:
    """The kernel may ask for its shape, but reads and writes it nowhere else."""
    described = [attribute.value for attribute in nodes(kernel.tree, ast.Attribute)]
    others = [name for name in nodes(kernel.tree, ast.Name) if name.id == array.id and name not in described]
    return array.id in kernel.parameters and others == [array]


def _stride_over_the_grid(kernel: KernelSource, execution: Execution, threads: int) -> bool:
    """Makes a thread do the work of several, if it knows its place only by `cuda.grid(1)`."""
    tree = kernel.tree
    if not any(map(indices_set_by, tree.body)):
        name = kernel.fresh("i")
        rewrite(tree, lambda node: expression(name) if ast.unparse(node) == "cuda.grid(1)" else None)
        tree.body[:0] = parsed(f"{name} = cuda.grid(1)")
    in_loops = nodes([*nodes(tree, ast.For), *nodes(tree, ast.While)], ast.Return)
    if (
        len(indices := kernel.global_indices()) != 1
        or in_loops
        or set(stored_names(tree)) & set(kernel.parameters)
    ):
        return False
    (index,) = indices
    body = [statement for statement in tree.body if not indices_set_by(statement)]
    longer = [array.name for array in execution.arrays if array.shape[:1] > (threads,)]
    match bounds_test(body):
        case ast.Compare(ast.Name(name), [ast.Lt()], [end]), guarded if name == index and names_in(
            end
        ).isdisjoint(longer):
            count, body = ast.unparse(end), guarded
        case _:
            sizes = (f"{each.name}.size" for each in execution.arrays if math.prod(each.shape) == threads)
            count = next(sizes, str(threads))
    (loop,) = nodes(parsed(f"for {index} in range(cuda.grid(1), {count}, cuda.gridsize(1)): pass"), ast.For)
    loop.body, tree.body = body, [loop]
    rewrite(loop, lambda node: ast.Continue() if isinstance(node, ast.Return) else None)
    return True
