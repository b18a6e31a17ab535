"""Turns the CSV of Nsight Compute's source page into SASS text, a line for each of its rows."""

import csv
import io
import re

from codediff.model.errors import Error

_COLUMN = r'(?=(?:.{{0,2000}}[,;\t])? *"?(?i:{})"? *(?:[,;\t]|$))'
HEADER = f"^{_COLUMN.format('Address')}{_COLUMN.format('Source')}.*"
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{1,16}\b")


def to_sass(text: str, name: str) -> str:
    not_the_page = Error(
        f"{name} is not Nsight Compute's source page with SASS: it has no rows under Address and Source.",
        "Write it with: ncu --import REPORT --page source --print-source sass --csv",
    )
    if (header := re.search(HEADER, text, re.MULTILINE)) is None:
        raise not_the_page
    delimiter = max(",;\t", key=header[0].count)
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(text), delimiter=delimiter)]
    except csv.Error as error:
        raise Error(f"{name} cannot be read as CSV: {error}.", "Export it again.") from None
    lines, columns, kernel, start = list[str](), list[str](), "kernel", None
    for row in rows:
        cells = dict(zip(columns, row, strict=False))  # of two columns called Source, the SASS is the later
        line = ""
        titles = [cell.lower() for cell in row]
        if {"kernel name", "function name"}.intersection(titles):
            names = (cell for cell in row if cell and cell.lower() not in ("kernel name", "function name"))
            kernel = re.sub(r"\[abi:.*", "", " ".join(next(names, kernel).split()))
        elif "address" in titles and "source" in titles:
            columns, start, line = titles, None, f"Function:{kernel}"
        elif cells.get("address", "-") not in ("-", "", "..."):
            if not re.fullmatch(r"(?:0x)?[0-9a-fA-F]{1,16}", cells["address"]):
                raise Error(
                    f"Row {len(lines) + 1} of {name} has the address {cells['address'][:40]!r}.",
                    "Export it again; a spreadsheet may have changed it.",
                )
            address = int(cells["address"], 16)
            start = address if start is None else start
            line = f"/*{abs(address - start):04x}*/ {_relative(cells.get('source', ''), start)} ;"
        lines.append(line)
    if not any(line.startswith("/*") for line in lines):
        raise not_the_page
    return "\n".join(lines) + "\n"


def _relative(instruction: str, start: int) -> str:
    """Jumps name places in the GPU's memory, which change with each run."""

    def from_start(match: re.Match[str]) -> str:
        place = int(match[0], 16)
        return hex(place - start) if start >= 2**32 and 0 <= place - start < 2**28 else match[0]

    return _ADDRESS.sub(from_start, " ".join(instruction.split()).removesuffix(";"))
