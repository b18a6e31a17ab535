"""What the edits that change the launch do with the special registers, through which a kernel sees its launch."""

from collections.abc import Mapping

from codediff.ir.llvm.core.graph import Function, Node, const

AXES = "xyz"


def replace_registers(
    function: Function, values: Mapping[str, Node], kept: frozenset[Node] = frozenset()
) -> None:
    """Each read of a register such as "tid.x" gets its value, but for the reads in `kept` that the values come from."""
    reads = (node for node in function.nodes() if node.op == "special" and node not in kept)
    function.substitute({node: values[node.name] for node in reads if node.name in values})


def fix_block(function: Function, block: tuple[int, int, int]) -> None:
    """Makes the block's size a constant, so that the kernel sees that size in whatever block it then runs."""
    sizes = {f"ntid.{axis}": const("i32", size) for axis, size in zip(AXES, block, strict=True)}
    zeros = {f"tid.{axis}": const("i32", 0) for axis, size in zip(AXES, block, strict=True) if size == 1}
    replace_registers(function, sizes | zeros)
    function.block = block


def take_grid_as_parameters(function: Function) -> list[Node]:
    """Adds the three parameters that a `Regrid` passes, and has the kernel read the size of its grid from them."""
    grid = [function.new_param("i32", f"codediff_grid_{len(function.params)}") for _ in AXES]
    function.limits |= {size.position: (1, 2**30) for size in grid}
    replace_registers(function, {f"nctaid.{axis}": size for axis, size in zip(AXES, grid, strict=True)})
    return grid
