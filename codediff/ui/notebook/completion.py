"""Tab completion of stages and option names on a magic's line, beside Python's own."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from IPython.core import completer

from codediff.api import options


def register(shell: Any, own_options: Mapping[str, Collection[str]]) -> None:
    """`own_options` holds, by magic, those that no other takes."""

    def by_context(context: Any) -> dict[str, Any]:
        before = context.text_until_cursor
        start = context.full_text if context.full_text.startswith("%%") else before
        words = _words(start, before, context.token, own_options)
        return {"completions": [completer.SimpleCompletion(word, type="keyword") for word in words]}

    def by_line(token: str) -> list[str]:  # all that IPython 7 tells a matcher
        before = shell.Completer.text_until_cursor
        return _words(before, before, token, own_options)

    matcher = completer.context_matcher()(by_context) if hasattr(completer, "context_matcher") else by_line
    matchers = shell.Completer.custom_matchers
    matchers[:] = [*(other for other in matchers if getattr(other, "__module__", "") != __name__), matcher]


def _words(start: str, before: str, token: str, own_options: Mapping[str, Collection[str]]) -> list[str]:
    magic = re.match(r"\s*(?:\w+\s*=\s*)?%%?(\w+)\s", start)
    in_brackets = sum(map(before.count, "([{")) > sum(map(before.count, ")]}"))
    if not magic or magic[1] not in own_options or in_brackets:
        return []
    names = {*options.all_option_names(), *own_options[magic[1]]}
    names |= {f"{name}_{side}" for name in names for side in "12" if token.startswith(name)}
    stages = options.all_stages() if magic[1].startswith("code_") else ()
    return [word for word in (*stages, *(f"{name}=" for name in sorted(names))) if word.startswith(token)]
