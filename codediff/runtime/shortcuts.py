"""Serves a call from its launcher's sketch, without packing it in full.

CuPy and Triton launch in a few microseconds, and packing a call in full takes several times that.
"""

import logging
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from codediff.frontends.launching import UNDECIDED, Launcher, Packed
from codediff.model.errors import Error
from codediff.model.guards import Guard, MultipleOf, Within
from codediff.runtime.selection import Selector
from codediff.support.arrays import allocation_of
from codediff.support.memo import BoundedDict
from codediff.toolchain import device
from codediff.toolchain.loaded_binary import Parameters

_MOST_REMEMBERED = 1024
_UNSKETCHED = (Error, TypeError, AttributeError, ValueError, LookupError, OverflowError, struct.error)


class Shortcuts:
    def __init__(
        self,
        launcher: Launcher,
        guards: Sequence[Guard],
        sizes: Sequence[int],
        selector_for: Callable[[Parameters], Selector],
    ) -> None:
        self._launcher, self._sizes, self._selector_for = launcher, sizes, selector_for
        on_spans = (guard for guard in guards if not isinstance(guard, Within | MultipleOf))
        self._spans_read = sorted({index for guard in on_spans for index in guard.parameters})
        self._has_several_gpus: bool | None = None
        self._by_key = BoundedDict[Hashable, tuple[Parameters, Selector]](_MOST_REMEMBERED)
        self._by_formats: dict[Hashable, tuple[Parameters, Selector]] = {}

    def take(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        """Launches the call and gives None; or else gives why not, or UNDECIDED."""
        try:
            sketch = self._launcher.sketch(config, args, kwargs)
            if sketch is None:
                return UNDECIDED
            key, values, arguments = sketch
            if self._has_several_gpus is not False:
                key = key, self._gpu()
            known = self._by_key.get(key) or self._meet(key, arguments)
            if known is None:
                return UNDECIDED
            parameters, selector = known
            parameters.fill(*values)
            if self._spans_read:
                key = key, *[_extent(arguments[n], values[n]) for n in self._spans_read]
            return selector.launch(key, lambda _: self._pack(config, args, kwargs, arguments))
        except _UNSKETCHED as error:  # the full way takes it, or says what is wrong
            logging.getLogger("codediff").debug("A launch takes no short cut: %r", error)
            return UNDECIDED

    def _gpu(self) -> int | None:
        self._has_several_gpus = device.gpu_count() > 1
        return device.context_device()

    def _meet(self, key: Hashable, arguments: Sequence[Any]) -> tuple[Parameters, Selector] | None:
        formats = self._launcher.formats(arguments)
        if formats is None or device.context_device() is None:
            return None
        kind = tuple(formats), tuple(map(type, arguments)), device.context_device()
        if kind not in self._by_formats:
            parameters = Parameters(self._sizes, formats)
            self._by_formats[kind] = parameters, self._selector_for(parameters)
        return self._by_key.remember(key, self._by_formats[kind])

    def _pack(
        self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any], arguments: Sequence[Any]
    ) -> Packed | None:
        """Nothing is repeated unless the key holds the extent of each array that a guard reads."""
        try:
            call = self._launcher.pack(config, args, kwargs)
        except Error:  # as it will for every call with this key
            return None
        spans = call.facts.spans
        return call if all(spans.get(n) == allocation_of(arguments[n]) for n in self._spans_read) else None


def _extent(argument: Any, address: Any) -> tuple[int, int] | None:
    span = allocation_of(argument)
    return span and (span[0] - address, span[1] - address)
