"""Calls of a Numba kernel: typed by Numba's own dispatcher, and packed as it packs them."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from numba.cuda.dispatcher import _Kernel

from codediff.frontends.common.recompile import is_library
from codediff.frontends.launching import Launcher, Loaded, Packed, Tuned
from codediff.frontends.numba.gpu import arguments, signatures
from codediff.frontends.numba.gpu.launch.quick import Target, own_target, resolve
from codediff.frontends.numba.gpu.launch.tuned_kernel import Overload, TunedKernel
from codediff.frontends.routes import Route
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.guards import LaunchFacts
from codediff.model.launch import Interface, KernelCall
from codediff.toolchain.device import gpu_count
from codediff.toolchain.driver import PLAIN_SHARED_BYTES, cu, function_attribute


class Live(NamedTuple):
    kernel: Any  # our own compile of it
    dispatcher: Any  # the user's; None for a plain function
    is_same_code: bool  # false if options were given that the user's dispatcher lacks
    has_diverged: Callable[[], bool]  # whether the dispatcher's compile of this signature is other code


def interface_of(frontend: str, name: str, live: Live, launch: Launch | None) -> Interface:
    kernel, own = live.kernel, live.dispatcher
    declared = own.overloads if own is not None and not own._can_compile else ()
    referenced = kernel.library.referenced_objects.values()
    details = {
        "name": name,
        "cooperative": kernel.cooperative,
        "carveout": kernel.shared_memory_carveout,
        "declared_signatures": [list(signatures.key(argtypes)) for argtypes in declared],
        "needs_source": bool(kernel.debug or kernel.extensions),
        "holds_addresses": any(hasattr(value, "__cuda_array_interface__") for value in referenced),
        "threads": launch and launch.threads,
    }
    return Interface(frontend, signatures.key(kernel.argument_types), details, live)


def kernel_call(
    interface: Interface, launch: Launch, values: Mapping[str, Any], static_shared: int
) -> KernelCall:
    kernel, own = interface.live.kernel, interface.live.dispatcher
    has_callbacks = not all(map(is_library, kernel.library._setup_functions))
    if interface.details["holds_addresses"] or (has_callbacks and (own is None or not gpu_count())):
        raise Error(
            f"{interface.details['name']} uses a global device array or a set-up callback, which exist in this "
            "process only.",
            "Pass the array as an argument, so that it can be copied to the measuring process.",
        )
    if static_shared + launch.shared > PLAIN_SHARED_BYTES:
        NumbaLauncher(interface).check_large_shared(launch.shared)
    parameters = arguments.parameters(kernel.argument_types, values)
    return KernelCall(launch, parameters, kernel.cooperative, kernel.shared_memory_carveout)


class NumbaLauncher(Launcher):
    """Its `config` is Numba's launch configuration; below Numba's dispatch, (grid, block, stream, shared)."""

    default_stream = 0  # Numba launches through the same bindings

    def __init__(self, interface: Interface, compiled: Any = None) -> None:
        super().__init__(interface, compiled)
        self._kernel = compiled or (interface.live and interface.live.kernel)
        self.dispatcher = interface.live and interface.live.dispatcher
        if interface.details["needs_source"] and self._kernel is None:
            raise Error(
                "This kernel reports exceptions or has extensions, which a saved result does not hold.",
                "Load it together with its kernel: load(path, call(kernel)[grid, block](...)).",
            )
        self._known = compiled and Overload(compiled.argument_types, self)
        # The user's compile that was last seen, and whether it differs.
        self._compared: tuple[Any, bool] = None, False
        self._reports_exceptions = bool(self._kernel and self._kernel.debug)
        self.extensions = self._kernel.extensions if self._kernel else []

    @functools.cached_property
    def typed(self) -> TunedKernel:
        return TunedKernel(self)

    _prepare_args = _Kernel._prepare_args  # it reads `extensions`, and calls itself

    def pack(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        if self._known:
            overload, (grid, block, stream, shared) = self._known, config
        else:
            if config.pre_launch_callbacks:
                raise Error("The launch has callbacks, which expect Numba's own kernel.")
            grid, block, stream, shared = config.griddim, config.blockdim, config.stream, config.sharedmem
            overload = self.typed.overload_for(args)
            if reason := self.divergence():
                raise Error(reason)
        raw: list[Any] = []
        copies_back: list[Callable[[], Any]] = []
        for argtype, value in zip(overload.argument_types, args, strict=True):
            self._prepare_args(argtype, value, stream, copies_back, raw)
        values = list(map(_as_integer, raw))
        facts = LaunchFacts(
            Launch(grid, block, shared), values, {} if self.extensions else overload.spans(values)
        )
        handle = int(stream.handle) if stream else 0
        has_more = copies_back or self._reports_exceptions
        around = functools.partial(self._around, handle, copies_back) if has_more else None
        return Packed(facts, handle, around, lambda: self._kernel_call(overload, facts.launch, args))

    def _kernel_call(self, overload: Overload, launch: Launch, args: Sequence[Any]) -> KernelCall:
        details, named = self.interface.details, {f"argument{n}": value for n, value in enumerate(args, 1)}
        parameters = arguments.parameters(overload.argument_types, named)
        return KernelCall(launch, parameters, details["cooperative"], details.get("carveout"))

    @property
    def has_original(self) -> bool:
        return self.dispatcher is not None and self.interface.live.is_same_code

    def run_original(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self.dispatcher.call(args, config)

    def divergence(self) -> str | None:
        own = self.dispatcher.overloads.get(self._kernel.argument_types) if self.has_original else None
        seen, differs = self._compared
        if own is not seen:
            _, differs = self._compared = own, own is not None and self.interface.live.has_diverged()
        return (
            "Your kernel was compiled with other globals or device functions than those that were tuned."
            if differs
            else None
        )

    def address_of(self, variable: str) -> int | None:
        if self.compiled is None and self.dispatcher is None:
            return None
        return int(cu.LibraryGetGlobal(self._own_function().module.handle, variable.encode())[0])

    def check_large_shared(self, size: int) -> None:
        """Numba never asks the driver for more, but its user may have."""
        if gpu_count() and (self.compiled is not None or self.dispatcher is not None):
            own = self._own_function()
            limit = function_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")
            if size <= cu.KernelGetAttribute(limit, own.handle, own.device.id):
                return
        raise Error(
            f"With {size:,} bytes of dynamic shared memory the kernel has over 48 KB, which Numba cannot launch.",
            "Use less shared memory.",
        )

    def kernel_of(self, tuned: Tuned) -> Any:
        self.typed.tuned = tuned
        return self.typed

    def target_for(self, args: Sequence[Any], tuned: Route) -> Target | None:
        """How to repeat a launch of the tuned kernel that has just been made."""
        try:
            argtypes = None if self.divergence() else self.typed.overload_for(args).argument_types
        except Error:
            argtypes = None
        if argtypes is None:
            return own_target(self.dispatcher, args, lambda _: Route()) if self.has_original else None
        if self._reports_exceptions or self.extensions:
            return None
        own = self.dispatcher.overloads.get(argtypes) if self.has_original else None
        return Target(argtypes, tuned, None if own and own.launch_config_sensitive else own, self._kernel)

    def tuned_types_for(self, args: Sequence[Any], given: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """The types that were tuned for, if Numba would run their code for these arguments."""
        if self.dispatcher is not None and not self.dispatcher._can_compile:
            with contextlib.suppress(TypeError):  # no declared signature fits, as Numba will say
                given = tuple(resolve(self.dispatcher, *args).argument_types)
        elif not self.has_original:
            return signatures.sure_conversion(self.interface, given, self.typed.typingctx)
        return given if signatures.key(given) == self.interface.signature else None

    def _own_function(self) -> Any:
        """The user's kernel as Numba loads it, with its set-up callbacks run."""
        argtypes = self._kernel.argument_types
        own = self.compiled or self.dispatcher.overloads.get(argtypes) or self.dispatcher.compile(argtypes)
        return own.library.get_cufunc()

    @contextlib.contextmanager
    def _around(self, stream: int, copies_back: list[Callable[[], Any]], binary: Loaded) -> Iterator[None]:
        def read(name: str) -> int:
            number = ctypes.c_int()
            cu.MemcpyDtoH(ctypes.addressof(number), binary.address_of(f"{binary.entry}__{name}__", 4), 4)
            return number.value

        if self._reports_exceptions:
            cu.MemsetD32Async(binary.address_of(f"{binary.entry}__errcode__", 4), 0, 1, stream)
        yield
        if self._reports_exceptions:
            cu.StreamSynchronize(stream)
            if code := read("errcode"):
                thread = " ".join(
                    f"{name}={[read(name + axis) for axis in 'zyx']}" for name in ("tid", "ctaid")
                )
                kind, given, place = self._kernel.call_helper.get_exception(code)
                prefix = thread
                if place:  # in Numba's own words
                    prefix = f"In function {place[0]!r}, file {Path(place[1]).absolute()}, line {place[2]}, {thread}"
                raise kind(*((f"{prefix}: {given[0]}", *given[1:]) if given else (prefix,)))
        for copy_back in copies_back:
            copy_back()


def _as_integer(raw: Any) -> int:
    if isinstance(raw, ctypes._SimpleCData):
        return int.from_bytes(bytes(raw), "little", signed=True)
    return int(raw or 0)
