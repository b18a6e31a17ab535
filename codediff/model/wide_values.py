"""A kernel's float64 values, and what each is made from."""

from dataclasses import dataclass, field

from codediff.model.code import Source


@dataclass(eq=False)
class WideValue:
    source: Source | None
    inputs: list["WideValue"] = field(default_factory=list, repr=False)
    widens: bool = False  # it takes in a float32 value, and nobody asked for that
    cause: str | None = None  # why it is float64, if not through its inputs: "the literal 0.1"
    weak_cause: str | None = None  # the same, but it counts only where nothing else explains the type
    is_argument: bool = False
    is_meant: bool = False  # the author wrote a cast, or keeps it in float64 memory
