"""C++ that a compiler wrote, with `#line` directives: Slang's Metal, and the CUDA of CuPy and Warp."""

import re
from collections.abc import Iterator

from pygments.lexer import Lexer
from pygments.lexers.c_cpp import CppLexer

from codediff.dialects.base import Dialect, locator
from codediff.model.code import Code, Line


class GeneratedCpp(Dialect):
    def lexer(self) -> Lexer:
        return CppLexer()

    def read(self, code: Code) -> Iterator[Line]:
        locate, file, line = locator(code), "", 0
        for index, row in enumerate(code.text.split("\n")):
            if match := re.match(r'\s*#line (\d{1,9})(?: "(.*)")?', row):
                file, line = match[2] or file, int(match[1])
                continue
            if row.strip():
                yield Line(row.rstrip(), locate(file, line) if file else None, raw_index=index)
            line += 1


DIALECTS = dict.fromkeys(("msl", "cuda"), GeneratedCpp())
