"""Labels that tell kernels of one name apart. A capture, its table and its tuning all use the same ones."""

from collections import Counter
from collections.abc import Sequence


def full_label(name: str, variant: str) -> str:
    """A kernel's name with its variant, which is a signature, a config or an architecture."""
    return f"{name} ({variant})" if variant else name


def unique_labels(kernels: Sequence[tuple[str, str]]) -> list[str]:
    """Each kernel's name; with its variant if others have that name, and with a number if that is not enough."""
    names, seen = Counter(name for name, _ in kernels), Counter[str]()
    labels = []
    for name, variant in kernels:
        label = full_label(name, variant) if names[name] > 1 else name
        seen[label] += 1
        labels.append(f"{label} #{seen[label]}" if seen[label] > 1 else label)
    return labels
