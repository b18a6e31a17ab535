"""The scheduling bits that ptxas puts in each SASS instruction, from sm_70 on."""

from typing import NamedTuple

from codediff.model.code import Instruction

_NO_SCOREBOARD = 7
LEGEND = (
    "Beside each instruction: the scoreboards that it waits for; R and W, those that it holds until its "
    "operands are read and its result is written; Y if the warp yields; the cycles before the next instruction."
)


class Schedule(NamedTuple):
    stall: int  # cycles
    yields: bool
    writes: int | None  # scoreboards, from 0 to 5
    reads: int | None
    waits: tuple[int, ...]

    def __str__(self) -> str:
        waits = "".join(str(board) if board in self.waits else "-" for board in range(6))
        reads = "--" if self.reads is None else f"R{self.reads}"
        writes = "--" if self.writes is None else f"W{self.writes}"
        return f"{waits} {reads} {writes} {'Y' if self.yields else '-'} {self.stall:2}"

    @property
    def explanation(self) -> str:
        parts = []
        if self.waits:
            boards = " and ".join(map(str, self.waits))
            parts.append(f"It waits until the earlier work on scoreboard {boards} is done.")
        if self.reads is not None:
            parts.append(f"It holds scoreboard {self.reads} until its operands are read.")
        if self.writes is not None:
            parts.append(f"It holds scoreboard {self.writes} until its result arrives.")
        if self.yields:
            parts.append("The scheduler prefers another warp next.")
        cycles = "1 cycle" if self.stall == 1 else f"{self.stall} cycles"
        return " ".join([*parts, f"The warp's next instruction starts no sooner than {cycles} later."])


def schedule_of(instruction: Instruction) -> Schedule | None:
    """The schedule that ptxas planned; None where the text has no encodings."""
    if (bits := instruction.schedule) is None:
        return None
    writes, reads = (None if board == _NO_SCOREBOARD else board for board in (bits >> 5 & 7, bits >> 8 & 7))
    waits = tuple(board for board in range(6) if bits >> 11 + board & 1)
    return Schedule(bits & 15, not bits >> 4 & 1, writes, reads, waits)
