"""The user's own constants, as something to search."""

import inspect
import itertools
import math
import random
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from codediff.frontends.base import Frontend
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.launch import cuda_launch, dim3
from codediff.model.recipe import Recipe

Values = Mapping[str, Hashable]
_ALL_UP_TO = 48  # combinations
_SAMPLE = 24  # of more than that; moves from the best of them find the rest


@dataclass(frozen=True)
class Parameters:
    options: Mapping[str, tuple[Hashable, ...]] = field(default_factory=dict)
    launch: Callable[..., Any] | None = None  # from their values to a grid and a block
    starts: tuple[Values, ...] = ()  # the kernel's own candidates, such as an autotuner's configs

    def first_values(self, seed: int) -> list[Values]:
        """The kernel's own candidates, then all of the user's combinations or a sample of them."""
        lists = list(self.options.values())
        if math.prod(map(len, lists)) <= _ALL_UP_TO:
            combinations = list(itertools.product(*lists)) if lists else []
        else:
            generator = random.Random(seed)
            combinations = [tuple(map(generator.choice, lists)) for _ in range(_SAMPLE)]
        given = [dict(zip(self.options, combination, strict=True)) for combination in combinations]
        firsts = {name: options[0] for name, options in self.options.items()}
        return [*({**firsts, **start} for start in self.starts), *given]

    def applied(self, recipe: Recipe, values: Values, asked: Launch) -> Recipe:
        launch = self._launch_for(self.launch, values, asked) if self.launch else None
        return replace(recipe, parameters=tuple(sorted(values.items())), launch=launch)

    @staticmethod
    def _launch_for(rule: Callable[..., Any], values: Values, asked: Launch) -> Launch:
        declared = inspect.signature(rule).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared.values())
        try:
            shape = rule(**{name: value for name, value in values.items() if takes_all or name in declared})
        except Exception as error:  # it is the user's own function
            raise Error(
                f"launch= fails for {dict(values)}: {error!r}.",
                "It takes the parameters by name, as in launch=lambda TILE: (n // TILE, TILE).",
            ) from error
        if not isinstance(shape, tuple | list) or len(shape) == 1:
            return replace(asked, grid=dim3(shape, "grid"))
        launch = cuda_launch(tuple(shape))
        assert launch is not None
        return launch if len(shape) == 4 else replace(launch, shared=asked.shared)


def read(options: Any, launch: Any, kernel: Frontend, with_starts: bool) -> Parameters:
    """Reads the constants to try from `parameters=` and `launch=`, and from the kernel's own candidates."""
    if options is not None and not (
        isinstance(options, Mapping) and all(isinstance(n, str) for n in options)
    ):
        raise Error(f"parameters is {options!r}.", 'Give a dict of lists, such as {"TILE": [8, 16, 32]}.')
    if launch is not None and not (callable(launch) and options):
        raise Error(
            "launch= is a function from the values of parameters= to a grid and a block.",
            'Write parameters={"TILE": [8, 16]}, launch=lambda TILE: (n // TILE, TILE).',
        )
    listed = {name: _options(name, values) for name, values in (options or {}).items()}
    if listed:  # a name that the kernel lacks is the user's mistake, and no failed trial
        kernel.with_parameters({name: values[0] for name, values in listed.items()})
    return Parameters(listed, launch, tuple(kernel.starting_parameters()) if with_starts else ())


def _options(name: str, values: Any) -> tuple[Hashable, ...]:
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if not listed:
        raise Error(f"parameters gives no value for {name}.", "List at least one.")
    return tuple(dict.fromkeys(_plain(name, value) for value in listed))


def _plain(name: str, value: Any) -> Hashable:
    """Only what a saved result can hold."""
    if type(value) in (bool, int, float, str):
        return value  # type: ignore[no-any-return]
    if isinstance(value, Sequence):
        return tuple(_plain(name, item) for item in value)
    if hasattr(value, "__index__"):
        return int(value)
    raise Error(
        f"parameters gives {name} the value {value!r}.", "Give Python numbers, strings, or tuples of them."
    )
