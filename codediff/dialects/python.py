"""Python source, syntax trees, bytecode and Numba's typed IR."""

import re
from collections.abc import Iterator

from pygments.lexer import Lexer
from pygments.lexers.python import PythonLexer

from codediff.dialects.base import Dialect, distinct_names
from codediff.dialects.lexers import IrLexer
from codediff.dialects.ssa import Ssa
from codediff.model.code import Code, Line


class Python(Dialect):
    def lexer(self) -> Lexer:
        return PythonLexer()


class Listed(Dialect):
    """A tree or a list of operations, one to a line."""

    def lexer(self) -> Lexer:
        return IrLexer()


class Typed(Ssa):
    VALUE = re.compile(r"\$[\w.$]+")
    OPCODE = re.compile(
        r"(call|getattr|(?:static_)?[gs]etitem|global|const|arg|branch|jump|return|\w*binop|phi|(?=\S))"
    )

    def lexer(self) -> Lexer:
        return IrLexer()

    def read(self, code: Code) -> Iterator[Line]:
        """The lines, with temporaries and labels renumbered: their names are bytecode offsets, which any edit shifts."""
        lines = [line for line in super().read(code) if not line.text.lstrip().startswith("del ")]
        labels = {
            line.text[6:-1]: f"$L{n}"
            for n, line in enumerate(x for x in lines if x.text.startswith("label "))
        }
        texts = [_without_noise(line.text, labels) for line in lines]
        names = distinct_names(
            (name for text in texts for name in self.VALUE.findall(text) if name[1] != "L"), lambda _: "$t"
        )
        for line, text in zip(lines, texts, strict=True):
            text = self.VALUE.sub(lambda name: names.get(name[0], name[0]).replace("$t$", "$t"), text)
            if text.startswith("label "):
                yield line._replace(text=text[6:], role="label")
            else:
                yield self.line(text, line.raw_index or 0, None, (line.source, ()))


def _without_noise(text: str, labels: dict[str, str]) -> str:
    text = re.sub(
        r" at 0x[0-9a-f]+| from '[^']*'|(?<=Var\()([^,()]+), [^()]*(?=\))", lambda match: match[1] or "", text
    )
    text = re.sub(r"\bbool(\d+)\b", r"$bool\1", text)
    if re.match(r"label |\s+(jump|branch) ", text):
        return re.sub(r"(?<= )\d+\b", lambda number: labels.get(number[0], number[0]), text)
    return text


DIALECTS = {
    "python": Python(),
    "triton": Python(),
    "ast": Listed(),
    "tile": Listed(),
    "bytecode": Listed(),
    "typed": Typed(),
}
