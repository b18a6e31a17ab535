"""Reads a magic's line: an optional stage, `name=value` options and targets. No kernel is ever called."""

import ast
import builtins
import inspect
import io
import keyword
import os
import re
import sys
import tokenize
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from codediff.api.options import stages_of
from codediff.api.targets import call
from codediff.model.errors import Error, unknown
from codediff.results.base import Result

_USAGE = "Write an optional stage, then name=value options, then calls such as kernel[grid, block](x, y)."
_BARE_PATH = re.compile(
    r"(?<!\S)[\w./~-]+\.(?:ptx|sass|cubin|fatbin|cu|cl|slang|tuning)(?!\S)", re.IGNORECASE
)
_FLAG = re.compile(r"(?<!\S)(--?)([A-Za-z][\w-]*)(?:[= ] *([^\s(\[-][^\s(\[]*)(?!\S))?")
_SWITCHES = ("source", "linked", "stalls", "wait", "fastmath", "debug", "specialize", "inexact")
_TEXT = re.compile(r"(\"{3}|'{3}|[\"'])(?:\\.|.)*?\1|#[^\n]*", re.DOTALL)  # a string or a comment
_BEFORE_BRACKET = re.compile(r"^\s*(\w+)(?=\s+[(\[])")  # `ast (lambda: 1)` is no call of `ast`
_LIST_OF_LINES = re.compile(
    r"(\blines(?:_[12])?\s*=\s*)(\d+(?:-\d+)?(?:\s*,\s*\d+(?:-\d+)?)+|\d+-\d+)(?![^\s,])"
)
_CONSTANTS = ("True", "False", "None")
_SKIPPED = (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.ENDMARKER)


@dataclass
class Request:
    options: dict[str, Any] = field(default_factory=dict)
    targets: list[Any] = field(default_factory=list)
    # Both as the user wrote them, each on one line, without comments and without the stage.
    written_options: dict[str, str] = field(default_factory=dict)
    written_targets: list[str] = field(default_factory=list)


def read(text: str, variables: Mapping[str, Any], stages: Collection[str] = ()) -> Request:
    """`stages` are the words that may stand first."""
    request, scope = Request(), _Scope(variables)
    text = _BEFORE_BRACKET.sub(
        lambda word: f"{word[0]}," if word[1] in stages and word[1] not in variables else word[0], text
    )
    text = _LIST_OF_LINES.sub(lambda word: f'{word[1]}"{word[2]}"' if _is_outermost(word) else word[0], text)
    text = _BARE_PATH.sub(lambda word: _quoted_if_a_path(word, variables), text)
    _refuse_flags(text, variables)
    pieces = split(text)
    others = [piece for piece in pieces if not re.match(r"\w+\s*=(?!=)", piece)]
    unheard_of = []
    for piece in pieces:
        if piece not in others:
            name, _, value = piece.partition("=")
            if value[:1].isspace() and not name[-1].isspace() and value.endswith(")") and not others:
                raise Error(f"{name}= has no value.", _USAGE)  # and the call after it must not be made
            request.options[name.strip()] = scope.option(name.strip(), value.strip(), stages)
            if name.strip() != "type":
                request.written_options[name.strip()] = _on_one_line(value)
        elif stages and not request.targets and _is_stage(piece, others, variables, stages):
            earlier = request.options.get("type")
            request.options["type"] = (
                (*([earlier] if isinstance(earlier, str) else earlier), piece) if earlier else piece
            )
            if piece not in stages:
                unheard_of.append(piece)
        else:
            request.targets.append(scope.target(piece))
            request.written_targets.append(_on_one_line(piece))
    for word in unheard_of:  # a front end may know its stages only once it has its target
        if not any(word in stages_of(target, request.options) for target in request.targets):
            raise unknown("stage or variable", word, [name for name in stages if "_" not in name])
    return request


def _on_one_line(expression: str) -> str:
    return (
        ast.unparse(ast.parse(f"({expression})", mode="eval")) if "\n" in expression else expression.strip()
    )


def _is_stage(word: str, others: list[str], variables: Mapping[str, Any], stages: Collection[str]) -> bool:
    if word in stages:
        return len(others) > 1 or word not in variables
    return word is not others[-1] and word.isidentifier() and word not in variables


def _is_outermost(word: re.Match[str]) -> bool:
    """Whether it stands outside every string, comment and bracket."""
    before = _TEXT.sub(lambda text: "\0" * len(text[0]), word.string)[: word.start() + 1]
    return before[-1] != "\0" and sum(map(before.count, "([{")) == sum(map(before.count, ")]}"))


def _quoted_if_a_path(word: re.Match[str], variables: Mapping[str, Any]) -> str:
    """`x.ptx` is an attribute only if `x` is a variable and there is no such file."""
    is_path = "/" in word[0] or word[0].partition(".")[0] not in variables or os.path.isfile(word[0])  # noqa: PTH113
    return repr(word[0]) if is_path and _is_outermost(word) else word[0]


