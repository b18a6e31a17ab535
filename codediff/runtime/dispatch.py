"""The one dispatcher: the first artifact that is sure to fit a call runs, and else the user's own kernel."""

import contextlib
import operator
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from codediff.frontends.launching import Launcher, Packed
from codediff.frontends.registry import frontend_named
from codediff.model.artifact import Artifact
from codediff.model.binary import PtxModule
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.guards import LaunchFacts
from codediff.model.launch import Interface
from codediff.runtime.binary import LoadedBinary
from codediff.runtime.module_state import ModuleState
from codediff.runtime.shortcuts import Shortcuts, Unknown
from codediff.toolchain import device
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.driver import PLAIN_SHARED_BYTES, DriverError, cu

_MOST_REMEMBERED = 1024
_NOTHING = contextlib.nullcontext()


def tuned_kernel(
    interface: Interface, module: PtxModule, artifacts: Sequence[Artifact], baseline: Artifact
) -> Any:
    """An object that is launched as the user's kernel is. `module` is the baseline's."""
    launcher = frontend_named(interface.frontend).launcher(interface)
    dispatcher = Dispatcher(launcher, module, artifacts, baseline)
    return launcher.kernel(dispatcher.launch, artifacts[0] if artifacts else baseline)


def caveat(interface: Interface, module: PtxModule, cubin: bytes | None) -> str | None:
    """What a user should know of the tuned kernel before a search, if anything."""
    try:
        launcher = frontend_named(interface.frontend).launcher(interface)
    except Error:  # there is no tuned kernel to speak of
        return None
    state = ModuleState(launcher, module, cubin)
    if reason := launcher.divergence():
        return f"{reason} So `kernel` launches yours. Run the kernel's cell again, and tune that."
    if state.obstacle:
        return f"{state.obstacle} So `kernel` launches the original. To gain, pass that data as an argument."
    if state.is_carried:
        return "`kernel` copies the module's variables from the original before each launch, which the times leave out."
    return None


class _Choice(NamedTuple):
    binary: LoadedBinary
    launch: Launch
    more_values: tuple[int, ...]


