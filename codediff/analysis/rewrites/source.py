"""A kernel's syntax tree, which a rewrite changes in place, and the steps that make the same change by hand."""

import ast
import copy
import difflib
import functools
import itertools
import linecache
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from codediff.analysis.execution import Execution
from codediff.ir.ptx.launch_shape import AXES, COORDINATES, specials
from codediff.model.code import Source
from codediff.model.geometry import Dim3

N = TypeVar("N", bound=ast.AST)
_COORDINATES = frozenset({"grid", "gridsize", "threadIdx", "blockIdx", "blockDim", "gridDim", "laneid"})
_TUPLE_ASSIGNED = re.compile(r"(?m)^( *\w+(?:, \w+)+ = )\(([^()]*)\)$")  # `ast.unparse` adds these brackets


class KernelSource:
    def __init__(self, execution: Execution, file: str, function: ast.FunctionDef) -> None:
        self._execution, self._file, self._header_end = execution, file, function.body[0].lineno - 1
        self._original = copy.copy(function)
        self._original.body = function.body[ast.get_docstring(function) is not None :]
        self.tree = copy.deepcopy(self._original)
        self.parameters = [argument.arg for argument in function.args.args]

    def statement_at(self, source: Source | None) -> ast.stmt | None:
        """The innermost that holds the line."""
        if source is None or source.file != self._file:
            return None
        holding = [s for s in nodes(self.tree, ast.stmt) if s.lineno <= source.line <= (s.end_lineno or 0)]
        return holding[-1] if holding[1:] else None

    def global_indices(self) -> dict[str, int]:
        """The variables that hold `cuda.grid`, with their axes. Empty if the kernel reads its place in any other way."""
        found: dict[str, int] = {}
        for statement in self.tree.body:
            if indices := indices_set_by(statement):
                found |= indices
            elif any(each.attr in _COORDINATES for each in nodes(statement, ast.Attribute)):
                return {}
        is_fixed = all(stored_names(self.tree).count(name) == 1 for name in found)
        return found if is_fixed and self.reads_its_place_itself() and not self.cooperates() else {}

    def reads_its_place_itself(self) -> bool:
        """No device function reads a thread's or a block's index."""
        lines = range(
            self._original.lineno - len(self._original.decorator_list), (self._original.end_lineno or 0) + 1
        )
        statements = (s for function in self._execution.functions for s in function.instructions)
        sources = (self._execution.source_of(s) for s in statements if COORDINATES.intersection(specials(s)))
        return all(
            source is None or (source.file == self._file and source.line in lines) for source in sources
        )

    def cooperates(self) -> bool:
        """Whether it has shared memory, barriers or warp operations."""
        statements = (s for function in self._execution.functions for s in function.instructions)
        return any("collective" in s.effects or s.mnemonic.space == "shared" for s in statements)

    def fresh(self, name: str) -> str:
        taken = {*self.parameters, *(each.id for each in nodes(self.tree, ast.Name))}
        return next(new for new in (name + "_" * count for count in itertools.count()) if new not in taken)

    def replace(self, old: ast.stmt, new: Sequence[ast.stmt]) -> None:
        rewrite(self.tree, lambda node: list(new) if node is old else None)

    def steps(self) -> str:
        """Line numbers are those before any change."""
        changes = list(_changes(self._original.body, self.tree.body))
        indent, old, new = " " * self.tree.col_offset, self._original, self.tree
        if ast.dump(new.args) != ast.dump(old.args):
            changes.append(
                (old.lineno, self._header_end, f"{indent}def {new.name}({ast.unparse(new.args)}):")
            )
        for before, after in zip(old.decorator_list, new.decorator_list, strict=True):
            if ast.dump(before) != ast.dump(after):
                changes.append((before.lineno, before.end_lineno or 0, f"{indent}@{ast.unparse(after)}"))
        return "".join(
            f"Replace {f'line {first}' if first == last else f'lines {first} to {last}'} with:{fenced(code)}"
            for first, last, code in sorted(changes)
        )

    def launch(self, grid: Dim3, block: Dim3, arguments: Mapping[str, str] | None = None) -> str:
        """The step that changes the launch; `arguments` stand in for some parameters."""
        rank = max(axis + 1 for axis in range(3) if not axis or grid[axis] * block[axis] > 1)
        sizes = [str(shape[:rank] if rank > 1 else shape[0]) for shape in (grid, block)]
        if (own := self._execution.evidence.launch) and own.shared:
            sizes += ["0", str(own.shared)]
        passed = ", ".join((arguments or {}).get(each.arg, each.arg) for each in self.tree.args.args)
        return "For these sizes, launch it as:" + fenced(f"{self.tree.name}[{', '.join(sizes)}]({passed})")


def source_of_kernel(execution: Execution, language: str = "numba") -> KernelSource | None:
    """None for a kernel in another language, one whose source is not at hand, or one that its author does not launch."""
    first = execution.first_source
    if (
        first is None
        or execution.language != language
        or execution.is_ufunc
        or execution.evidence.is_remapped
    ):
        return None
    for function in _functions_in("".join(linecache.getlines(first.file))):
        start = min([function.lineno, *(each.lineno for each in function.decorator_list)])
        if function.name == execution.evidence.name and start <= first.line <= (function.end_lineno or 0):
            return KernelSource(execution, first.file, function)
    return None


