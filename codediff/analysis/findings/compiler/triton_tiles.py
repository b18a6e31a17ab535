"""Advice on a Triton kernel's tiles. A tile that has to cover a whole row cannot simply be made smaller."""

import ast

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import listed
from codediff.analysis.findings.remedies import in_language
from codediff.analysis.rewrites.source import names_in, nodes, source_of_kernel


def smaller_tiles(execution: Execution) -> str:
    """A tile may shrink if programs, or the trips of a loop, step by its size."""
    if not (kernel := source_of_kernel(execution, "triton")):
        return "Use smaller tiles along the axes that the grid or a loop steps through, and a grid to match."
    calls = nodes(kernel.tree, ast.Call)
    sizes = names_in([call for call in calls if ast.unparse(call.func).endswith(".arange")])
    steps = [call.args[2] for call in calls if ast.unparse(call.func).endswith("range") and call.args[2:]]
    products = (each for each in nodes(kernel.tree, ast.BinOp) if isinstance(each.op, ast.Mult))
    factors = [side for each in products for side in (each.left, each.right) if isinstance(side, ast.Name)]
    tiles = [name for name in kernel.parameters if name in sizes]
    if stepped := [f"`{name}`" for name in tiles if name in names_in([*steps, *factors])]:
        return f"Halve {' or '.join(stepped)}, and work out the grid from the new size."
    size = tiles[0] if tiles else "BLOCK"
    return (
        f"Nothing steps by {listed([f'`{name}`' for name in tiles or [size]])}, so a smaller value alone would leave out "
        f"data. First go through the row in pieces, with `for start in range(0, length, {size}):` and the offsets "
        f"`start + tl.arange(0, {size})`. A sum or a maximum needs such a loop of its own before its result is used."
    )


def less_shared_memory(execution: Execution, most: int) -> str:
    return in_language(
        execution,
        f"Shrink its shared arrays to {most:,} bytes in all, and go through the data in more, smaller pieces.",
        triton=f"Pass a lower `num_stages`. If that is not enough: {smaller_tiles(execution)}",
    )
