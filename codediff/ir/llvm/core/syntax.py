"""The pieces of LLVM's text: names, types, and the keywords around them."""

import re

from codediff.ir.llvm.core import types

NAME = r'(?:"[^"]*"|[-\w.$]+)'  # after % or @
_SIMPLE_TYPE = re.compile(rf"(?:void|ptr|i\d+|{'|'.join(types.FLOATS)})\b|%{NAME}")
_KEYWORD = re.compile(r"(align \d+|[a-z_]\w*(?:\([^()]*\))?) ")
_SUFFIX = re.compile(r" ?addrspace\(\d+\)|\*| ?(?=\()")
_ATTRIBUTES = re.compile(r"(?:(?:no\w+|signext|zeroext|immarg|readonly|writeonly|align \d+) )*")


class Unreadable(Exception):
    """The code has something that the IR cannot express. The message says what, and begins with "it"."""


def unquoted(name: str) -> str:
    return name.strip('"')


def leading_words(text: str) -> tuple[list[str], str]:
    """The keywords before the first type, such as `nsw` or a predicate, and the rest of the text."""
    words = []
    while not _SIMPLE_TYPE.match(text) and (word := _KEYWORD.match(text)):
        words.append(word[1])
        text = text[word.end() :]
    return words, text


def leading_type(text: str) -> tuple[str, str]:
    """The type that the text begins with, and the rest of the text."""
    end = simple.end() if (simple := _SIMPLE_TYPE.match(text)) else _closing(text, 0)
    while suffix := _SUFFIX.match(text, end):
        end = suffix.end() if suffix[0].strip() else _closing(text, suffix.end())
    type = re.sub(r"(?<=\{) | (?=\})", "", text[:end])  # as llvmlite spells a struct
    return type, text[end:].strip()


def typed(text: str) -> tuple[str, str]:
    """An operand's type and value, without the attributes between them."""
    type, rest = leading_type(text)
    return type, _ATTRIBUTES.sub("", rest, count=1)


def _closing(text: str, start: int) -> int:
    """Where the bracket that opens at `start` has closed."""
    depth = 0
    for at in range(start, len(text)):
        depth += (text[at] in "[({<") - (text[at] in "])}>")
        if not depth and at > start:
            return at + 1
        if not depth:
            break
    raise ValueError(f"no type begins {text[:40]}")
