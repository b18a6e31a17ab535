"""The one dispatcher: the first artifact that is sure to fit a call runs, and else the user's own kernel."""

import contextlib
import functools
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from codediff.frontends.launching import UNDECIDED, KernelRaised, Launcher, Packed, reason_for
from codediff.frontends.registry import frontend_named
from codediff.model.artifact import Artifact
from codediff.model.binary import PtxModule
from codediff.model.errors import Error
from codediff.model.launch import Interface, KernelCall
from codediff.runtime.module_state import ModuleState
from codediff.runtime.selection import NO_WINNER, Selector, refusal
from codediff.runtime.shortcuts import Shortcuts
from codediff.toolchain import device
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.driver import PLAIN_SHARED_BYTES, cu, is_capturing
from codediff.toolchain.loaded_binary import WORD, BoundLaunch, LoadedBinary, Parameters

# Asked once, before an artifact's first launch, with that call and its stream. It says why it may never run.
Gate = Callable[[Artifact, Callable[[], KernelCall], int], str | None]

_NOT_YET_CHECKED = "The tuned binary is checked at its first use, which cannot be while a graph is recorded."
# A binary is never unloaded, so all dispatchers share one that has no variables.
_shared_binary = functools.cache(LoadedBinary)


def tuned_kernel(
    interface: Interface,
    module: PtxModule,
    artifacts: Sequence[Artifact],
    baseline: Artifact,
    gate: Gate | None = None,
) -> Any:
    """An object that is launched as the user's kernel is. `module` is the baseline's."""
    launcher = frontend_named(interface.frontend).launcher(interface)
    return launcher.kernel_of(Dispatcher(launcher, module, artifacts, baseline, gate))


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


