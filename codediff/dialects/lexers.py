"""Pygments lexers for the languages that Pygments lacks, or reads with errors."""

from typing import Any, ClassVar

from pygments.lexer import RegexLexer, bygroups
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text, Whitespace

_Rules = dict[str, list[Any]]
_NUMBER = (r"(?:0[xXfFdD][0-9a-fA-F]+|\d+(?:\.\d*)?(?:[eE][+-]?\d+)?)U?\b", Number)
_STRING = (r'"(?:[^"\\\n]|\\.)*"', String)
_SPACE = (r"[^\S\n]+|\n", Whitespace)
_PUNCTUATION = (r"[,;:()\[\]{}]", Punctuation)
_OPERATOR = (r"[-+*/|!~&^<>=?@`#%.]", Operator)
_C_COMMENT = (r"//[^\n]*|/\*(?s:.*?)\*/", Comment)


class SassLexer(RegexLexer):
    name = "NVIDIA SASS"
    aliases = ["nvidia-sass", "cuda-sass"]  # noqa: RUF012 - `sass` is the CSS language
    tokens: ClassVar[_Rules] = {
        "root": [
            (
                r"^([ \t]*)(/\*[0-9a-f]+\*/[ \t]*)?(@!?U?P\w+[ \t]+)?([A-Z][A-Z0-9_]+)((?:\.\w+)*)(?![\w:])",
                bygroups(Whitespace, Comment, Name.Decorator, Keyword, Keyword.Type),
            ),
            (r"^;[^\n]*", Comment),
            _PUNCTUATION,
            (
                r"(U?[RP](?:\d+|[ZT])|S?B\d+|SR_\w+|SRZ|PR)\b((?:\.\w+)*)",
                bygroups(Name.Variable, Keyword.Type),
            ),
            _SPACE,
            _NUMBER,
            _C_COMMENT,
            (r"\.L[\w.$]*|[\w.$]+(?=:)", Name.Label),
            (r"(?:INF|Q?S?NAN)\b", Number),
            (r"\.\w[\w.$]*", Keyword.Pseudo),
            (r"[\w$][\w.$]*", Name),
            _STRING,
            _OPERATOR,
        ]
    }


class PtxLexer(RegexLexer):
    name = "NVIDIA PTX"
    aliases = ["nvidia-ptx"]  # noqa: RUF012
    tokens: ClassVar[_Rules] = {
        "root": [
            (
                r"(?:^|(?<=[{;]))([ \t]*)(@!?[%\w$]+\s+)?([a-z]\w*)((?:\.[\w:]+)*)(?=[\s;])",
                bygroups(Whitespace, Name.Decorator, Keyword, Keyword.Type),
            ),
            _PUNCTUATION,
            (r"%[\w$]+(?:\.[xyzw]\b)?", Name.Variable),
            _SPACE,
            _NUMBER,
            _C_COMMENT,
            (r"\$L[\w$]*|[\w$]+(?=:(?!:))", Name.Label),
            (r"\.(?:[busf]\d+|pred|v\d)\b", Keyword.Type),
            (r"\.\w[\w:]*", Keyword.Pseudo),
            (r"[\w$]+", Name),
            _STRING,
            _OPERATOR,
        ]
    }


class AmdgcnLexer(RegexLexer):
    name = "AMDGCN"
    aliases = ["amdgcn"]  # noqa: RUF012
    tokens: ClassVar[_Rules] = {
        "root": [
            (r"(?:;|//)[^\n]*", Comment),
            (r"(?s:\.amdgpu_metadata.*?\.end_amdgpu_metadata)", Text),
            (r"^([ \t]*)([a-z]+_\w+)(?![\w:])", bygroups(Whitespace, Keyword)),
            (
                r"(?:[vsa]|ttmp)(?:\d+\b|\[\d+:\d+\])|(?:vcc|exec)(?:_lo|_hi)?\b|(?:m0|scc|off|null)\b",
                Name.Variable,
            ),
            _PUNCTUATION,
            _SPACE,
            _NUMBER,
            (r"\.L[\w.$]*|^[\w.$]+(?=:)", Name.Label),
            (r"\.\w[\w.$]*", Keyword.Pseudo),
            (r"[\w$][\w.$]*", Name),
            _STRING,
            _OPERATOR,
        ]
    }


class SpirvLexer(RegexLexer):
    name = "SPIR-V"
    aliases = ["spirv", "spvasm"]  # noqa: RUF012
    tokens: ClassVar[_Rules] = {
        "root": [
            _SPACE,
            (r";[^\n]*", Comment),
            (r"%[\w.]+", Name.Variable),
            (r"Op[A-Z]\w*", Keyword),
            (r"0x[0-9a-f.]+p[+-]\d+", Number),
            _NUMBER,
            (r'"(?:[^"\\]|\\.)*"', String),
            (r"\w+", Keyword.Type),
            _OPERATOR,
        ]
    }


class IrLexer(RegexLexer):
    """LLVM IR, MLIR and Numba's IR alike. It knows their shapes and not their keywords, so new ones lex."""

    name = "Compiler IR"
    tokens: ClassVar[_Rules] = {
        "root": [
            (r"^([ \t]+)((?:tail )?[A-Za-z_][\w.]*)(?![\w.]| =|=)", bygroups(Whitespace, Keyword)),
            (r"(?<== )(?:tail )?[a-z_][\w.]*", Keyword),
            _SPACE,
            (r"(?:;|//)[^\n]*", Comment),
            (r'[%$](?:"[^"\n]*"|[\w.$-]+)', Name.Variable),
            (r'@(?:"[^"\n]*"|[\w.$-]+)|\^\w+', Name.Label),
            (
                r"(?:[iuf]\d+|bf16|float\d*|u?int\d+|double|half|ptr|void|index|tensor|memref|array)\b",
                Keyword.Type,
            ),
            _NUMBER,
            _STRING,
            _PUNCTUATION,
            (r"\w[\w.]*", Name),
            (r"[-+*/|!~&^<>=?@`#%.$'\\]", Operator),
        ]
    }


class NativeLexer(RegexLexer):
    name = "CPU assembly"
    tokens: ClassVar[_Rules] = {
        "root": [
            (r"(?:#\s|//)[^\n]*", Comment),
            (r"^([ \t]+)([a-z][\w.]*)(?![\w:])", bygroups(Whitespace, Keyword)),
            (r"%?(?:[xyz]mm\d+|r\d+[dwb]?|[re]?(?:[abcd][xlh]|[sd]il?|[bs]pl?|ip)|k[0-7])\b", Name.Variable),
            _PUNCTUATION,
            _SPACE,
            _NUMBER,
            (r"\.L[\w.$]*|^[\w.$]+(?=:)", Name.Label),
            (r"\.\w[\w.$]*", Keyword.Pseudo),
            (r"\w[\w.$]*", Name),
            _STRING,
            (r"\$", Operator),
            _OPERATOR,
        ]
    }
