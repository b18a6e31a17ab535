"""For a call that launches several kernels, of which one is shown."""

from collections.abc import Sequence

from codediff.model.errors import Error, unknown


def choose_kernel(caller: str, names: Sequence[str], entry: str | None) -> tuple[int, tuple[str, ...]]:
    """The position of the kernel that `entry` names, else of the first; and a note for the header.

    Kernels of one name are labelled `name`, `name#2` and so on.
    """
    if not names:
        raise Error(f"{caller} launches no kernel on these arguments.", "Give it arrays that are not empty.")
    labels = [f"{name}#{names[: n + 1].count(name)}".removesuffix("#1") for n, name in enumerate(names)]
    if entry is None:
        return 0, (f"entry= shows its other kernels: {', '.join(labels[1:])}",) if labels[1:] else ()
    if entry not in labels:
        raise unknown("kernel", entry, labels)
    return labels.index(entry), ()
