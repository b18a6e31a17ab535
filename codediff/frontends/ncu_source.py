"""Turns the CSV of Nsight Compute's source page into SASS text, a line for each of its rows."""

import csv
import io
import re

from codediff.model.errors import Error

HEADER = r'^(?=.{0,200}\bAddress"? *[,;\t]).{0,200}[,;\t] *"?Source\b.*'
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{1,16}\b")


def to_sass(text: str, name: str) -> str:
    header = re.search(HEADER, text, re.MULTILINE)
    if header is None:
        raise Error(
            f"{name} is not Nsight Compute's source page with SASS: it has no columns Address and Source.",
            "Write it with: ncu --import REPORT --page source --print-source sass --csv",
        )
    delimiter = max(",;\t", key=header[0].count)
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(text), delimiter=delimiter)]
    except csv.Error as error:
        raise Error(f"{name} cannot be read as CSV: {error}.", "Export it again.") from None
    lines, columns, kernel, start = list[str](), list[str](), "kernel", None
    for row in rows:
        cells = dict(zip(columns, row, strict=False))  # of two columns called Source, the SASS is the later
        line = ""
        if row[:1] in (["Kernel Name"], ["Function Name"]) and row[1:]:
            kernel = re.sub(r"\[abi:.*", "", " ".join(row[1].split()))
        elif "Address" in row and "Source" in row:
            columns, start, line = row, None, f"Function:{kernel}"
        elif cells.get("Address", "-") not in ("-", "", "..."):
            if not re.fullmatch(r"(?:0x)?[0-9a-fA-F]{1,16}", cells["Address"]):
                raise Error(
                    f"Row {len(lines) + 1} of {name} has the address {cells['Address'][:40]!r}.",
                    "Export it again; a spreadsheet may have changed it.",
                )
            address = int(cells["Address"], 16)
            start = address if start is None else start
            line = f"/*{abs(address - start):04x}*/ {_relative(cells.get('Source', ''), start)} ;"
        lines.append(line)
    return "\n".join(lines) + "\n"


def _relative(instruction: str, start: int) -> str:
    """Jumps name places in the GPU's memory, which change with each run."""

    def from_start(match: re.Match[str]) -> str:
        place = int(match[0], 16)
        return hex(place - start) if start >= 2**32 and 0 <= place - start < 2**28 else match[0]

    return _ADDRESS.sub(from_start, " ".join(instruction.split()).removesuffix(";"))
