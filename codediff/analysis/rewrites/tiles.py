"""Rewrites of tiles in shared memory: one for a product, and padding for one that is there."""

import ast
import textwrap

from codediff.analysis.execution import Execution
from codediff.analysis.rewrites.axes import covering_grid
from codediff.analysis.rewrites.source import (
    bounds_test,
    expression,
    index_names,
    indices_set_by,
    names_in,
    nodes,
    parsed,
    rewrite,
    source_of_kernel,
    stores,
)

_SIDE = 16


def tiled_product(execution: Execution) -> str | None:
    """For a loop that sums something of `a[i, k]` and `b[k, j]`. The terms keep their order."""
    kernel, launch = source_of_kernel(execution), execution.evidence.launch
    if not (kernel and launch and sorted((indices := kernel.global_indices()).values()) == [0, 1]):
        return None
    grid = covering_grid(kernel, launch.extents, _SIDE)
    head = [statement for statement in kernel.tree.body if indices_set_by(statement)]
    test, body = bounds_test([statement for statement in kernel.tree.body if statement not in head])
    position = next((n for n, statement in enumerate(body) if isinstance(statement, ast.For)), 0)
    before, after = body[:position], body[position + 1 :]
    match body[position]:
        case ast.For(
            ast.Name(k), ast.Call(ast.Name("range"), [count]), [ast.AugAssign(ast.Name()) as term], []
        ):
            pass
        case _:
            return None
    loads = nodes(term, ast.Subscript)
    are_tiles = all(
        ast.unparse(load.value) in kernel.parameters
        and sorted(index_names(load)) in (sorted((k, i)) for i in indices)
        for load in loads
    )
    # What stands before the loop will run in the threads past the bounds too.
    is_uniform = names_in([count, *before]).isdisjoint(indices) and all(
        isinstance(s, ast.Assign) for s in before
    )
    written = {ast.unparse(store.value) for store in stores(body)}
    if not (grid and loads and are_tiles and is_uniform and written.isdisjoint(names_in([term, *before]))):
        return None
    tx, ty, start, row, column = map(kernel.fresh, ("tx", "ty", "start", "row", "column"))
    origins = {k: start, **{name: f"cuda.blockIdx.{'xy'[axis]} * {_SIDE}" for name, axis in indices.items()}}
    places = {k: k, **{name: (tx, ty)[axis] for name, axis in indices.items()}}
    declarations, fills, reads = (
        [f"{tx}, {ty} = cuda.threadIdx.x, cuda.threadIdx.y"],
        [],
        dict[str, ast.expr](),
    )
    for text, load in {ast.unparse(load): load for load in loads}.items():
        array, (first, second) = ast.unparse(load.value), index_names(load)
        tile = kernel.fresh(f"{array}_tile") + "_" * sum(each.startswith(f"{array}[") for each in reads)
        ends = [
            ast.unparse(count) if name == k else f"{array}.shape[{n}]"
            for n, name in enumerate((first, second))
        ]
        declarations.append(
            f"{tile} = cuda.shared.array({_SIDE, _SIDE + (places[first] == tx)}, {array}.dtype)"
        )
        fills += [
            f"{row}, {column} = {origins[first]} + {ty}, {origins[second]} + {tx}",
            f"{tile}[{ty}, {tx}] = {array}[{row}, {column}] if {row} < {ends[0]} and {column} < {ends[1]} "
            f"else {array}.dtype.type(0)",
        ]
        reads[text] = expression(f"{tile}[{places[first]}, {places[second]}]")
    is_product = isinstance(term.op, ast.Add) and ast.unparse(term.value) == " * ".join(reads)
    rewrite(term, lambda node: reads.get(ast.unparse(node)))
    if not is_product and k in names_in(term) - names_in(list(reads.values())):
        return None
    # A product of the zeros past the end adds nothing.
    step = (
        ast.unparse(term) if is_product else f"if {start} + {k} < {ast.unparse(count)}: {ast.unparse(term)}"
    )
    trip = "\n".join(
        [*fills, "cuda.syncthreads()", f"for {k} in range({_SIDE}):\n    {step}", "cuda.syncthreads()"]
    )
    loop = f"for {start} in range(0, {ast.unparse(count)}, {_SIDE}):\n{textwrap.indent(trip, '    ')}"
    rest = [ast.If(test, after, [])] if test and after else after
    kernel.tree.body = [*head, *parsed("\n".join(declarations)), *before, *parsed(loop), *rest]
    return kernel.steps() + kernel.launch(grid, (_SIDE, _SIDE, 1))


def padded_rows(execution: Execution, array: str | None, length: int) -> str | None:
    """Not for a kernel that asks for the array's shape, or hands it on. Numba takes no sum in a shape."""
    if not (kernel := source_of_kernel(execution)):
        return None
    uses = sum(name.id == array for name in nodes(kernel.tree, ast.Name))
    indexed = sum(ast.unparse(subscript.value) == array for subscript in nodes(kernel.tree, ast.Subscript))
    for assignment in nodes(kernel.tree, ast.Assign):
        match assignment:
            case ast.Assign([ast.Name(name)], ast.Call() as call) if name == array and uses == indexed + 1:
                given = [*call.args[:1], *(word.value for word in call.keywords if word.arg == "shape")]
                if given and isinstance(shape := given[0], ast.Tuple) and len(shape.elts) == 2:
                    shape.elts[1] = ast.Constant(length)
                    return kernel.steps()
    return None
