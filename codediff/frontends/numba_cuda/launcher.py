"""Launches a finished binary through Numba's own dispatcher, so that it behaves as any kernel does."""

import functools
import operator
import re
import types as python_types
from collections.abc import Sequence
from typing import Any, Self

from cuda.core import LaunchConfig, ObjectCode, launch
from numba.cuda import dispatcher, types, typing
from numba.cuda.codegen import CUDACodeLibrary

from codediff.frontends.numba_cuda.arguments import Spans
from codediff.model.artifact import Artifact
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.guards import LaunchFacts, ThreadsAtMost
from codediff.model.launch import Interface
from codediff.toolchain.device import require_gpu_for

_MOST_REMEMBERED = 1024


class TunedKernel(dispatcher.CUDADispatcher):  # type: ignore[misc]
    def __init__(self, interface: Interface, variants: Sequence[Artifact]) -> None:
        if interface.details["needs_source"] and interface.live is None:
            raise Error(
                "This kernel reports exceptions or has extensions, which a saved result does not hold.",
                "Load it together with its kernel: load(path, call(kernel)[grid, block](...)).",
            )
        super().__init__(_placeholder(interface.details["name"], len(interface.signature)), {})
        self._interface, self._variants = interface, variants

    def compile(self, argtypes: tuple[Any, ...]) -> Any:
        """Numba calls this the first time that it sees these argument types."""
        require_gpu_for(self._variants[0].arch)
        if argtypes not in self.overloads:
            self.add_overload(_Selector(self._interface, self._variants, self._fit(argtypes)), argtypes)
        return self.overloads[argtypes]

    def forall(self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> Any:
        """The default block is the one that was tuned for."""
        tuned = next((g.threads for g in self._variants[0].guards if isinstance(g, ThreadsAtMost)), 0)
        return super().forall(ntasks, tpb or tuned, stream, sharedmem)

    def specialize(self, *args: Any) -> Self:
        """`forall` calls it, and Numba's own would compile the placeholder."""
        self._compile_for_args(*args)
        return self

    def _fit(self, given: tuple[Any, ...]) -> tuple[Any, ...]:
        fitted = []
        for argtype, name in zip(given, self._interface.signature, strict=True):
            wanted = argtype if str(argtype) == name else _parse_type(name)
            conversion = wanted and self.typingctx.can_convert(argtype, wanted)
            # A declared signature converts as Numba would. Otherwise Numba would compile other code.
            if wanted != argtype and not (
                conversion and (self._interface.details["declared"] or _widens(wanted))
            ):
                raise Error(
                    f"{self.__name__} was tuned for ({', '.join(self._interface.signature)}), "
                    f"and is called with ({', '.join(map(str, given))}).",
                    "Pass arguments of those types, or tune it again for these.",
                )
            fitted.append(wanted)
        return tuple(fitted)


class _Selector:
    """Stands where Numba's compiled kernel does, and runs the first variant that fits each launch."""

    objectmode, entry_point, launch_config_sensitive = False, None, False

    def __init__(self, interface: Interface, variants: Sequence[Artifact], argtypes: tuple[Any, ...]) -> None:
        self._choices = [(variant, _load(interface, variant, argtypes)) for variant in variants]
        self._general = self._choices[-1][1]
        keyword = "is_cooperative" if dispatcher.CUDA_CORE_GE_1_0 else "cooperative_launch"
        # Numba builds this anew for each launch; keeping it pays for checking the variant.
        self._config = functools.lru_cache(64)(
            functools.partial(LaunchConfig, **{keyword: self._general.cooperative})
        )
        self._argtypes, self._spans = argtypes, Spans(argtypes)
        self._arrays_in = operator.itemgetter(*self._spans.indices) if self._spans.indices else len
        self._remembered: dict[Any, Any] = {}  # the choice for a block and arrays

    def __getattr__(self, name: str) -> Any:
        return getattr(self._choices[0][1], name)

    def launch(self, args: Any, grid: Any, block: Any, stream: Any, shared: int) -> None:
        prepare = self._general._prepare_args
        copies_back: list[Any] = []
        values: list[Any] = []
        for argtype, value in zip(self._argtypes, args, strict=True):
            prepare(argtype, value, stream, copies_back, values)
        key = grid, block, self._arrays_in(values)
        chosen = self._remembered.get(key) or self._choose(key, Launch(grid, block, shared), values)
        if chosen.debug:  # its own launch also fetches exceptions
            chosen.launch(args, grid, block, stream, shared)
            return
        launch(
            stream,
            self._config(grid=grid, block=block, shmem_size=shared),
            chosen._codelibrary.get_cufunc().kernel,
            *values,
        )
        for copy_back in copies_back:
            copy_back()

    def _choose(self, key: Any, asked: Launch, values: list[Any]) -> Any:
        facts = LaunchFacts(asked, values, self._spans(values))
        fitting = (kernel for variant, kernel in self._choices if not variant.objection(facts))
        if len(self._remembered) >= _MOST_REMEMBERED:
            self._remembered.clear()
        self._remembered[key] = chosen = next(fitting, self._general)
        return chosen


def _load(interface: Interface, variant: Artifact, argtypes: tuple[Any, ...]) -> Any:
    live, details = interface.live, interface.details
    library = CUDACodeLibrary(None, variant.entry, entry_name=variant.entry)
    library._cubin_cache[library._ensure_cc(None)] = ObjectCode.from_cubin(variant.cubin)
    kernel = dispatcher._Kernel._rebuild(
        cooperative=details["cooperative"],
        name=variant.entry,
        signature=typing.signature(types.void, *argtypes),
        codelibrary=library,
        debug=bool(live and live.debug),
        lineinfo=False,
        call_helper=live and live.call_helper,
        extensions=live.extensions if live else [],
        shared_memory_carveout=details["carveout"],
    )
    kernel.bind()
    return kernel


def _widens(wanted: Any) -> bool:
    """Code for an array of any layout is right for a contiguous one."""
    return isinstance(wanted, types.Array) and wanted.layout == "A"


def _parse_type(name: str) -> Any:
    """A number's or a plain array's type from its printed name, else None."""
    if match := re.fullmatch(r"(readonly )?array\((\w+), (\d+)d, ([CFA])\)", name):
        element = _parse_type(match[2])
        return element and types.Array(element, int(match[3]), match[4], readonly=bool(match[1]))
    found = getattr(types, "boolean" if name == "bool" else name, None)
    return found if isinstance(found, types.Number | types.Boolean) else None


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