class Dispatcher:
    """Safe under threads. It needs a GPU only once something is launched."""

    def __init__(
        self,
        launcher: Launcher,
        module: PtxModule,
        artifacts: Sequence[Artifact],
        baseline: Artifact,
        gate: Gate | None = None,
    ) -> None:
        self._launcher, self._artifacts, self._baseline = launcher, tuple(artifacts), baseline
        self.first = artifacts[0] if artifacts else baseline
        self._gate, self._state = gate, ModuleState(launcher, module, baseline.cubin)
        cubin = Cubin(baseline.cubin)
        self._sizes = cubin.parameter_sizes(baseline.entry)
        self._plain_shared = PLAIN_SHARED_BYTES - (cubin.resources(baseline.entry).shared or 0)
        self._parameters = functools.cache(Parameters)
        is_alone = launcher.compiled is None and not launcher.has_original
        self._repeated = (*artifacts, baseline) if is_alone else self._artifacts
        guards = [guard for artifact in self._repeated for guard in artifact.guards]
        self._shortcuts = Shortcuts(launcher, guards, self._sizes, self.selector)
        self._loaded: dict[tuple[int, int], LoadedBinary | str] = {}  # by GPU and artifact; or why it is not
        self._loading = threading.RLock()

    def attempt(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        """Launch one of the artifacts; or launch nothing, and say why. It raises only KernelRaised."""
        try:
            reason = self._state.obstacle or self._shortcuts.take(config, args, kwargs)
            if reason is not UNDECIDED:
                return reason
            return self._serve(self._launcher.pack(config, args, kwargs), self._artifacts)
        except KernelRaised:
            raise
        except Exception as error:  # whatever failed, nothing was launched
            return reason_for(error)

    def launch(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Launch an artifact, else the user's own kernel, else the baseline's binary; or refuse."""
        try:
            if self.attempt(config, args, kwargs) is None:
                return None
            if not self._launcher.has_original:
                return self._launch_baseline(self._launcher.pack(config, args, kwargs))
        except KernelRaised as raised:
            raise raised.error from None
        return self._launcher.run_original(config, args, kwargs)

    def selector(self, parameters: Parameters, layout: Collection[int] = ()) -> Selector:
        """What serves calls that their launcher has put in `parameters`, on the GPU that is current."""
        return Selector(self._repeated, self._bind, parameters, self._sizes, layout)

    def _launch_baseline(self, call: Packed) -> None:
        if self._state.obstacle and not self._state.stays_in_baseline:
            raise Error(
                self._state.obstacle, "Load it together with its kernel: load(path, call(kernel)[...](...))."
            )
        if reason := self._serve(call, (self._baseline,)):
            raise Error(reason, "Tune the kernel for this launch, or give load() the kernel's call too.")

    def _serve(self, call: Packed, artifacts: Sequence[Artifact]) -> str | None:
        current = device.context_device()
        if current is not None and (call.stream or device.gpu_count() == 1):
            return self._serve_on(current, call, artifacts)
        device.require_gpu()
        holder = device.holder_of((low for low, high in call.facts.spans.values() if high > low), current)
        ordinal = device.current_device() if holder is None else holder
        if current is None:  # a new thread: it keeps the context, as it would after CUDA's runtime launched
            cu.CtxSetCurrent(cu.DevicePrimaryCtxRetain(ordinal))
        if current in (None, ordinal):
            return self._serve_on(ordinal, call, artifacts)
        cu.StreamSynchronize(0)  # each GPU has a default stream of its own, and the caller's order must hold
        with device.entered(ordinal):
            reason = self._serve_on(ordinal, call, artifacts)
            if reason is None:
                with KernelRaised.wrapping():
                    cu.StreamSynchronize(self._stream(call))
        return reason

    def _serve_on(self, ordinal: int, call: Packed, artifacts: Sequence[Artifact]) -> str | None:
        reason = NO_WINNER
        for artifact in artifacts:
            objection = artifact.objection(call.facts)
            binary = refusal(objection) if objection else self._load(ordinal, artifact, call)
            if isinstance(binary, str):
                reason = binary
                continue
            try:
                self._run(binary, artifact, call)
                return None
            except Error as error:  # another binary may still fit, as in a cooperative launch
                reason = error.cause
        return reason

    def _run(self, binary: LoadedBinary, artifact: Artifact, call: Packed) -> None:
        facts, stream = call.facts, self._stream(call)
        self._check_shared(call)
        copies = self._state.copies(binary, facts)
        launch, more = artifact.launched_as(facts.launch)
        try:
            values = [
                facts.values[n].to_bytes(size, "little", signed=True) for n, size in enumerate(self._sizes)
            ]
            if len(values) != len(facts.values):
                raise IndexError(f"there are {len(facts.values)}")
        except (IndexError, OverflowError) as error:
            raise Error(
                f"The arguments do not fit the binary's {len(self._sizes)} parameters: {error}.",
                "Tune the kernel again.",
            ) from None
        with contextlib.ExitStack() as around:
            if call.around:
                around.enter_context(call.around(binary))
            for copy in copies:
                cu.MemcpyDtoDAsync(*copy, stream)
            if 0 not in facts.launch.grid:
                parameters = self._parameters((*self._sizes, *map(len, more)))
                parameters.fill(*values, *more)
                binary.launch(launch, parameters, stream)
            with KernelRaised.wrapping():
                around.close()

    def _bind(self, artifact: Artifact, call: Packed) -> tuple[BoundLaunch, bytes] | str:
        ordinal = device.context_device()
        if self._state.obstacle or self._state.is_carried or ordinal is None:
            return self._state.obstacle or UNDECIDED
        if self._is_gated(artifact) and (ordinal, id(artifact)) not in self._loaded:
            return UNDECIDED  # the gate needs the arguments themselves
        binary = self._load(ordinal, artifact, call)
        if isinstance(binary, str):
            return binary
        launch, more = artifact.launched_as(call.facts.launch)
        try:
            self._check_shared(call)
            return binary.bind(launch, self._stream(call)), b"".join(m.ljust(WORD, b"\0") for m in more)
        except Error as error:
            return error.cause

    def _stream(self, call: Packed) -> int:
        return call.stream or self._launcher.default_stream

    def _check_shared(self, call: Packed) -> None:
        if call.facts.launch.shared > self._plain_shared:
            self._launcher.check_large_shared(call.facts.launch.shared)

    def _is_gated(self, artifact: Artifact) -> bool:
        """The kernel's own binary needs no check, even as a winner."""
        return self._gate is not None and replace(artifact, guards=()) != replace(self._baseline, guards=())

    def _load(self, ordinal: int, artifact: Artifact, call: Packed) -> LoadedBinary | str:
        key = ordinal, id(artifact)
        with self._loading:
            if key not in self._loaded:
                if self._is_gated(artifact) and is_capturing(self._stream(call)):
                    return _NOT_YET_CHECKED
                try:
                    device.check_runs_on(artifact.arch, device.require_gpu(ordinal))
                    self._loaded[key] = self._ask_gate(artifact, call) or self._binary(ordinal, artifact)
                except Exception as error:  # it would fail again at every launch
                    self._loaded[key] = reason_for(error)
            return self._loaded[key]

    def _ask_gate(self, artifact: Artifact, call: Packed) -> str | None:
        if self._gate is None or not self._is_gated(artifact):
            return None

        def settled_call() -> KernelCall:
            if call.kernel_call is None:
                raise Error("Its launcher cannot describe a call, so the tuned binary cannot be checked.")
            cu.StreamSynchronize(self._stream(call))
            return replace(call.kernel_call(), variables=self._state.located())

        return self._gate(artifact, settled_call, self._stream(call))

    def _binary(self, ordinal: int, artifact: Artifact) -> LoadedBinary:
        details = self._launcher.interface.details
        load = LoadedBinary if self._state.has_variables else _shared_binary
        return load(
            artifact.cubin, artifact.entry, ordinal, bool(details.get("cooperative")), details.get("carveout")
        )
