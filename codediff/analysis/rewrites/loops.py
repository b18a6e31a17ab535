"""Rewrites of loops: with a counter of their own, spread over the grid, or as a tree sum that keeps warps whole."""

import ast
import re

from codediff.analysis.execution import Execution
from codediff.analysis.rewrites.source import (
    KernelSource,
    bounds_test,
    index_names,
    indices_set_by,
    names_in,
    nodes,
    parsed,
    source_of_kernel,
    stored_names,
    stores,
)
from codediff.model.code import Source

_FIRST_THREAD = re.compile(r"(?P<index>.+) == 0")


def count_by_hand(kernel: KernelSource, source: Source | None) -> bool:
    """Makes a `while` of each loop over a `range` around that line, from the inside out."""
    inner, changed = kernel.statement_at(source), False
    for loop in reversed([each for each in nodes(kernel.tree, ast.For) if inner in nodes(each, ast.stmt)]):
        match loop:
            case ast.For(ast.Name(counter), ast.Call(ast.Name("range"), [*limits], []), body, []):
                start, end, step = (*(["0"] if len(limits) == 1 else []), *map(ast.unparse, limits), "1")[:3]
            case _:
                continue
        # The counter ends one step further, and the limits are worked out on each trip.
        uses = [[name.id for name in nodes(tree, ast.Name)].count(counter) for tree in (loop, kernel.tree)]
        is_rising = step.isdigit() or step.startswith(("cuda.gridsize", "cuda.blockDim"))
        changed_here = {*stored_names(body), *(ast.unparse(store.value) for store in stores(body))}
        read = {counter, *(ast.unparse(each.value) for each in nodes(limits, ast.Subscript))}
        is_steady = read.isdisjoint(changed_here) and names_in(limits).isdisjoint(stored_names(body))
        if uses[0] == uses[1] and is_rising and is_steady and not nodes(body, ast.Continue):
            first, counted = parsed(
                f"{counter} = {start}\nwhile {counter} < ({end}):\n    {counter} += {step}"
            )
            assert isinstance(counted, ast.While)
            counted.body[:0] = body
            kernel.replace(loop, [first, counted])
            changed = True
    return changed


def spread_over_the_grid(execution: Execution) -> str | None:
    """A rewrite for a kernel that is one loop, which every thread runs, or only the first."""
    if not (kernel := source_of_kernel(execution)) or kernel.cooperates():
        return None
    indices = {name for statement in kernel.tree.body for name in indices_set_by(statement)}
    test, body = bounds_test([statement for statement in kernel.tree.body if not indices_set_by(statement)])
    first = _FIRST_THREAD.fullmatch(ast.unparse(test)) if test else None
    if test and not (first and first["index"] in (*indices, "cuda.grid(1)")):
        return None
    *before, outer = body
    is_plain = all(isinstance(s, ast.Assign | ast.Expr) for s in before) and not stores(before)
    if not (is_plain and isinstance(outer, ast.For) and _is_parallel(kernel, outer)) or indices & names_in(
        body
    ):
        return None
    nest = [outer]
    if len(outer.body) == 1 and isinstance(inner := outer.body[0], ast.For) and _is_parallel(kernel, inner):
        nest.append(inner)
    starts, strides = (
        [kernel.fresh(f"{word}{axis}") for axis in "xy"[: len(nest)]] for word in ("start_", "stride_")
    )
    for loop, start, stride in zip(reversed(nest), starts, strides, strict=True):
        assert isinstance(loop.iter, ast.Call)
        *low, high = map(ast.unparse, loop.iter.args)
        loop.iter = nodes(parsed(f"range({' + '.join([*low, start])}, {high}, {stride})"), ast.Call)[0]
    places = (
        f"{', '.join(starts)} = cuda.grid({len(nest)})\n{', '.join(strides)} = cuda.gridsize({len(nest)})"
    )
    kernel.tree.body = [*before, *parsed(places), outer]
    grid, block = ((16, 64, 1), (32, 8, 1)) if nest[1:] else ((1024, 1, 1), (256, 1, 1))
    return kernel.steps() + kernel.launch(grid, block)


def _is_parallel(kernel: KernelSource, loop: ast.For) -> bool:
    """Each trip of a `range` writes elements of its own, reads none of another's, and hands on no variable."""
    match loop:
        case ast.For(ast.Name(counter), ast.Call(ast.Name("range"), [_] | [_, _]), body, []):
            written = {ast.unparse(store.value): index_names(store) for store in stores(loop)}
        case _:
            return False
    uses = [each for each in nodes(loop, ast.Subscript) if ast.unparse(each.value) in written]
    inside, everywhere = stored_names(body), [*stored_names(kernel.tree), *kernel.parameters]
    return (
        written.keys() <= set(kernel.parameters)
        and all(counter in index_names(use) == written[ast.unparse(use.value)] for use in uses)
        and all(inside.count(name) == everywhere.count(name) for name in inside)
        and not any(nodes(body, kind) for kind in (ast.Break, ast.Return, ast.Expr))
    )


def sequential_tree(execution: Execution, source: Source | None) -> str | None:
    """For a tree sum whose gap doubles. With a gap that halves, the threads at work are the first ones."""
    kernel, threads = source_of_kernel(execution), execution.evidence.threads or 0
    if not kernel or threads & threads - 1:
        return None
    inner = kernel.statement_at(source)
    for start, loop in zip(kernel.tree.body, kernel.tree.body[1:], strict=False):
        if not (isinstance(loop, ast.While) and inner in nodes(loop, ast.stmt)):
            continue
        lines = f"{ast.unparse(start)}\n{ast.unparse(loop)}".splitlines()
        text = "\n".join(line for line in lines if "syncthreads" not in line)
        if match := next(filter(None, (pattern.fullmatch(text) for pattern in _TREES)), None):
            gap, thread, array = match["gap"], match["thread"], match["array"]
            barriers = ["syncthreads" in ast.unparse(statement) for statement in loop.body]
            test = next(n for n, statement in enumerate(loop.body) if isinstance(statement, ast.If))
            before, after = ("cuda.syncthreads()" * any(part) for part in (barriers[:test], barriers[test:]))
            trip = f"{before}\n    if {thread} < {gap}: {array}[{thread}] += {array}[{thread} + {gap}]\n    {after}"
            kernel.replace(start, parsed(f"{gap} = {match['size']} // 2"))
            kernel.replace(loop, parsed(f"while {gap} > 0:\n    {trip}\n    {gap} //= 2"))
            return kernel.steps()
    return None


# As `ast.unparse` prints them, without their barriers: every second thread adds, or the first threads add every second sum.
_TREES = [
    re.compile(
        rf"(?P<gap>\w+) = 1\nwhile (?P=gap) < (?P<size>[\w.]+):\n +{choice}:\n"
        rf" +(?P<array>\w+)\[(?P={at})\] \+= (?P=array)\[(?P={at}) \+ (?P=gap)\]\n +(?P=gap) (?:\*= 2|<<= 1)"
    )
    for choice, at in (
        (r"if (?P<thread>\w+) % \((?:2 \* (?P=gap)|(?P=gap) \* 2)\) == 0", "thread"),
        (r"(?P<at>\w+) = 2 \* (?P=gap) \* (?P<thread>\w+)\n +if (?P=at) < (?P=size)", "at"),
    )
]
