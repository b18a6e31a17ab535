"""What goes with a trial's code when it leaves codediff: its guards, and what was checked."""

from pathlib import Path

from codediff.ir import ptx
from codediff.support.files import write_atomically
from codediff.toolchain.acf import NOTICE
from codediff.tuning.checks import wording
from codediff.tuning.rebuilding import final_module
from codediff.tuning.state import Record, State

_OPENING = "Tuned by codediff: "


def commented_ptx(state: State, record: Record) -> bytes:
    comment = "".join(f"// {line}\n" for line in _description(state, record)).replace("×", "x")
    return ptx.to_ascii(comment + final_module(state, record).text)


def write_companion(exported: Path, state: State, record: Record) -> None:
    """An ACF or a cubin has no room for a comment, so it stands beside them. A file of the user's own stays."""
    companion = exported.with_name(f"{exported.name}.txt")
    if not companion.exists() or companion.read_bytes().startswith(_OPENING.encode()):
        lines = [*_description(state, record), *([NOTICE] if exported.suffix.lower() == ".acf" else [])]
        write_atomically(companion, "".join(f"{line}\n" for line in lines).encode())


def _description(state: State, record: Record) -> list[str]:
    artifact = state.artifact(record)
    lines = [f"{_OPENING}{record.recipe}.", wording.what_was_checked(record)]
    if artifact.guards:
        lines += ["It is right only if all of this holds:", *(f"- {guard}" for guard in artifact.guards)]
    if artifact.relaunch:
        lines.append(f"Its constants need {artifact.relaunch.instead}.")
    if artifact.reshape and record.launch:
        more = [int.from_bytes(data, "little") for data in artifact.reshape.parameters(record.launch)]
        lines.append(f"In place of {record.launch}, launch {record.real_launch},")
        lines.append(f"with {len(more)} more 32-bit arguments: {more}.")
    return [" ".join(line.split()) for line in lines]
