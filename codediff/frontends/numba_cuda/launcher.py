"""Calls of a Numba kernel: typed by Numba's own dispatcher, and packed as it packs them."""

import contextlib
import ctypes
import functools
import struct
import types as python_types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from cuda.core import ObjectCode
from numba.cuda import dispatcher, types, typing
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.cudadrv.devicearray import DeviceNDArray

from codediff.frontends.launching import Launcher, Loaded, Packed, Run, unlike_tuned
from codediff.frontends.numba_cuda import arguments, signatures
from codediff.frontends.recompile import is_library
from codediff.model.artifact import Artifact
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.guards import LaunchFacts, ThreadsAtMost
from codediff.model.launch import Interface, KernelCall
from codediff.toolchain.device import gpu_count
from codediff.toolchain.driver import PLAIN_SHARED_BYTES, cu, function_attribute

_launch = functools.lru_cache(256)(Launch)
_DOUBLE, _WORD = struct.Struct("<d"), struct.Struct("<q")


class Live(NamedTuple):
    kernel: Any  # our own compile of it
    dispatcher: Any  # the user's; None for a plain function
    is_same_code: bool  # false if options were given that the user's dispatcher lacks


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
    kernel, own, _ = interface.live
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

    def __init__(self, interface: Interface, compiled: Any = None) -> None:
        super().__init__(interface, compiled)
        self._kernel = compiled or (interface.live and interface.live.kernel)
        self._dispatcher = interface.live and interface.live.dispatcher
        if interface.details["needs_source"] and self._kernel is None:
            raise Error(
                "This kernel reports exceptions or has extensions, which a saved result does not hold.",
                "Load it together with its kernel: load(path, call(kernel)[grid, block](...)).",
            )
        self._known = compiled and _Overload(compiled.argument_types, self)
        self._typed = TunedKernel(self)
        self._reports_exceptions = bool(self._kernel and self._kernel.debug)
        self.extensions = self._kernel.extensions if self._kernel else []

    _prepare_args = dispatcher._Kernel._prepare_args  # it reads `extensions`, and calls itself

    def pack(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        if self._known:
            overload, (grid, block, stream, shared) = self._known, config
        else:
            if config.pre_launch_callbacks:
                raise Error("The launch has callbacks, which expect Numba's own kernel.")
            grid, block, stream, shared = config.griddim, config.blockdim, config.stream, config.sharedmem
            overload = self._typed.overload_for(args)
        values: list[int] = []
        copies_back: list[Callable[[], Any]] = []
        for argtype, value in zip(overload.argument_types, args, strict=True):
            kind = None if self.extensions else type(value)
            if kind is DeviceNDArray:  # the usual arguments take a short cut
                view = value._strided_memory_view_shim
                values += 0, 0, view.size, view.dtype.itemsize, view.ptr or 0, *view.shape, *value.strides
            elif kind is int and argtype is types.int64 and -(2**63) <= value < 2**63:
                values.append(value)
            elif kind is float and argtype is types.float64:
                values += _WORD.unpack(_DOUBLE.pack(value))
            else:
                raw: list[Any] = []
                self._prepare_args(argtype, value, stream, copies_back, raw)
                values += map(_as_integer, raw)
        facts = LaunchFacts(
            _launch(grid, block, shared), values, {} if self.extensions else overload.spans(values)
        )
        handle = int(stream.handle) if stream else 0
        if copies_back or self._reports_exceptions:
            return Packed(facts, handle, functools.partial(self._around, handle, copies_back))
        return Packed(facts, handle)

    @property
    def has_original(self) -> bool:
        return self._dispatcher is not None and self.interface.live.is_same_code

    def run_original(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self._dispatcher.call(args, config)

    def address_of(self, variable: str) -> int | None:
        if self.compiled is None and self._dispatcher is None:
            return None
        return int(cu.LibraryGetGlobal(self._own_function().module.handle, variable.encode())[0])

    def check_large_shared(self, size: int) -> None:
        """Numba never asks the driver for more, but its user may have."""
        if gpu_count() and (self.compiled is not None or self._dispatcher is not None):
            own = self._own_function()
            limit = function_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")
            if size <= cu.KernelGetAttribute(limit, own.handle, own.device.id):
                return
        raise Error(
            f"With {size:,} bytes of dynamic shared memory the kernel has over 48 KB, which Numba cannot launch.",
            "Use less shared memory.",
        )

    def kernel(self, run: Run, first: Artifact) -> Any:
        self._typed.run, self._typed.first = run, first
        return self._typed

    def tuned_types_for(self, args: Sequence[Any], given: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """The types that were tuned for, if Numba would run their code for these arguments."""
        if self._dispatcher is not None and not self._dispatcher._can_compile:
            with contextlib.suppress(TypeError):  # no declared signature fits, as Numba will say
                given = tuple(_resolve(self._dispatcher, *args).argument_types)
        elif not self.has_original:
            return signatures.sure_conversion(self.interface, given, self._typed.typingctx)
        return given if signatures.key(given) == self.interface.signature else None

    def _own_function(self) -> Any:
        """The user's kernel as Numba loads it, with its set-up callbacks run."""
        argtypes = self._kernel.argument_types
        own = self.compiled or self._dispatcher.overloads.get(argtypes) or self._dispatcher.compile(argtypes)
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
                prefix = "In function {!r}, file {}, line {}, {}".format(*place, thread) if place else thread
                raise kind(*((f"{prefix}: {given[0]}", *given[1:]) if given else (prefix,)))
        for copy_back in copies_back:
            copy_back()


class TunedKernel(dispatcher.CUDADispatcher):  # type: ignore[misc]
    """A dispatcher of Numba's, so that it is launched and asked about as any kernel is. It compiles nothing."""

    run: Run
    first: Artifact | None = None

    def __init__(self, launcher: NumbaLauncher) -> None:
        super().__init__(
            _placeholder(launcher.interface.details["name"], len(launcher.interface.signature)), {}
        )
        self._launcher = launcher

    def call(self, args: Sequence[Any], launch_config: Any) -> None:
        self.run(launch_config, args, {})

    def overload_for(self, args: Sequence[Any]) -> "_Overload":
        if len(args) != len(self._launcher.interface.signature):
            raise unlike_tuned(self._launcher.interface, f"is given {len(args)} arguments")
        overload: _Overload = _resolve(self, *args)
        return overload

    def _compile_for_args(self, *args: Any) -> "_Overload":
        """Numba calls this for argument types that have no overload."""
        try:
            given = tuple(map(self.typeof_pyval, args))
        except (ValueError, NotImplementedError) as error:
            raise unlike_tuned(self._launcher.interface, f"an argument has no type: {error}") from None
        if given not in self.overloads:
            tuned = self._launcher.tuned_types_for(args, given)
            if tuned is None:
                raise unlike_tuned(
                    self._launcher.interface, f"is called with ({', '.join(signatures.key(given))})"
                )
            with dispatcher.global_compiler_lock:  # of two equal overloads, Numba would take neither
                if given not in self.overloads:
                    self.add_overload(_Overload(tuned, self._launcher), given)
        overload: _Overload = self.overloads[given]
        return overload

    def forall(self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> Any:
        """The default block is the one that was tuned for."""
        bounds = (
            g.threads for g in (self.first.guards if self.first else ()) if isinstance(g, ThreadsAtMost)
        )
        tuned = self._launcher.interface.details.get("threads") or next(bounds, 0)
        return super().forall(ntasks, tpb or tuned, stream, sharedmem)

    def specialize(self, *args: Any) -> Self:
        """`forall` calls it, and Numba's own would compile the placeholder."""
        try:
            self.overload_for(args)
        except Error:
            if not self._launcher.has_original:
                raise
            return self._launcher._dispatcher.specialize(*args)  # type: ignore[no-any-return]
        return self


class _Overload:
    """Stands where Numba's compiled kernel does. Questions about the code go to the preferred binary."""

    objectmode, entry_point = False, None

    def __init__(self, argtypes: tuple[Any, ...], launcher: NumbaLauncher) -> None:
        self.argument_types, self.spans, self._launcher = argtypes, arguments.Spans(argtypes), launcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._as_numbas, name)

    @functools.cached_property
    def _as_numbas(self) -> Any:
        first, details = self._launcher._typed.first, self._launcher.interface.details
        assert first is not None
        library = CUDACodeLibrary(None, first.entry, entry_name=first.entry)
        library._cubin_cache[library._ensure_cc(None)] = ObjectCode.from_cubin(first.cubin)
        signature = typing.signature(types.void, *self.argument_types)
        return dispatcher._Kernel._rebuild(
            details["cooperative"],
            first.entry,
            signature,
            library,
            False,
            False,
            None,
            [],
            details["carveout"],
        )


_resolve = dispatcher._dispatcher.Dispatcher._cuda_call  # the overload that a launch would take


def _as_integer(raw: Any) -> int:
    if isinstance(raw, ctypes._SimpleCData):
        return int.from_bytes(bytes(raw), "little", signed=True)
    return int(raw or 0)


def _placeholder(name: str, count: int) -> Any:
    """The dispatcher learns the number of arguments from a Python function. Compiling this one fails."""
    names = tuple(f"argument_{index}" for index in range(count))
    code = (lambda: print).__code__.replace(
        co_names=("a_tuned_kernel_can_only_be_launched",),
        co_name=name,
        co_argcount=count,
        co_nlocals=count,
        co_varnames=names,
    )
    return python_types.FunctionType(code, {"__name__": __name__})
