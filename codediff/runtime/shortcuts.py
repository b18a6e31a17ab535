"""Repeats a decision for calls that differ only in values that no guard reads.

CuPy and Triton launch in a few microseconds, and packing a call in full takes several times that.
"""

import logging
import operator
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from codediff.frontends.launching import Launcher
from codediff.model.errors import Error
from codediff.model.guards import Guard, LaunchFacts, MultipleOf, Within
from codediff.support.arrays import allocation_of
from codediff.toolchain import device

Repeat = Callable[[Sequence[Any]], bool]  # launches with these values; false if the driver refuses
_MOST_REMEMBERED = 1024
_UNSKETCHED = (Error, TypeError, AttributeError, ValueError, LookupError, OverflowError)


class Unknown:
    """No decision is remembered, so the call goes the full way. `key` is None if none can be."""

    def __init__(
        self, key: Hashable = None, values: Sequence[Any] = (), arguments: Sequence[Any] = ()
    ) -> None:
        self.key, self.values, self.arguments = key, values, arguments


class Shortcuts:
    def __init__(self, launcher: Launcher, guards: Sequence[Guard]) -> None:
        self._launcher = launcher
        self._read = sorted({index for guard in guards for index in guard.parameters})
        self._values_read = operator.itemgetter(*self._read) if self._read else None
        self._spans_read = sorted(
            {
                index
                for guard in guards
                if not isinstance(guard, Within | MultipleOf)
                for index in guard.parameters
            }
        )
        self._decisions: dict[Hashable, Repeat | str] = {}

    def take(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | Unknown | None:
        """None if it was launched; else why a call like it was not served, if that is known."""
        try:
            sketch = self._launcher.sketch(config, args, kwargs)
            if sketch is None:
                return Unknown()
            key, values, arguments = sketch
            if self._values_read:
                key = key, self._values_read(values), *[allocation_of(arguments[n]) for n in self._spans_read]
            if device.gpu_count() > 1:  # addresses tell which GPU holds the arrays
                key = key, device.context_device(), *[v for v in values if type(v) is int and v >> 32]
            decision = self._decisions.get(key)
            if decision is None:
                return Unknown(key, values, arguments)
            if isinstance(decision, str):
                return decision
            return None if decision(values) else Unknown()
        except (*_UNSKETCHED, struct.error) as error:  # the full way takes it, or says what is wrong
            logging.getLogger("codediff").debug("A launch takes no short cut: %r", error)
            return Unknown()

    def remember(
        self, call: Unknown, facts: LaunchFacts, decide: Callable[[Sequence[str]], Repeat | str]
    ) -> None:
        """`decide` gets each value's format. Nothing is kept unless the key holds all that the guards read."""
        formats = None if call.key is None else self._launcher.formats(call.arguments)
        if formats is None or any(formats[n] in "efd" for n in self._read):
            return
        if any(facts.spans.get(n) != allocation_of(call.arguments[n]) for n in self._spans_read):
            return
        if len(self._decisions) >= _MOST_REMEMBERED:
            self._decisions.clear()
        self._decisions[call.key] = decide(formats)