def _refuse_flags(text: str, variables: Mapping[str, Any]) -> None:
    for flag in filter(_is_outermost, _FLAG.finditer(text)):
        dashes, name, value = flag[1], flag[2].replace("-", "_"), flag[3]
        if dashes == "-" and (name in variables or hasattr(builtins, name)):  # a subtraction
            continue
        if value is None or name in _SWITCHES:
            value = "True"
        elif not (value.isdigit() or value[0] in "\"'" or value in variables):
            value = f'"{value}"'
        raise Error(
            f"{flag[1]}{flag[2]} is written as on a command line, and a magic takes name=value.",
            f"Write {name}={value}.",
        )


def split(text: str) -> list[str]:
    """The expressions that stand side by side. One ends where a value is followed by the start of another."""
    wrapped = f"(\n{text}\n)"  # so that line breaks and indentation mean nothing
    starts = [0, *(match.end() for match in re.finditer("\n", wrapped))]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tokens = [
                t for t in tokenize.generate_tokens(io.StringIO(wrapped).readline) if t.type not in _SKIPPED
            ]
    except (tokenize.TokenError, SyntaxError, SystemError, ValueError):
        raise Error(f"A bracket or a quote is not closed in: {text.strip()}", _USAGE) from None
    spans: list[list[int]] = []
    depth, after_value, after_comma = 0, False, True
    for token in tokens[1:-1]:
        start, end = (starts[row - 1] + column for row, column in (token.start, token.end))
        kind = tokenize.tok_name[token.type]
        is_word = kind in ("NUMBER", "STRING") or (
            kind == "NAME" and (token.string in _CONSTANTS or not keyword.iskeyword(token.string))
        )
        opens = kind.endswith("STRING_START") or (kind == "OP" and token.string in "([{")
        closes = kind.endswith("STRING_END") or (kind == "OP" and token.string in ")]}")
        if depth == 0 and token.string == ",":
            after_comma = True
            continue
        if depth == 0 and (
            after_comma
            or (after_value and (is_word or kind.endswith("STRING_START")) and start > spans[-1][1])
        ):
            spans.append([start, end])
        spans[-1][1] = end
        depth += opens - closes
        after_value, after_comma = is_word or closes, False
    return [wrapped[start:end] for start, end in spans]


def _makes_target(callee: Any) -> bool:
    """Classes, and the functions of Python and of codediff, are really called: `Path(...)` is no kernel."""
    scope = callee.__globals__ if inspect.isfunction(getattr(callee, "__func__", callee)) else {}
    package = scope.get("__name__", "").partition(".")[0]  # `__module__` can say "builtins" after an exec
    is_known = package == "codediff" or package in sys.stdlib_module_names
    return inspect.isclass(callee) or inspect.isbuiltin(callee) or is_known


class _Scope(dict[str, Any]):
    """One namespace, since a comprehension cannot see a separate one of locals."""

    def option(self, name: str, text: str, stages: Collection[str]) -> Any:
        """A bare word such as `sass` or `sm_90` stands for itself where a word is expected."""
        takes_word = re.fullmatch(r"(type|arch|route|entry|objective|frontend|language|syntax)(_[12])?", name)
        is_stage = name.startswith("type") and text in stages
        if takes_word and text.isidentifier() and text not in _CONSTANTS and (is_stage or text not in self):
            return text
        return self._evaluate(self._parse(text), text)

    def target(self, text: str) -> Any:
        node = self._parse(text)
        if not isinstance(node, ast.Call):
            return self._callee(node, text)
        callee = self._callee(node.func, text)
        self["__callee__"] = callee if _makes_target(callee) else call(callee)
        return self._evaluate(ast.Call(ast.Name("__callee__", ast.Load()), node.args, node.keywords), text)

    def _callee(self, node: ast.expr, text: str) -> Any:
        if not isinstance(node, ast.Subscript):
            return self._evaluate(node, text)
        base = self._callee(node.value, text)
        is_container = isinstance(base, list | tuple | Mapping | Result)
        self["__base__"] = base if is_container else call(base)
        return self._evaluate(ast.Subscript(ast.Name("__base__", ast.Load()), node.slice, ast.Load()), text)

    def _parse(self, text: str) -> ast.expr:
        try:
            return ast.parse(f"({text}\n)" if text else "", mode="eval").body
        except (SyntaxError, ValueError, RecursionError) as error:
            raise Error(
                f"{text!r} is not a Python expression: {getattr(error, 'msg', error)}.", _USAGE
            ) from None

    def _evaluate(self, node: ast.expr, text: str) -> Any:
        try:
            self._supply_numba_types(node)
            return eval(compile(ast.fix_missing_locations(ast.Expression(node)), "<magic>", "eval"), self)
        except Error:
            raise
        except Exception as error:
            fix = (
                "Run the cell that defines it, or quote it if it is a path."
                if isinstance(error, NameError)
                else "Correct that expression."
            )
            raise Error(f"{text} failed: {type(error).__name__}: {error}.", fix) from None

    def _supply_numba_types(self, node: ast.expr) -> None:
        """`float32[::1]` works without an import."""
        for name in (
            {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
            - self.keys()
            - vars(builtins).keys()
        ):
            if re.fullmatch(r"(u?int|float|complex)\d+|boolean", name):
                from numba.cuda import types

                self[name] = getattr(types, name)
