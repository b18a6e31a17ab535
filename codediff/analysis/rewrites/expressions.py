"""Rewrites of a line or two."""

import ast
from collections.abc import Callable, Iterable

from codediff.analysis.execution import Execution
from codediff.analysis.rewrites.loops import count_by_hand
from codediff.analysis.rewrites.source import expression, nodes, rewrite, source_of_kernel, stored_names
from codediff.model.code import Source


def float32_literals(execution: Execution, sources: Iterable[Source | None]) -> str | None:
    def narrowed(node: ast.AST) -> ast.AST | None:
        match node:
            case ast.Call(function) if ast.unparse(function).endswith("float32"):
                return node
            case ast.Constant(float(value)):
                return expression(f"float32({value})")
        return None

    return _rewritten(execution, sources, narrowed)


def unsigned_division(execution: Execution, source: Source | None) -> str | None:
    """Of several divisions on the line, only those in an index are sure to be of integers."""

    def unsigned(node: ast.AST) -> ast.AST | None:
        match node:
            case ast.BinOp(_, ast.FloorDiv() | ast.Mod(), divisor) if not isinstance(divisor, ast.Constant):
                rewrite(node, unsigned)
                node.left, node.right = (
                    expression(f"uint32({ast.unparse(each)})") for each in (node.left, node.right)
                )
                return node
        return None

    def in_an_index(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.Subscript):
            rewrite(node, unsigned)
            return node
        return None

    is_alone = source and source.text.count("//") + source.text.count("%") == 1
    return _rewritten(execution, [source], unsigned if is_alone else in_an_index)


def spelled_out_membership(execution: Execution, source: Source | None) -> str | None:
    def spelled_out(node: ast.AST) -> ast.AST | None:
        match node:
            case ast.Compare(left, [ast.In() | ast.NotIn() as test], [ast.Tuple(items)]) if not nodes(
                left, ast.Call
            ):
                each, joined = (ast.Eq, ast.Or) if isinstance(test, ast.In) else (ast.NotEq, ast.And)
                return ast.BoolOp(joined(), [ast.Compare(left, [each()], [item]) for item in items])
        return None

    return _rewritten(execution, [source], spelled_out)


def relaxed_atomics(execution: Execution, source: Source | None) -> str | None:
    def relaxed(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.Call) and ".atomic_" in ast.unparse(node.func):
            node.keywords.append(ast.keyword("sem", ast.Constant("relaxed")))
        return None

    return _rewritten(execution, [source], relaxed, "triton")


def plain_counters(execution: Execution, source: Source | None, unsigned: bool) -> str | None:
    """The loops around a line count for themselves; with `unsigned`, its indices also lose their sign."""
    if not (kernel := source_of_kernel(execution)):
        return None
    statement = kernel.statement_at(source)
    for subscript in (
        nodes(statement, ast.Subscript)
        if unsigned and isinstance(statement, ast.Assign | ast.AugAssign)
        else ()
    ):
        parts = subscript.slice.elts if isinstance(subscript.slice, ast.Tuple) else [subscript.slice]
        if (array := execution.array_named(ast.unparse(subscript.value))) and len(array.shape) == len(parts):
            is_plain = [isinstance(part, ast.Name | ast.BinOp | ast.Subscript) for part in parts]
            texts = (
                f"uint64({ast.unparse(p)})" if plain else ast.unparse(p)
                for p, plain in zip(parts, is_plain, strict=True)
            )
            subscript.slice = nodes(expression(f"_[{', '.join(texts)}]"), ast.Subscript)[0].slice
    count_by_hand(kernel, source)
    return kernel.steps() or None


def table_as_argument(execution: Execution, source: Source | None) -> str | None:
    """For a line that indexes one table: a global array, or one from `cuda.const.array_like`."""
    kernel, launch = source_of_kernel(execution), execution.evidence.launch
    if not (kernel and launch and (line := kernel.statement_at(source))):
        return None
    declared = {
        ast.unparse(statement.targets[0]): statement
        for statement in nodes(kernel.tree, ast.Assign)
        if ast.unparse(statement.value).startswith("cuda.const.array_like(")
    }
    own = {*kernel.parameters, *stored_names(kernel.tree)} - declared.keys()
    indexed = {each.value.id for each in nodes(line, ast.Subscript) if isinstance(each.value, ast.Name)}
    if len(tables := indexed - own) != 1:
        return None
    name = table = tables.pop()
    if name in declared:
        table = ast.unparse(nodes(declared[name], ast.Call)[0].args[0])
        kernel.replace(declared[name], [])
    kernel.tree.args.args.append(ast.arg(name))
    return kernel.steps() + kernel.launch(launch.grid, launch.block, {name: table})


def with_options(execution: Execution, **options: int | None) -> str | None:
    """A rewrite of the options in the kernel's `@cuda.jit`. None takes an option out."""
    kernel = source_of_kernel(execution)
    match kernel and kernel.tree.decorator_list:
        case [*others, jit] if kernel and ast.unparse(jit).startswith("cuda.jit"):
            call = jit if isinstance(jit, ast.Call) else ast.Call(jit, [], [])
            call.keywords = [word for word in call.keywords if word.arg not in options]
            call.keywords += (
                ast.keyword(name, ast.Constant(value)) for name, value in options.items() if value
            )
            kernel.tree.decorator_list = [*others, call if call.args or call.keywords else call.func]
            return kernel.steps() or None
    return None


def _rewritten(
    execution: Execution,
    sources: Iterable[Source | None],
    replacement: Callable[[ast.AST], ast.AST | None],
    language: str = "numba",
) -> str | None:
    """Of an `if` or a loop, only its first line."""
    if not (kernel := source_of_kernel(execution, language)):
        return None
    for statement in filter(None, dict.fromkeys(map(kernel.statement_at, sources))):
        rewrite(statement, lambda node: node if isinstance(node, ast.stmt) else replacement(node))
    return kernel.steps() or None
