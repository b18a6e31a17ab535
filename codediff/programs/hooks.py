"""Installs every front end's interceptors while a capture or an apply lasts, and passes on what they see."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from codediff.frontends.interception import Copy, Interceptor, Launched, T
from codediff.frontends.registry import frontends
from codediff.model.code import Source
from codediff.support.imports import when_imported
from codediff.support.text import source_line


class Listener:
    """Gets each launch and copy as a `Watcher` does, and must make it."""

    captures = False

    def passes(self, key: Hashable, size: int) -> bool:
        return False

    def launch(
        self,
        key: Hashable,
        size: int,
        describe: Callable[[], Launched],
        run: Callable[[], T],
        attempt: Callable[[Any], str | None] | None,
    ) -> T | None:
        return run()

    def transfer(self, copy: Copy, run: Callable[[], T]) -> T:
        return run()

    def compiling(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


class _Thread(threading.local):
    is_busy = False  # inside a launch or a compile
    is_compiling = False


class _Hooks:
    """The one `Watcher`, so that captures and applies can end in any order."""

    def __init__(self) -> None:
        self._listeners: tuple[Listener, ...] = ()  # innermost first, so a capture times what an apply serves
        self._installed = contextlib.ExitStack()
        self._lock, self._switching, self._thread = threading.RLock(), threading.Lock(), _Thread()
        self.captures, self._compiles = False, 0
        self.passes: Callable[[Hashable, int], bool] = Listener().passes

    def add(self, listener: Listener) -> None:
        with self._lock:
            earlier = self._listeners
            try:
                self._set(*earlier, listener)
            except BaseException:
                self._set(*earlier)
                raise

    def remove(self, listener: Listener) -> None:
        with self._lock:
            self._set(*(other for other in self._listeners if other is not listener))

    def launch(
        self,
        key: Hashable,
        size: int,
        describe: Callable[[], Launched],
        run: Callable[[], T],
        attempt: Callable[[Any], str | None] | None = None,
    ) -> T | None:
        thread, listeners = self._thread, self._listeners
        if thread.is_busy or not listeners:
            return run()
        thread.is_busy = True
        try:
            if len(listeners) == 1:
                return listeners[0].launch(key, size, describe, run, attempt)
            chain: Callable[[], Any] = run
            for listener in listeners:
                chain = functools.partial(listener.launch, key, size, describe, chain, attempt)
            return chain()  # type: ignore[no-any-return]
        finally:
            thread.is_busy = False

    def transfer(self, copy: Copy, run: Callable[[], T]) -> T:
        for listener in () if self._thread.is_compiling or not copy.size else self._listeners:
            run = functools.partial(listener.transfer, copy, run)
        return run()

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        thread = self._thread
        before = thread.is_busy, thread.is_compiling
        thread.is_busy = thread.is_compiling = True
        self._count_compiles(1)
        try:
            with contextlib.ExitStack() as stack:
                for listener in self._listeners:
                    stack.enter_context(listener.compiling())
                yield
        finally:
            thread.is_busy, thread.is_compiling = before
            self._count_compiles(-1)

    def _count_compiles(self, change: int) -> None:
        """The short cut goes straight to a lone listener, except while an autotuner may be launching."""
        with self._switching:
            self._compiles += change
            is_direct = len(self._listeners) == 1 and not self._compiles
            self.passes = (self._listeners[0] if is_direct else Listener()).passes

    def _set(self, *listeners: Listener) -> None:
        before = bool(self._listeners), self.captures
        self._listeners = tuple(sorted(listeners, key=lambda listener: listener.captures))
        self.captures = any(listener.captures for listener in listeners)
        self._count_compiles(0)
        if before != (bool(listeners), self.captures):
            self._installed.close()
            for module, interceptor in _interceptors() if listeners else ():
                install = functools.partial(self._install, interceptor)
                self._installed.callback(when_imported(module, install))

    def _install(self, interceptor: Interceptor) -> None:
        self._installed.enter_context(interceptor(self))


hooks = _Hooks()


def host_line() -> Source | None:
    """The innermost line on this thread's stack that is neither a compiler's nor codediff's."""
    frame: Any = sys._getframe()
    skipped = _skipped_packages()
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in skipped:
        frame = frame.f_back
    return _line(frame.f_code, frame.f_lineno) if frame else None


@functools.lru_cache(1024)
def _line(code: Any, number: int) -> Source | None:
    return source_line(code.co_filename, number or 0)


def _interceptors() -> list[tuple[str, Interceptor]]:
    return list(dict.fromkeys(item for frontend in frontends() for item in frontend.interceptors.items()))


@functools.cache
def _skipped_packages() -> frozenset[str]:
    watched = (module.partition(".")[0] for module, _ in _interceptors())
    return frozenset(
        {*watched, "codediff", "contextlib", "functools", "numba_cuda", "numpy", "cupyx", "helion"}
    )