class Dispatcher:
    """Safe under threads. It needs a GPU only once something is launched."""

    def __init__(
        self, launcher: Launcher, module: PtxModule, artifacts: Sequence[Artifact], baseline: Artifact
    ) -> None:
        self._launcher, self._artifacts, self._baseline = launcher, tuple(artifacts), baseline
        self._state = ModuleState(launcher, module, baseline.cubin)
        self._plain_shared = PLAIN_SHARED_BYTES - (
            Cubin(baseline.cubin).resources(baseline.entry).shared or 0
        )
        guards = [guard for artifact in (*artifacts, baseline) for guard in artifact.guards]
        read = sorted({index for guard in guards for index in guard.parameters})
        self._values_read = operator.itemgetter(*read) if read else None
        self._shortcuts = Shortcuts(launcher, guards)
        first = self._artifacts[0].guards if self._artifacts else ()
        self._guards_on = {index: [guard for guard in first if index in guard.parameters] for index in read}
        # For a launch and its arrays, values with which the first artifact served them.
        self._held: dict[Any, tuple[Any, _Choice]] = {}
        self._choices: dict[Any, _Choice | str] = {}  # by all that the guards read
        self._loaded: dict[tuple[int, bytes], LoadedBinary] = {}
        self._loading = threading.Lock()

    def attempt(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        """Launch one of the artifacts; or launch nothing, and say why."""
        if self._state.obstacle:
            return self._state.obstacle
        outcome = self._shortcuts.take(config, args, kwargs)
        if not isinstance(outcome, Unknown):
            return outcome
        try:
            call = self._launcher.pack(config, args, kwargs)
        except Error as error:
            return error.cause
        return self._serve(call, self._artifacts, outcome)

    def launch(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Launch an artifact, else the user's own kernel, else the baseline's binary; or refuse."""
        if self.attempt(config, args, kwargs) is None:
            return None
        if self._launcher.has_original:
            return self._launcher.run_original(config, args, kwargs)
        call = self._launcher.pack(config, args, kwargs)
        if self._state.obstacle and not self._state.stays_in_baseline:
            raise Error(
                self._state.obstacle, "Load it together with its kernel: load(path, call(kernel)[...](...))."
            )
        if reason := self._serve(call, (self._baseline,), Unknown()):
            raise Error(reason, "Tune the kernel for this launch, or give load() the kernel's call too.")
        return None

    def _serve(self, call: Packed, artifacts: tuple[Artifact, ...], sketched: Unknown) -> str | None:
        current = device.context_device()
        if current is not None and (call.stream or device.gpu_count() == 1):
            return self._serve_on(current, call, artifacts, sketched)
        device.require_gpu()
        holder = device.holder_of((low for low, high in call.facts.spans.values() if high > low), current)
        ordinal = device.current_device() if holder is None else holder
        if ordinal == current:
            return self._serve_on(ordinal, call, artifacts, sketched)
        if current is None:  # a new thread: it keeps the context, as it would after CUDA's runtime launched
            cu.CtxSetCurrent(cu.DevicePrimaryCtxRetain(ordinal))
            return self._serve_on(ordinal, call, artifacts, Unknown())
        cu.StreamSynchronize(0)  # each GPU has a default stream of its own, and the caller's order must hold
        with device.entered(ordinal):
            reason = self._serve_on(ordinal, call, artifacts, Unknown())
            cu.StreamSynchronize(0)
        return reason

    def _serve_on(
        self, ordinal: int, call: Packed, artifacts: tuple[Artifact, ...], sketched: Unknown
    ) -> str | None:
        facts, stream, around = call
        choice = self._remembered_choice(ordinal, facts, artifacts)
        if isinstance(choice, str):
            self._shortcuts.remember(sketched, facts, lambda _: choice)
            return choice
        binary, launch, more_values = choice
        try:
            if facts.launch.shared > self._plain_shared:
                self._launcher.check_large_shared(facts.launch.shared)
            copies = self._state.copies(binary, facts) if self._state.is_carried else ()
        except Error as error:
            return error.cause
        with around(binary) if around else _NOTHING:
            for copy in copies:
                cu.MemcpyDtoDAsync(*copy, stream)
            if 0 in facts.launch.grid:
                return None
            try:
                binary.launch(launch, [*facts.values, *more_values], stream)
            except DriverError as error:  # the user's own binary may still fit, as in a cooperative launch
                if around:  # its hooks must not run twice
                    raise
                return error.cause
        if sketched.key is not None and not (around or copies):
            self._shortcuts.remember(
                sketched, facts, lambda forms: binary.repeater(launch, forms, more_values, stream)
            )
        return None

    def _remembered_choice(
        self, ordinal: int, facts: LaunchFacts, artifacts: tuple[Artifact, ...]
    ) -> _Choice | str:
        key: tuple[Any, ...] = ordinal, artifacts is self._artifacts, facts.launch
        if self._values_read:
            key = key, self._values_read(facts.values), *facts.spans.items()
        choice = self._choices.get(key)
        if choice is None and self._artifacts and artifacts[0] is self._artifacts[0]:
            choice = self._held_before(ordinal, facts)
        if choice is None:
            if len(self._choices) >= _MOST_REMEMBERED:
                self._choices.clear()
                self._held.clear()
            choice = self._choices[key] = self._choose(ordinal, facts, artifacts)
        return choice

    def _held_before(self, ordinal: int, facts: LaunchFacts) -> _Choice | None:
        """Often only a loop's counter is new, and then a few of a hundred guards need to be asked again."""
        earlier, choice = self._held.get((ordinal, facts.launch, *facts.spans.items()), (None, None))
        if earlier is None:
            return None
        changed = (
            guards for index, guards in self._guards_on.items() if facts.values[index] != earlier[index]
        )
        return choice if all(guard.holds(facts) for guards in changed for guard in guards) else None

    def _choose(self, ordinal: int, facts: LaunchFacts, artifacts: tuple[Artifact, ...]) -> _Choice | str:
        reasons = []
        for artifact in artifacts:
            if objection := artifact.objection(facts):
                reasons.append(f"The tuned binary is right only if {objection}.")
                continue
            try:
                binary = self._load(ordinal, artifact)
            except Error as error:
                reasons.append(error.cause)
                continue
            launch, more = artifact.launched_as(facts.launch)
            choice = _Choice(
                binary, launch, tuple(int.from_bytes(data, "little", signed=True) for data in more)
            )
            if self._artifacts and artifact is self._artifacts[0] and not artifact.relaunch:
                self._held[ordinal, facts.launch, *facts.spans.items()] = facts.values, choice
            return choice
        return reasons[-1] if reasons else "No binary was faster than the kernel's own."

    def _load(self, ordinal: int, artifact: Artifact) -> LoadedBinary:
        details = self._launcher.interface.details
        with self._loading:
            if (ordinal, artifact.cubin) not in self._loaded:
                device.check_runs_on(artifact.arch, device.require_gpu(ordinal))
                self._loaded[ordinal, artifact.cubin] = LoadedBinary(
                    artifact, ordinal, bool(details.get("cooperative")), details.get("carveout")
                )
            return self._loaded[ordinal, artifact.cubin]
