"""Installs every front end's interceptors while a capture or an apply lasts, and passes on what they see."""

import contextlib
import functools
import logging
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

from codediff.frontends.interception import Copy, Interceptor, Launched, Rehearsal, T
from codediff.frontends.launching import KernelRaised, reason_for
from codediff.frontends.registry import frontends, with_quick_launches
from codediff.frontends.routes import Route
from codediff.model.code import Source
from codediff.support.imports import when_imported
from codediff.support.text import source_line


class Listener:
    """Gets each launch and copy as a `Watcher` does, and must make it."""

    captures = False
    watches_all = True  # or else only the compilers that have quick launches
    routes: Mapping[Hashable, Route] = {}

    def launch(
        self,
        key: Hashable,
        size: int,
        describe: Callable[[], Launched],
        run: Callable[[], T],
        attempt: Callable[[Any], str | None] | None,
    ) -> T | None:
        return run()

    def counts(self, key: Hashable, size: int) -> bool:
        """A short cut past `launch`. If true, the launch is made as it stands, and then `launched` is called."""
        return False

    def launched(self) -> None:
        return None

    def dispatched(self, started: float, rehearse: Callable[[], Rehearsal] | None) -> None:
        return None

    def transfer(self, copy: Copy, run: Callable[[], T]) -> T:
        return run()

    def compiling(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


class _Once:
    """One launch or copy, which is made exactly once however its listeners fail, and raises only its own errors."""

    def __init__(self, run: Callable[[], Any], attempt: Callable[[Any], str | None] | None = None) -> None:
        self._run, self._attempt = run, attempt
        self._is_made = False
        self._result: Any = None
        self._error: Exception | None = None

    def run(self) -> Any:
        self._is_made = True
        try:
            self._result = self._run()
        except Exception as error:
            self._error = error
            raise
        return self._result

    def attempt(self, tuned: Any) -> str | None:
        assert self._attempt is not None
        try:
            reason = self._attempt(tuned)
        except KernelRaised as raised:
            reason, self._error = None, raised.error
        except Exception as error:
            reason = reason_for(error)
        self._is_made = reason is None
        return reason

    def through(self, listeners: Callable[[], Any]) -> Any:
        try:
            listeners()
        except Exception as error:
            if error is not self._error:
                reason_for(error)
        if self._error:
            try:
                raise self._error
            finally:
                self._error = None  # or a cycle would keep the launch's arrays alive
        return self._result if self._is_made else self._run()


class _Thread(threading.local):
    is_busy = False  # inside a launch or a compile
    is_compiling = False


class Hooks:
    """A `Watcher`. The process has one, so that captures and applies can end in any order."""

    def __init__(self, *listeners: Listener) -> None:
        """With `listeners`, it is for a caller that shows it launches itself, and installs nothing."""
        self._listeners = listeners  # innermost first, so a capture times what an apply serves
        self._installed = contextlib.ExitStack()
        self._lock, self._switching, self._thread = threading.RLock(), threading.Lock(), _Thread()
        self.captures, self._compiles = False, 0
        self.routes = Listener.routes

    def is_listened_to(self) -> bool:
        return bool(self._listeners)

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

    def route_of(self, key: Hashable) -> Route:
        """Of nested applies, the innermost that has tuned binaries for it; else the innermost."""
        found = [listener.routes[key] for listener in reversed(self._listeners) if key in listener.routes]
        return max(found, key=lambda route: route.tuned is not None, default=Route())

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
        if len(listeners) == 1 and listeners[0].counts(key, size):
            thread.is_busy = True
            try:
                return run()
            finally:
                thread.is_busy = False
                listeners[0].launched()
        once = _Once(run, attempt)
        chain: Callable[[], Any] = once.run
        for listener in listeners:
            chain = functools.partial(listener.launch, key, size, describe, chain, attempt and once.attempt)
        thread.is_busy = True
        try:
            return once.through(chain)  # type: ignore[no-any-return]
        finally:
            thread.is_busy = False

    def dispatched(self, started: float, rehearse: Callable[[], Rehearsal] | None) -> None:
        for listener in self._listeners:
            try:
                listener.dispatched(started, rehearse)
            except Exception as error:
                reason_for(error)

    def transfer(self, copy: Copy, run: Callable[[], T]) -> T:
        once = _Once(run)
        chain: Callable[[], Any] = once.run
        for listener in () if self._thread.is_compiling or not copy.size else self._listeners:
            chain = functools.partial(listener.transfer, copy, chain)
        return once.through(chain)  # type: ignore[no-any-return]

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
            self.routes = (self._listeners[0] if is_direct else Listener).routes

    def _set(self, *listeners: Listener) -> None:
        was_capturing = self.captures
        self._listeners = tuple(sorted(listeners, key=lambda listener: listener.captures))
        self.captures = any(listener.captures for listener in listeners)
        self._count_compiles(0)
        if not (was_capturing and self.captures):  # quick launches keep their routes until they are removed
            self._installed.close()
            only_quick = not any(listener.watches_all for listener in listeners)
            for module, interceptor in _interceptors(only_quick) if listeners else ():
                install = functools.partial(self._install, module, interceptor)
                self._installed.callback(when_imported(module, install))

    def _install(self, module: str, interceptor: Interceptor) -> None:
        try:
            self._installed.enter_context(interceptor(self))
        except Exception as error:  # as with a release whose private names differ; its import must go on
            logging.getLogger("codediff").warning("The launches of %s cannot be watched: %r", module, error)


hooks = Hooks()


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


def _interceptors(only_quick: bool = False) -> list[tuple[str, Interceptor]]:
    chosen = with_quick_launches() if only_quick else frontends()
    return list(dict.fromkeys(item for frontend in chosen for item in frontend.interceptors.items()))


@functools.cache
def _skipped_packages() -> frozenset[str]:
    watched = (module.partition(".")[0] for module, _ in _interceptors())
    return frozenset(
        {*watched, "codediff", "contextlib", "functools", "numba_cuda", "numpy", "cupyx", "helion"}
    )
