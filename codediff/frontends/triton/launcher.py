"""Calls of a Triton kernel: keyed by Triton's own binder, or by what a saved result holds."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from codediff.frontends.launching import Launcher, Packed, Sketch, place_of, unlike_tuned
from codediff.frontends.triton import arguments as triton_arguments
from codediff.frontends.triton.autotuning import Wrapped
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.guards import LaunchFacts
from codediff.model.launch import Interface, KernelCall, Scalar

SCHEDULING = ("num_warps", "num_stages", "maxnreg")  # options that never change what a kernel means
_FORMATS = {"i1": "?", "u1": "?", "i32": "i", "i64": "q", "u64": "Q", "fp32": "f", "fp64": "d"}


class Live(NamedTuple):
    """What a saved result does not hold."""

    wrapped: Wrapped
    overrides: Mapping[str, Any]  # codediff's options
    overridden: Mapping[str, Any]  # what the tuned call itself gave for those
    binder: Callable[..., Any]  # arguments to (values by name, specialisation, options)
    key: Any  # what it gave for the tuned call
    omittable: Mapping[str, Any]  # the tuned values of constants that have no default
    globals_used: Sequence[tuple[Mapping[str, Any], str, Any]]  # (scope, name, value)


class TritonLauncher(Launcher):
    """Its `config` is the grid. Below Triton's dispatch it is (grid, stream), and `args` has every parameter."""

    host_sets_variables = False

    def __init__(self, interface: Interface, compiled: Any = None) -> None:
        super().__init__(interface, compiled)
        details = interface.details
        if details["needs_source"] and interface.live is None and compiled is None:
            raise Error(
                "A saved result does not hold the kernel's pruning of configs, its heuristics or its pre_hook.",
                "Load it together with its kernel: load(path, call(kernel)[grid](...)).",
            )
        self._names = [parameter["name"] for parameter in details["parameters"]]
        self._passed = [(p["name"], p["kind"]) for p in details["parameters"] if p["kind"] != "constexpr"]
        self._positions = [self._names.index(name) for name, _ in self._passed]
        self._pointers = [n for n, (_, kind) in enumerate(self._passed) if kind[0] == "*"]
        self._scratch = [0] * (details["count"] - len(self._passed))  # pointers that it does not use
        self._launch = functools.lru_cache(256)(
            lambda grid: Launch(triton_arguments.grid_of(grid), (details["threads"], 1, 1), details["shared"])
        )

    def pack(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        hooks: Sequence[Callable[[], Any]] = ()
        stream = _current_stream()
        if self.compiled is not None:
            named, (config, stream) = dict(zip(self._names, args, strict=True)), config
        elif self.interface.live is not None:
            named, hooks = self._by_tritons_key(self.interface.live, args, kwargs)
        else:
            named = self._by_saved_key(args, kwargs)
        if not self.interface.details["plain"]:
            raise triton_arguments.not_plain()
        values, spans = list[int](), {}
        for name, kind in self._passed:
            if kind[0] == "*":
                address, spans[len(values)] = place_of(name, named[name], stream, waits=self.compiled is None)
                values.append(address)
            else:
                values.append(
                    int.from_bytes(triton_arguments.scalar(kind, named[name]), "little", signed=True)
                )
        grid = config(named) if callable(config) else config
        facts = LaunchFacts(
            self._launch(tuple(grid) if isinstance(grid, list) else grid), values + self._scratch, spans
        )
        around = (lambda _: _after(hooks)) if hooks else None
        return Packed(facts, stream, around, lambda: self._kernel_call(facts.launch, named))

    def _kernel_call(self, launch: Launch, named: Mapping[str, Any]) -> KernelCall:
        parameters = [triton_arguments.raw(name, kind, named[name]) for name, kind in self._passed]
        scratch = [Scalar(bytes(8)) for _ in self._scratch]
        return KernelCall(launch, (*parameters, *scratch), self.interface.details["cooperative"])

    def sketch(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sketch | None:
        """For PyTorch's tensors. Any other array has no `is_cuda`, and so goes the full way."""
        live, key = self.interface.live, config
        if self.compiled is None:
            if live is None or live.wrapped.function.pre_run_hooks or self._changed_global(live):
                return None
            if live.wrapped.layers or live.overrides:
                args, kwargs, hooks = live.wrapped.expand(args, *self._completed(live, args, kwargs))
                if hooks:
                    return None
            named, specialisation, options = live.binder(*args, **kwargs)
            config, args = config(named) if callable(config) else config, [*named.values()]
            key = (config, _current_stream(), *specialisation, *options.items(), *map(type, args))
        arguments = [args[n] for n in self._positions] + self._scratch
        values = arguments.copy()
        for n in self._pointers:
            if not values[n].is_cuda:
                return None
            values[n] = values[n].data_ptr()
        return key, values, arguments

    def formats(self, arguments: Sequence[Any]) -> Sequence[str] | None:
        live = self.interface.live
        constants = (value for kind, value in live.key[0] if kind == "constexpr") if live else ()
        if any(
            isinstance(value, tuple)
            or type(value).__name__ == "constexpr"
            or (type(value) is float and not value)
            for value in constants
        ):
            return None  # in a key, (1,) would equal (True,), and 0.0 would equal -0.0
        formats = ["Q" if kind[0] == "*" else _FORMATS.get(kind, "") for _, kind in self._passed]
        return formats + ["Q" for _ in self._scratch] if all(formats) else None

    def _changed_global(self, live: Live) -> str | None:
        for scope, name, value in live.globals_used:
            if scope.get(name) != value:
                return name
        return None

    def run_original(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        live: Live = self.interface.live
        kwargs, fixed = self._completed(live, args, kwargs)
        for chosen in live.wrapped.configs.values():  # Triton refuses what its autotuner gives too
            fixed = {name: value for name, value in fixed.items() if name not in chosen.all_kwargs()}
        args = [fixed.pop(name, value) for name, value in zip(self._names, args, strict=False)] + [
            *args[len(self._names) :]
        ]
        return live.wrapped.kernel[config](*args, **{**kwargs, **fixed})

    def _completed(
        self, live: Live, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Mapping[str, Any], dict[str, Any]]:
        """The keywords with the constants that were left out; and the options that still apply to this call."""
        given = {**dict(zip(self._names, args, strict=False)), **kwargs}
        omitted = {name: value for name, value in live.omittable.items() if name not in given}
        fixed = {
            name: value
            for name, value in live.overrides.items()
            if name not in given or triton_arguments.same(given[name], live.overridden.get(name))
        }
        return {**omitted, **kwargs}, fixed

    def _by_tritons_key(
        self, live: Live, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[dict[str, Any], Sequence[Callable[[], Any]]]:
        call = live.wrapped.expand(args, *self._completed(live, args, kwargs))
        try:
            named, specialisation, options = triton_arguments.bound(live.binder, call.args, call.kwargs)
        except (TypeError, OverflowError) as error:
            raise unlike_tuned(self.interface, f"the call is refused: {error}") from None
        if not triton_arguments.same((specialisation, options), live.key):
            raise unlike_tuned(self.interface, "Triton compiles other code for these arguments or options")
        if name := self._changed_global(live):
            raise Error(f"The global {name} has changed since the kernel was tuned.")
        return named, call.hooks

    def _by_saved_key(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        details = self.interface.details
        named = dict(zip(self._names, args, strict=False))
        if len(args) > len(self._names) or named.keys() & kwargs.keys():
            raise unlike_tuned(self.interface, "is given too many arguments")
        others = kwargs.keys() - {*self._names, *SCHEDULING}
        options = {name: triton_arguments.portable(kwargs[name]) for name in others}
        tuned = {name: value for name, value in details.get("options", {}).items() if name not in SCHEDULING}
        if options != tuned:
            raise unlike_tuned(self.interface, f"the options {tuned}; the call gives {options}")
        named |= {name: value for name, value in kwargs.items() if name in self._names}
        for parameter in details["parameters"]:
            name = parameter["name"]
            if name not in named and parameter.get("may_omit"):
                named[name] = parameter["fixed"]
                continue
            if "default" in parameter:
                named.setdefault(name, parameter["default"])
            if name not in named:
                raise unlike_tuned(self.interface, f"the call leaves out {name}")
            if not triton_arguments.fits(parameter, named[name]):
                raise unlike_tuned(self.interface, f"the argument {name} does not fit")
        return named


@contextlib.contextmanager
def _after(hooks: Sequence[Callable[[], Any]]) -> Iterator[None]:
    for hook in hooks:
        hook()
    yield


def _current_stream() -> int:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return 0
    return int(
        torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice())
    )  # as Triton asks; a Stream costs 5 µs
