"""Tab completion of stages and option names on a magic's line, beside Python's own."""

import re
from typing import Any

from IPython.core import completer

from codediff.ui.notebook.signatures import SIGNATURES


def register(shell: Any) -> None:
    def by_context(context: Any) -> dict[str, Any]:
        before = context.text_until_cursor
        start = context.full_text if context.full_text.startswith("%%") else before
        words = _words(start, before, context.token)
        return {"completions": [completer.SimpleCompletion(word, type="keyword") for word in words]}

    def by_line(token: str) -> list[str]:  # all that IPython 7 tells a matcher
        before = shell.Completer.text_until_cursor
        return _words(before, before, token)

    matcher = completer.context_matcher()(by_context) if hasattr(completer, "context_matcher") else by_line
    matchers = shell.Completer.custom_matchers
    matchers[:] = [*(other for other in matchers if getattr(other, "__module__", "") != __name__), matcher]


def _words(start: str, before: str, token: str) -> list[str]:
    magic = re.match(r"\s*(?:\w+\s*=\s*)?%%?(\w+)\s", start)
    in_brackets = sum(map(before.count, "([{")) > sum(map(before.count, ")]}"))
    if not magic or magic[1] not in SIGNATURES or in_brackets:
        return []
    signature = SIGNATURES[magic[1]]
    names = signature.options()
    names |= {name for name in signature.sided_options() if token.startswith(name[:-2])}
    stages = signature.stages() if magic[1].startswith("code_") else ()
    return [word for word in (*stages, *(f"{name}=" for name in sorted(names))) if word.startswith(token)]