@functools.lru_cache(maxsize=4)
def _functions_in(text: str) -> list[ast.FunctionDef]:
    try:
        return nodes(ast.parse(text), ast.FunctionDef)
    except (SyntaxError, ValueError):
        return []


def fenced(code: str) -> str:
    return f"\n```\n{code}\n```\n"


def parsed(code: str) -> list[ast.stmt]:
    return ast.parse(textwrap.dedent(code)).body


def expression(code: str) -> ast.expr:
    return ast.parse(code, mode="eval").body


def nodes(tree: ast.AST | Sequence[ast.AST], kind: type[N]) -> list[N]:
    """Outer ones first."""
    roots = [tree] if isinstance(tree, ast.AST) else tree
    return [node for root in roots for node in ast.walk(root) if isinstance(node, kind)]


def names_in(tree: ast.AST | Sequence[ast.AST]) -> set[str]:
    return {name.id for name in nodes(tree, ast.Name)}


def stored_names(tree: ast.AST | Sequence[ast.AST]) -> list[str]:
    return [name.id for name in nodes(tree, ast.Name) if isinstance(name.ctx, ast.Store)]


def stores(tree: ast.AST | Sequence[ast.AST]) -> list[ast.Subscript]:
    return [each for each in nodes(tree, ast.Subscript) if isinstance(each.ctx, ast.Store)]


def index_names(subscript: ast.Subscript) -> list[str]:
    index = subscript.slice
    return [ast.unparse(each) for each in (index.elts if isinstance(index, ast.Tuple) else [index])]


def rewrite(tree: ast.AST, replacement: Callable[[ast.AST], ast.AST | list[ast.stmt] | None]) -> None:
    """Puts something in the place of each node below the root for which the function gives anything."""

    class Rewriter(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
            new = replacement(node)
            return self.generic_visit(node) if new is None else new

    Rewriter().generic_visit(tree)


def indices_set_by(statement: ast.stmt) -> dict[str, int]:
    """`i, j = cuda.grid(2)` gives the axes of i and j; so does the same index spelled out."""
    match statement:
        case ast.Assign([ast.Tuple(targets)], ast.Call() as value):
            if ast.unparse(value) == f"cuda.grid({len(targets)})":
                return {ast.unparse(target): axis for axis, target in enumerate(targets)}
        case ast.Assign([ast.Name(name)], value):
            terms = sorted(sorted(term.split(" * ")) for term in ast.unparse(value).split(" + "))
            for axis, letter in enumerate(AXES):
                spelled = [
                    [f"cuda.blockDim.{letter}", f"cuda.blockIdx.{letter}"],
                    [f"cuda.threadIdx.{letter}"],
                ]
                if terms == spelled or terms == [["cuda.grid(1)"]]:
                    return {name: axis}
    return {}


def bounds_test(body: Sequence[ast.stmt]) -> tuple[ast.expr | None, list[ast.stmt]]:
    """The test that guards all of these statements, as an `if` or as an early return, and what it guards."""
    match body:
        case [ast.If(test, guarded, [])]:
            return test, guarded
        case [ast.If(ast.Compare(left, [ast.GtE()], [right]), [ast.Return()], []), *rest]:
            return ast.Compare(left, [ast.Lt()], [right]), rest
        case [ast.If(test, [ast.Return()], []), *rest]:
            return ast.UnaryOp(ast.Not(), test), rest
    return None, list(body)


def _changes(old: list[ast.stmt], new: list[ast.stmt]) -> Iterator[tuple[int, int, str]]:
    """Ranges of lines, each with the code that takes its place."""
    before, after = ([ast.unparse(ast.fix_missing_locations(s)) for s in body] for body in (old, new))
    spans: list[list[int]] = []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(
        None, before, after, False
    ).get_opcodes():
        if tag == "equal":
            continue
        # An insertion or a deletion takes a neighbour along, and so does a statement that shares its line.
        is_one_sided = tag != "replace"
        while start and (is_one_sided or old[start - 1].end_lineno == old[start].lineno):
            start, new_start, is_one_sided = start - 1, new_start - 1, False
        while end < len(old) and (is_one_sided or old[end].lineno == old[end - 1].end_lineno):
            end, new_end, is_one_sided = end + 1, new_end + 1, False
        if spans and start <= spans[-1][1]:
            spans[-1][1::2] = end, new_end
        else:
            spans.append([start, end, new_start, new_end])
    for start, end, new_start, new_end in spans:
        if end - start == new_end - new_start == 1 and (
            bodies := _only_bodies_differ(old[start], new[new_start])
        ):
            yield from _changes(*bodies)
        else:
            indent = old[0].col_offset
            code = _TUPLE_ASSIGNED.sub(r"\1\2", "\n".join(after[new_start:new_end]))
            code = textwrap.indent(code, " " * indent)
            yield old[start].lineno, old[end - 1].end_lineno or 0, code


def _only_bodies_differ(old: ast.stmt, new: ast.stmt) -> tuple[list[ast.stmt], list[ast.stmt]] | None:
    if not (isinstance(old, ast.If | ast.For | ast.While) and isinstance(new, ast.If | ast.For | ast.While)):
        return None
    frames = [
        (ast.unparse(s).partition("\n")[0], [ast.unparse(each) for each in s.orelse]) for s in (old, new)
    ]
    return (old.body, new.body) if frames[0] == frames[1] and old.body[0].lineno > old.lineno else None
