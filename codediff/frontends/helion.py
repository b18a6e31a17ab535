"""Helion kernels: the Triton source that Helion writes, then Triton's stages."""

import importlib.metadata
import linecache
import re
from collections.abc import Mapping
from typing import Any

from codediff.frontends.common.compiler_errors import explained
from codediff.frontends.triton.frontend import Triton
from codediff.model.code import Code, Origin, Source
from codediff.model.errors import Error
from codediff.model.job import Job
from codediff.model.launch import Interface

_ORIGIN = re.compile(r"\s*# src\[.*?:(\d+)(?:-\d+)?\]")


class _Launched(Exception):
    """Stops the host code at its launch, so that nothing after it reads results that were never made."""


class Helion(Triton):
    id = "helion"
    options = frozenset({"config"})

    @classmethod
    def accepts(cls, job: Job) -> bool:
        return type(job.call.function).__module__.startswith("helion.") and hasattr(job.call.function, "bind")

    def _open(
        self, kernel: Any, grid: Any, args: Any, kwargs: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> None:
        if args is None:
            raise Error(
                f"Helion compiles {kernel.name} for its arguments.", f"Write a call: {kernel.name}(x, y)."
            )

        def capture(*call: Any, **keywords: Any) -> None:
            raise _Launched(call, keywords)

        with explained(kernel.name, "Helion"):
            values = kernel.normalize_args(*args, **kwargs)
            bound = kernel.bind(values)
            config = overrides.get("config") or bound._config or next(iter(kernel.configs), None)
            if not overrides.get("config") and not bound._config and len(kernel.configs) != 1:
                self.notes = ("not autotuned yet: the first or the default config",)
            host = bound.compile_config(config or bound.config_spec.default_config(), allow_print=False)
            try:
                host(*values, _launcher=capture)
                raise Error(
                    f"{kernel.name} launches no kernel on these arguments.",
                    "Give it tensors that are not empty.",
                )
            except _Launched as launched:
                (function, grid, *args), keywords = launched.args
        self._generated, self._own_file = host.__code__.co_filename, kernel.fn.__code__.co_filename
        super()._open(function, grid, tuple(args), keywords, {})
        self.name, self.stages = kernel.name, ("triton", *self.stages)

    def emit(self, stage: str) -> Code:
        if stage != "triton":
            return super().emit(stage)
        rows = [
            (n, row.rstrip())
            for n, row in enumerate(linecache.getlines(self._generated), 1)
            if not _ORIGIN.match(row)
        ]
        origin = Origin(self.arch, "helion", f"Helion {importlib.metadata.version('helion')}")
        return Code(
            "\n".join(row for _, row in rows) + "\n",
            stage,
            self.name,
            origin,
            locations=tuple((self._generated, n) for n, _ in rows),
        )

    def locate(self, file: str, line: int) -> Source | None:
        """Helion notes above each generated statement the line that it came from."""
        if file != self._generated:
            return super().locate(file, line)
        found = None
        for row in reversed(linecache.getlines(file)[:line]):
            if match := _ORIGIN.match(row):
                found = int(match[1])
            elif found or row.startswith("def "):
                break
        return super().locate(self._own_file, found) if found else None

    def interface(self) -> Interface:
        """Its host code allocates the results, so only Helion itself can launch the winner."""
        own = super().interface()
        return Interface("files", own.signature, own.details)


FRONTEND = Helion
