"""What a saved search must satisfy beyond its types, so that nothing fails or does harm after it is loaded."""

import re
from collections.abc import Iterable

from codediff.model.binary import Build
from codediff.model.guards import MultipleOf
from codediff.toolchain.cubin import Cubin
from codediff.tuning.state import State

# Trials are built again on request. These options of ptxas steer its code, and name no file and no program.
_SWITCHES = """
allow-expensive-optimizations compile-only c compiler-annotations annotate device-debug g disable-warnings w
disable-optimizer-constants disable-optimizer-consts dont-merge-basicblocks no-bb-merge extensible-whole-program ewp
g-tensor-memory-access-check g-tmem-access-check gno-tensor-memory-access-check gno-tmem-access-check
generate-line-info lineinfo legacy-bar-warp-wide-behavior make-errors-visible-at-exit optimize-float-atomics
opt-fp-atomics override-directive-values preserve-relocs return-at-end ret-end sp-bounds-check verbose v
warning-as-error Werror
"""
_WITH_VALUES = """
Ofast-compile Ofc allow-expensive-optimizations def-load-cache dlcm def-store-cache dscm force-load-cache flcm
force-store-cache fscm device-function-maxrregcount func-maxrregcount device-stack-protector entry e fmad machine m
maxntid maxrregcount minnctapersm opt-level O position-independent-code pic register-usage-level regUsageLevel
regAllocOptLevel sanitize split-compile
"""
_ALLOWED = re.compile(
    rf"--?(?:(?:{'|'.join(_WITH_VALUES.split())})[=\0][\w,$]+|[Om]\d+"
    rf"|{'|'.join(_SWITCHES.split())}|(?:suppress|warn)-[a-z-]+)\0"
)


def validate(state: State) -> None:
    """A ValueError says what is wrong."""
    records = (state.baseline, *state.records)
    if [record.number for record in records] != list(range(len(records))):
        raise ValueError("its trials are not numbered in order")
    if not re.fullmatch(r"ptxas \d+(\.\d+)*", state.ptxas):
        raise ValueError("it names a program")
    if state.confirmation and not 0 <= state.confirmation.number < len(records):
        raise ValueError("its winner is no trial")
    if not state.baseline.build or not state.best.build:
        raise ValueError("a binary is missing")
    identities = {record.identity for record in records if record.status != "duplicate"}
    if any(record.identity not in identities for record in records):
        raise ValueError("a duplicate has no original")
    for record in records:
        _check_flags((*(record.module or state.module).flags, *record.recipe.ptxas_options))
        if record.reshape and record.real_launch and min(record.real_launch.extents) < 1:
            raise ValueError(f"no GPU takes its launch {record.real_launch}")
        if record.build:
            _check_guards(record.build)


def _check_flags(flags: Iterable[str]) -> None:
    if others := _ALLOWED.sub("", "".join(f"{flag}\0" for flag in flags)):
        first = others.partition("\0")[0]
        raise ValueError(f"it gives ptxas the option {first[:60]!r}, which a file may not")


def _check_guards(build: Build) -> None:
    count = len(Cubin(build.cubin or b"").parameter_sizes(build.entry)) if build.guards else 0
    for guard in build.guards:
        if any(not 0 <= index < count for index in guard.parameters):
            raise ValueError(f"a guard says that {guard}, and the kernel has {count} parameters")
        if isinstance(guard, MultipleOf) and guard.divisor < 1:
            raise ValueError(f"a guard says that {guard}")
