"""The lines to paste to see a finding's fix as a diff, and to time it."""

from collections.abc import Mapping
from typing import Any

from codediff.render.blocks import Target
from codediff.toolchain.device import gpu_count


def lines(fix: Mapping[str, Any] | None, target: Target | None) -> list[str]:
    """Each runs as it stands. Outside a notebook no magic does, so there a comment names the options."""
    if not fix:
        return []
    named = {"edits_2" if name == "edits" else name: value for name, value in fix.items()}
    options = [f"{name}={value!r}".replace("'", '"') for name, value in named.items()]
    if target is None:
        return [f"# To try it, give code_diff or bench: {', '.join(options)}"]
    words = " ".join((*options, target.text))
    timing = f"%cuda_bench {words}" if gpu_count() else f"# With a GPU: %cuda_bench {words}"
    return [f"%code_diff sass {words}", *([timing] if target.can_be_launched else [])]
