"""Gives other values to the constants of CUDA C++: macros, `constexpr`s and a kernel's template arguments."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from codediff.model.errors import Error, unknown

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_TEMPLATE = r"\btemplate\s*<([^;{{}}]*?)>[^;{{}}<>]*?__global__[^;{{}}]*?\b{}\s*\("


class Program(NamedTuple):
    text: str
    flags: tuple[str, ...]
    kernel: str  # as C++ names it: "scale<float, 4>"


def with_values(program: Program, values: Mapping[str, Any]) -> Program:
    """Every line keeps its number."""
    for name, value in values.items():
        program = _with_value(program, name, _literal(name, value))
    return program


def _with_value(program: Program, name: str, value: str) -> Program:
    text, flags, kernel = program
    code = _COMMENT.sub(" ", text)
    parameters = _template_parameters(code, kernel)
    if name in parameters:
        given = _split(kernel[kernel.index("<") + 1 : kernel.rindex(">")])
        arguments = {**parameters, **dict(zip(parameters, given, strict=False)), name: value}
        return Program(text, flags, f"{kernel.partition('<')[0]}<{', '.join(arguments.values())}>")

    def replacement(match: re.Match[str]) -> str:
        return f"{match[1]} {value}" + "\n" * match[2].count("\n")

    if not name.isidentifier():
        raise Error(f"{name!r} is no name in C++.", "Name a macro, a constexpr or a template parameter.")
    text, defines = re.subn(
        rf"(?m)^([ \t]*#[ \t]*define[ \t]+{name})(?![\w(])((?:\\\n|(?!/\*).)*)", replacement, text
    )
    text, constants = re.subn(rf"(\bconst(?:expr)?\b[\w\s:]*\b{name}\s*=)([^;,]*)(?=;)", replacement, text)
    kept = _without_define(flags, name)
    if kept == flags and (defines or constants):
        return Program(text, flags, kernel)
    if kept == flags and not re.search(rf'\b{name}\b|#\s*include\s*"', code):
        raise unknown("constant", name, (*parameters, *re.findall(r"#\s*define\s+(\w+)(?![\w(])", code)))
    return Program(text, (*kept, f"-D{name}={value}"), kernel)


def _literal(name: str, value: Any) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if re.search(r"[\n;\\]", text):
        raise Error(
            f"The value of {name} is {value!r}.", "Give a number, or a C++ expression or type on one line."
        )
    return text


def _without_define(flags: Sequence[str], name: str) -> tuple[str, ...]:
    joined = re.sub(r"(?m)^(-D|--define-macro)\n", "-D", "\n".join(flags)).split("\n")
    kept = tuple(flag for flag in joined if not re.match(rf"(-D ?|--define-macro=){name}(=|$)", flag))
    return tuple(flags) if len(kept) == len(joined) else kept


def _template_parameters(code: str, kernel: str) -> dict[str, str]:
    """Each name, with its default."""
    short = kernel.partition("<")[0].rpartition("::")[2]
    match = re.search(_TEMPLATE.format(re.escape(short)), code) if "<" in kernel else None
    declared = (parameter.partition("=") for parameter in _split(match[1] if match else ""))
    return {re.findall(r"\w+", head)[-1]: default.strip() for head, _, default in declared}


def _split(text: str) -> list[str]:
    """Splits text at the commas outside all brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "<(") - (character in ">)")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]
