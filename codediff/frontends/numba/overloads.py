"""Keeps Numba from reusing, or remembering, what it compiles of the user's `@overload`s."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

from codediff.frontends.common.recompile import is_library


class PrivateOverloads:
    """`note` is given each of the user's typing functions, and returns the one to call in its place."""

    def __init__(self, note: Callable[[Any], Any]) -> None:
        self._note = note
        self._caches: dict[type, dict[Any, Any]] = {}

    def get_impl(self, real: Any, template: Any, *args: Any) -> Any:
        """Stands in for a template's `_get_impl`. `@register_jitable` comes this way too."""
        if (is_library(template._overload_func) and is_library(template.key)) or not callable(template.key):
            return real(template, *args)
        template._impl_cache = self._caches.setdefault(type(template), {})
        template._overload_func = self._note(type(template)._overload_func)
        try:
            return real(template, *args)
        finally:
            vars(template).pop("_impl_cache", None)
            vars(template).pop("_overload_func", None)

    def forget(self, dispatchers: Iterable[Any]) -> None:
        """Numba's target context would keep every function of every compile for ever."""
        private = [entry[0] for cache in self._caches.values() for entry in cache.values() if entry[0]]
        for dispatcher in {*dispatchers, *private}:
            for result in dispatcher.overloads.values():
                with contextlib.suppress(KeyError):
                    result.target_context.remove_user_function(result.entry_point)
