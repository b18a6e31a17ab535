"""The text of a view, as a reader meets it."""

import html
import re


def visible(fragment):
    fragment = re.sub(r"<(style|script)>.*?</\1>", "", fragment, flags=re.DOTALL)
    return html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"</(div|p|small|em|th|tr)>", "\n", fragment))).strip()
