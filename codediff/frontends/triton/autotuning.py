"""What Triton's autotuner and heuristics add to a call, before it reaches the jitted function."""

import copy
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from codediff.model.errors import Error

WRAPPERS = ("Autotuner", "Heuristics")


def triton_class(kernel: Any) -> str | None:
    """The name of the class of Triton's that it is an instance of. Libraries subclass `Autotuner`."""
    return next(
        (kind.__name__ for kind in type(kernel).__mro__ if kind.__module__.startswith("triton.")), None
    )


class Expanded(NamedTuple):
    """A call as the jitted function gets it."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    hooks: list[Callable[[], Any]]  # what Triton would run first


class Wrapped:
    """A kernel with one config chosen for each autotuner around it."""

    def __init__(self, kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any], wanted: Any) -> None:
        """`wanted` is the option `config=`."""
        self.kernel, self._wanted = kernel, wanted
        self.layers: list[Any] = []
        while triton_class(kernel) in WRAPPERS:
            self.layers.append(kernel)
            kernel = kernel.fn
        if triton_class(kernel) != "JITFunction":
            raise Error(
                "TRITON_INTERPRET is set, so this kernel is never compiled.",
                "Unset it, and define the kernel again.",
            )
        self.function = kernel
        self.notes: list[str] = []
        self.configs: dict[Any, Any] = {}  # for each autotuner
        self.candidates: dict[Any, list[Any]] = {}  # the configs that each would try for this call
        self._keys: dict[Any, tuple[Any, ...]] = {}
        self.expand(args, kwargs, {})

    def expand(self, args: Sequence[Any], kwargs: Mapping[str, Any], fixed: Mapping[str, Any]) -> Expanded:
        """`fixed` takes the place of whatever the call, a config or a heuristic would give."""
        names, kwargs, hooks = self.function.arg_names, dict(kwargs), list[Callable[[], Any]]()
        if fixed:
            args = [fixed.get(name, value) for name, value in zip(names, args, strict=False)] + [
                *args[len(names) :]
            ]
            fixed = {name: value for name, value in fixed.items() if name not in names[: len(args)]}
        positional = dict(zip(names, args, strict=False)) if self.layers else {}
        for layer in self.layers:
            if triton_class(layer) == "Heuristics":
                for name, rule in layer.values.items():
                    kwargs[name] = rule({**positional, **kwargs, **fixed})
                continue
            config = self._config(layer, positional, kwargs)
            added = config.all_kwargs()
            if twice := added.keys() & {*positional, *kwargs}:
                raise Error(
                    f"The call gives {', '.join(sorted(twice))}, and so does the autotuner. Triton refuses that.",
                    "Leave it out of the call, or choose a value with config={...}.",
                )
            kwargs |= added
            if config.pre_hook:
                hooks.append(functools.partial(config.pre_hook, {**positional, **kwargs, **fixed}))
        kwargs |= fixed
        hooks += (functools.partial(hook, *args, **kwargs) for hook in self.function.pre_run_hooks)
        return Expanded(tuple(args), kwargs, hooks)

    def _config(self, tuner: Any, positional: Mapping[str, Any], kwargs: Mapping[str, Any]) -> Any:
        if tuner not in self.configs:
            self._keys[tuner] = _key(tuner, {**positional, **kwargs})
            self.configs[tuner] = self._choose(tuner, positional, kwargs)
        elif tuner.early_config_prune and _key(tuner, {**positional, **kwargs}) != self._keys[tuner]:
            raise Error(
                "The autotuner prunes its configs by these arguments, and may rule out the tuned one."
            )
        return self.configs[tuner]

    def _choose(self, tuner: Any, positional: Mapping[str, Any], kwargs: Mapping[str, Any]) -> Any:
        configs, wanted = tuner.configs, self._wanted
        left = self.candidates[tuner] = _pruned(tuner, positional, kwargs)
        usual, remark = tuner.cache.get(self._keys[tuner]), ""
        if isinstance(wanted, int):
            if not 0 <= wanted < len(configs):
                raise Error(
                    f"config={wanted}, and the autotuner has {len(configs)}.",
                    f"Give 0 to {len(configs) - 1}.",
                )
            chosen = configs[wanted]
        elif isinstance(wanted, Mapping):
            alike = (
                config
                for config in configs
                if all(config.all_kwargs().get(k) == v for k, v in wanted.items())
            )
            chosen = next(alike, None) or _changed(usual or left[0], wanted)
        elif wanted is None:
            chosen = usual or left[0]
            if usual is None and len(left) > 1:
                remark = "not autotuned yet for these arguments: "
        elif hasattr(wanted, "all_kwargs"):
            chosen = wanted
        else:
            raise Error(f"config is {wanted!r}.", "Give its position, a dict of values, or a triton.Config.")
        place = next((f"={n} of {len(configs)}" for n, config in enumerate(configs) if config is chosen), "")
        self.notes.append(f"{remark}config{place} ({config_text(chosen)})")
        return chosen


def config_values(config: Any) -> dict[str, Any]:
    """A config's values, without those that merely repeat Triton's defaults."""
    return {name: value for name, value in config.all_kwargs().items() if (name, value) != ("num_ctas", 1)}


def config_text(config: Any) -> str:
    return ", ".join(f"{name}={value}" for name, value in config_values(config).items())


def _pruned(tuner: Any, positional: Mapping[str, Any], kwargs: Mapping[str, Any]) -> list[Any]:
    private = copy.copy(tuner)
    private.nargs = dict(positional)
    try:
        return list(private.prune_configs(dict(kwargs)) if len(tuner.configs) > 1 else tuner.configs)
    except Exception as error:  # the user's rule, which often asks for a GPU
        logging.getLogger("codediff").info("The autotuner's configs are not pruned: %r", error)
        return list(tuner.configs)


def _changed(config: Any, values: Mapping[str, Any]) -> Any:
    changed = copy.copy(config)
    own = {
        name: value
        for name, value in values.items()
        if name in ("num_warps", "num_stages", "num_ctas", "maxnreg")
    }
    vars(changed).update(own, kwargs={**config.kwargs, **{k: v for k, v in values.items() if k not in own}})
    return changed


def _key(tuner: Any, named: Mapping[str, Any]) -> tuple[Any, ...]:
    """The key under which the autotuner keeps its choice for a call."""
    own = {name: value for name, value in named.items() if name in tuner.arg_names}
    dtypes = (str(value.dtype) for value in own.values() if hasattr(value, "dtype"))
    return *(own[name] for name in tuner.keys if name in own), *dtypes
