"""A folder of saved results, one file a kernel, and which of them belong to a kernel that is being launched."""

import contextlib
import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from codediff.frontends.interception import Launched
from codediff.frontends.registry import frontend_named
from codediff.ir.ptx.digest import code_digest
from codediff.model.binary import PtxModule
from codediff.model.errors import Error
from codediff.model.job import Call, Job
from codediff.pipeline.compilation import Compilation
from codediff.support.cache import digest
from codediff.toolchain import device
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.driver import cu
from codediff.tuning.saved import loading
from codediff.tuning.state import State

SUFFIX = ".tuning"
_ASSERTION_FILE = re.compile(r"(\.b8 assertFile_\d+)\[\d+\] = \{[^}]*\};")
_UNTIMED_GAIN = 10e-6  # the seconds that a winner is taken to save, if it was chosen for its spills


class Store(NamedTuple):
    states: list[State]
    damaged: dict[str, str]  # why, by the file's name


def prepare(folder: str | os.PathLike[str]) -> Path:
    """Makes the store's folder before a search, so that none is lost to one that cannot be written."""
    path = _path(folder)
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise Error(
            f"Results cannot be kept in {folder}: {error.strerror}.", "Name a folder that can be written to."
        ) from None
    return path


def file_name(state: State) -> str:
    """A later search of the same kernel, for the same GPU and objective, takes the file's place."""
    name = re.sub(r"\W+", "_", state.name.partition("(")[0], flags=re.ASCII).strip("_")[:60] or "kernel"
    gpu = state.setup.gpu if state.setup else state.module.arch
    key = digest(_identity(state), *state.interface.signature, gpu, state.objective)
    return f"{name}-{key[:8]}{SUFFIX}"


def read(folder: str | os.PathLike[str]) -> Store:
    path = _path(folder)
    try:
        files = sorted(file for file in path.iterdir() if file.suffix.lower() in (SUFFIX, ".json"))
    except OSError as error:
        raise Error(
            f"The folder {folder} cannot be read: {error.strerror}.",
            "Name the folder that tune(run, store=...) or `codediff run --tune` wrote.",
        ) from None
    store = Store([], {})
    for file in (file for file in files if not file.name.startswith(".")):
        try:
            store.states.append(loading.read(file))
        except Error as error:
            store.damaged[file.name] = error.cause
    return store


def results_for(launched: Launched, states: list[State]) -> list[State]:
    """Those that may stand in for this kernel, fastest first. Raises Error with the reason if there is none."""
    call = launched.call
    states = [state for state in states if launched.name in (state.name, state.module.entry)]
    if isinstance(call, Call):
        states = [state for state in states if _takes(state, call)]
    if not states or not isinstance(call, Call):
        raise Error("The folder has no result for it.")
    ordinal = device.current_device()
    states = _left([s for s in states if _is_for(s, ordinal)], _other_gpu(states[0]))
    tuned_for = ", ".join(states[0].interface.signature)
    compared = [(state, _is_same_code(launched, call, state)) for state in states]
    _left(
        [state for state, is_same in compared if is_same is not None],
        f"It was tuned for other types or constants: ({tuned_for}).",
    )
    states = _left(
        [state for state, is_same in compared if is_same],
        "Its code, its options or its compiler have changed since it was tuned.",
    )
    states = _left(
        [state for state in states if state.recommended.number],
        states[0].best.obstacle or "The search found nothing better than the kernel's own binary.",
    )
    states = _left(
        [state for state in states if _repays(state, launched.cost)],
        f"Its winner saves less than the {launched.cost * 1e6:.0f} µs that serving it would cost the host.",
    )
    return sorted(
        states, key=lambda s: s.confirmation.speedup.estimate if s.confirmation else 0, reverse=True
    )


def _is_same_code(launched: Launched, call: Call, state: State) -> bool | None:
    """Whether the program would run the result's baseline; None if the result is for another signature."""
    if launched.binary and launched.fits:
        if not launched.fits(state.interface):
            return None
        cubin, entry = launched.binary()
        return Cubin(cubin).identity(entry) == _identity(state)
    # Its compiler does not give the binary out, so it is built again.
    options = launched.options_for(state.interface) if launched.options_for else {}
    compilation = Compilation(Job(call, platform="cuda", overrides=options))
    if compilation.frontend.interface().signature != state.interface.signature:
        return None
    if _ASSERTION_FILE.search(state.module.text):
        return _wherever_compiled(compilation.module) == _wherever_compiled(state.module)
    build = compilation.build()
    return Cubin(build.cubin or b"").identity(build.entry) == _identity(state)


def _wherever_compiled(module: PtxModule) -> tuple[str, str, tuple[str, ...]]:
    """A module's identity without the path in its assertions, which for Inductor leads into the user's cache."""
    return code_digest(_ASSERTION_FILE.sub(r"\1[1];", module.text), module.entry), module.arch, module.flags


def _repays(state: State, cost: float) -> bool:
    before, after = state.baseline.time, state.recommended.time
    return not cost or cost < (before - after if before and after else _UNTIMED_GAIN)


def _left(states: list[State], reason: str) -> list[State]:
    if not states:
        raise Error(reason)
    return states


def _takes(state: State, call: Call) -> bool:
    with contextlib.suppress(Error):  # a front end that is not installed here launches nothing
        return frontend_named(state.interface.frontend).accepts(Job(call))
    return False


def _is_for(state: State, ordinal: int) -> bool:
    """A gain that was measured on one model of GPU may be a loss on another."""
    if device.require_gpu(ordinal).rstrip("af") != state.module.arch.rstrip("af"):
        return False
    name = cu.DeviceGetName(256, cu.DeviceGet(ordinal)).partition(b"\0")[0].decode().strip()
    return state.setup is None or state.setup.gpu == name


def _other_gpu(state: State) -> str:
    return f"It was tuned for another GPU: {state.setup.gpu if state.setup else state.module.arch}."


def _identity(state: State) -> str:
    build = state.baseline.build
    assert build is not None and build.cubin is not None
    return Cubin(build.cubin).identity(build.entry)


def _path(folder: str | os.PathLike[str]) -> Path:
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise Error(f"The store is {folder!r}.", "Give the path of a folder.")
    return Path(folder).expanduser()
