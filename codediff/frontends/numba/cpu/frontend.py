"""Python functions and source strings, and what Numba makes of them for a CPU."""

import functools
import hashlib
import inspect
import linecache
import types
from typing import Any

from codediff.frontends.base import Frontend
from codediff.frontends.common import python_stages
from codediff.frontends.common.compiler_errors import explained
from codediff.frontends.common.host_functions import advising_capture
from codediff.frontends.common.recompile import RecentCompiles
from codediff.frontends.numba.cpu import compiling
from codediff.frontends.numba.gpu.frontend import NumbaCuda
from codediff.model.code import Code, Source
from codediff.model.errors import Error, unknown
from codediff.model.job import Job, SourceFile

_recent: RecentCompiles[dict[str, Code]] = RecentCompiles()


class NumbaCpu(Frontend):
    id = "numba_cpu"
    options = frozenset({"syntax", "fastmath", "boundscheck", "error_model", "nogil"})

    @classmethod
    def accepts(cls, job: Job) -> bool:
        target = job.call.function
        if isinstance(target, SourceFile):
            return target.language == "python"
        return (
            inspect.isfunction(target) or type(target).__name__ == "CPUDispatcher"
        ) and not NumbaCuda.accepts(job)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if job.arch and job.platform != "cpu":
            raise Error(
                f"Numba's CPU compiler does not build for {job.arch}.", 'Name a CPU, such as arch="znver4".'
            )
        self._target = job.call.function
        if isinstance(self._target, SourceFile):
            self._target = _from_source(self._target, job.entry, run=job.call.args is not None)
        self._function = getattr(self._target, "py_func", self._target)
        is_code = isinstance(self._function, types.CodeType)
        self.name, self.arch = self._function.co_name if is_code else self._function.__name__, job.arch
        self.stages = python_stages.STAGES if is_code else (*python_stages.STAGES, "typed", "llvm", "native")

    def emit(self, stage: str) -> Code:
        return (
            python_stages.emit(stage, self._function)
            if stage in python_stages.STAGES
            else self._stages[stage]
        )

    def locate(self, file: str, line: int) -> Source | None:
        return None if "/numba/" in file else super().locate(file, line)

    def launch(self) -> None:
        return None

    @functools.cached_property
    def _stages(self) -> dict[str, Code]:
        options = {**getattr(self._target, "targetoptions", {}), **self.job.overrides, "nopython": True}
        syntax = str(options.pop("syntax", None) or "att").lower().replace("&", "")
        if syntax not in ("att", "intel"):
            raise unknown("syntax", syntax, ("att", "intel"))
        options["locals"] = getattr(self._target, "locals", {})
        with advising_capture(self.job.call), explained(self.name):
            request = compiling.Request(self._function, self._argtypes(), options, self.arch, syntax)
        key = self._function, request.argtypes, repr(options), self.arch, syntax
        with advising_capture(self.job.call):
            return _recent.get(key, lambda: compiling.stages(request))

    def _argtypes(self) -> tuple[Any, ...]:
        import numba

        call, known = self.job.call, list(getattr(self._target, "nopython_signatures", ()))
        if call.args is None and self._function.__code__.co_argcount:
            return python_stages.only_signature(self.name, known)
        values = python_stages.positional(self._function, call.args or (), call.kwargs).values()
        given = tuple(
            value if isinstance(value, numba.types.Type) else numba.typeof(value) for value in values
        )
        if getattr(self._target, "_can_compile", True):
            return given
        return python_stages.declared_signature(self._target, given)


def _from_source(source: SourceFile, entry: str | None, run: bool) -> Any:
    """Its code object; or, for a call, the function that it defines. Only a call runs the source."""
    name = f"<source-{hashlib.sha256(source.text.encode()).hexdigest()[:8]}>"
    linecache.cache[name] = len(source.text), None, source.text.splitlines(keepends=True), name
    with explained(source.path or "the source", "Python"):
        code = compile(source.text, name, "exec")
        if not run:
            return code
        exec(code, namespace := {"__name__": "__main__"})
    defined = [
        c.co_name
        for c in code.co_consts
        if isinstance(c, types.CodeType) and callable(namespace.get(c.co_name))
    ]
    if not defined or (entry and entry not in defined):
        raise Error(
            f"The source defines no function{f' {entry}' if entry else ''}.",
            "Give a `def`; entry= picks among several.",
        )
    return namespace[entry or defined[-1]]


FRONTEND = NumbaCpu
