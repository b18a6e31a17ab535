"""A picture of one request: which lane touches which word of a sector, or of a bank."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from codediff.analysis.warps.traffic import BANK_WIDTH, BANKS, SECTOR

if TYPE_CHECKING:
    from codediff.analysis.accesses import Lanes

_MOST_ROWS = 8
_WORDS = SECTOR // BANK_WIDTH  # in a sector
_SECTORS_IN_A_ROW = 4
_USED = "background:rgba(43,131,246,.38)"
_CELL = "padding:0;width:19px;min-width:19px;text-align:center;font-size:10px;line-height:16px"
_BORDER = "border:1px solid rgba(128,128,128,.35)"


class _Picture(NamedTuple):
    caption: str
    heading: list[str]
    rows: list[tuple[str, list[str | None]]]  # a label, then a lane or "" for each word, and None for a gap


def as_html(lanes: "Lanes") -> str:
    """Its styles are inline, so that they hold where a notebook drops the style sheet."""

    def cell(text: str | None) -> str:
        look = "" if text is None else f";{_BORDER};{_USED}" if text else f";{_BORDER}"
        return f'<td style="{_CELL}{look}">{text or ""}</td>'

    def row(label: str, cells: str) -> str:
        return f'<tr><td style="padding:0 6px 0 0;font-size:10px;white-space:nowrap">{label}</td>{cells}</tr>'

    picture = _picture(lanes)
    heading = "".join(f'<td style="{_CELL}"><small>{text}</small></td>' for text in picture.heading)
    rows = [row("bank", heading)] if heading else []
    rows += (row(label, "".join(map(cell, cells))) for label, cells in picture.rows)
    table = f'<table class=lanes style="margin-left:0;border-collapse:collapse">{"".join(rows)}</table>'
    return f"{table}<small>{picture.caption}</small>"


def as_text(lanes: "Lanes") -> Iterator[str]:
    picture = _picture(lanes)
    rows = [("bank", list[str | None](picture.heading))] if picture.heading else []
    for label, cells in (*rows, *picture.rows):
        words = "".join(" |" if text is None else f"{text or '.':>3}" for text in cells)
        yield f"{label:>7}{words}" if picture.heading else words


def caption(lanes: "Lanes") -> str:
    return _picture(lanes).caption


def _picture(lanes: "Lanes") -> _Picture:
    users: dict[int, int] = {}  # the first lane to touch each word
    for lane, offset in enumerate(lanes.offsets):
        for byte in range(offset, offset + lanes.size, BANK_WIDTH) if offset is not None else ():
            users.setdefault(byte // BANK_WIDTH, lane)
    return _banks(users) if lanes.space == "shared" else _sectors(users)


def _sectors(users: dict[int, int]) -> _Picture:
    sectors = sorted({word // _WORDS for word in users})
    rows: list[tuple[str, list[str | None]]] = []
    for start in range(0, len(sectors), _SECTORS_IN_A_ROW):
        cells: list[str | None] = []
        for sector in sectors[start : start + _SECTORS_IN_A_ROW]:
            cells += [*(str(users.get(sector * _WORDS + word, "")) for word in range(_WORDS)), None]
        rows.append(("", cells[:-1]))
    text = f"The costliest request's {len(sectors)} sectors of {SECTOR} bytes, word by word. A number is the lane that uses it."
    return _Picture(text, [], rows)


def _banks(users: dict[int, int]) -> _Picture:
    queues = defaultdict(list)
    for word, lane in users.items():
        queues[word % BANKS].append(str(lane))
    depth = max(map(len, queues.values()))
    rows: list[tuple[str, list[str | None]]] = [
        (f"pass {turn + 1}", ["".join(queues[bank][turn : turn + 1]) for bank in range(BANKS)])
        for turn in range(min(depth, _MOST_ROWS))
    ]
    more = f" There are {depth - _MOST_ROWS} more passes." if depth > _MOST_ROWS else ""
    text = f"The costliest request's lanes, each under its bank. A bank serves one word in a pass.{more}"
    return _Picture(text, [str(bank) for bank in range(BANKS)], rows)
