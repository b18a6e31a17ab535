"""What users hold as a tuned Numba kernel. It also remembers which argument types are the tuned ones."""

import functools
import types as python_types
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from cuda.core import ObjectCode
from numba.cuda import dispatcher, types, typing
from numba.cuda.codegen import CUDACodeLibrary

from codediff.frontends.launching import Tuned, unlike_tuned
from codediff.frontends.numba.gpu import arguments, signatures
from codediff.frontends.numba.gpu.launch.quick import QuickForAll, QuickLauncher, resolve
from codediff.frontends.routes import Route
from codediff.model.errors import Error
from codediff.model.guards import ThreadsAtMost

if TYPE_CHECKING:
    from codediff.frontends.numba.gpu.launch.launcher import NumbaLauncher


class TunedKernel(dispatcher.CUDADispatcher):  # type: ignore[misc]
    """A dispatcher of Numba's, so that it is launched and asked about as any kernel is. It compiles nothing."""

    tuned: Tuned

    def __init__(self, launcher: "NumbaLauncher") -> None:
        super().__init__(
            _placeholder(launcher.interface.details["name"], len(launcher.interface.signature)), {}
        )
        self._launcher, self._forall = launcher, QuickForAll(dispatcher.ForAll.__call__)
        self._quick = QuickLauncher(
            self if launcher.dispatcher is None else launcher.dispatcher,
            lambda args, config: self.tuned.launch(config, args, {}),
            lambda args: launcher.target_for(args, Route(self.tuned)),
        )

    def call(self, args: Sequence[Any], launch_config: Any) -> None:
        self._quick.call(args, launch_config)

    def overload_for(self, args: Sequence[Any]) -> "Overload":
        if len(args) != len(self._launcher.interface.signature):
            raise unlike_tuned(self._launcher.interface, f"is given {len(args)} arguments")
        overload: Overload = resolve(self, *args)
        return overload

    def _compile_for_args(self, *args: Any) -> "Overload":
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
                    self.add_overload(Overload(tuned, self._launcher), given)
        overload: Overload = self.overloads[given]
        return overload

    def forall(self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> Any:
        """The default block is the one that was tuned for."""
        bounds = (guard.threads for guard in self.tuned.first.guards if isinstance(guard, ThreadsAtMost))
        tuned = self._launcher.interface.details.get("threads") or next(bounds, 0)
        forall = super().forall(ntasks, tpb or tuned, stream, sharedmem)
        return lambda *args: self._forall.call(forall, args)

    def specialize(self, *args: Any) -> Self:
        """`forall` calls it, and Numba's own would compile the placeholder."""
        try:
            self.overload_for(args)
        except Error:
            if not self._launcher.has_original:
                raise
            return self._launcher.dispatcher.specialize(*args)  # type: ignore[no-any-return]
        return self


class Overload:
    """Stands where Numba's compiled kernel does. Questions about the code go to the preferred binary."""

    objectmode, entry_point = False, None

    def __init__(self, argtypes: tuple[Any, ...], launcher: "NumbaLauncher") -> None:
        self.argument_types, self.spans, self._launcher = argtypes, arguments.Spans(argtypes), launcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._as_numbas, name)

    @functools.cached_property
    def _as_numbas(self) -> Any:
        first, details = self._launcher.typed.tuned.first, self._launcher.interface.details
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
