"""Which inputs have reached each of a module's probes, and which probes to aim at next."""

import logging
from collections import Counter
from typing import Generic, TypeVar

from codediff.ir.ptx.module import parse
from codediff.ir.ptx.statements import Statement
from codediff.model.binary import PtxModule
from codediff.model.errors import Error
from codediff.model.recipe import Recipe
from codediff.toolchain import ptxas
from codediff.tuning.checks.instrumenting import instrumented, swept_routines
from codediff.tuning.checks.probes import probes_of

InputT = TypeVar("InputT")


class Traced:
    """A module's instrumented build. Without one, nothing of its code counts as reached."""

    def __init__(self, module: PtxModule) -> None:
        self.probes, self.routines = probes_of(module), swept_routines(module)
        functions = parse(module.text).reached_functions(module.entry)
        self.unknown = [each for function in functions for each in function.statements if not each.is_known]
        self.cubin: bytes | None = None
        try:
            tool = ptxas.default(module, module.relocatable)
            self.cubin = ptxas.assemble(instrumented(module, self.probes), Recipe(), tool).cubin
        except Error as error:
            logging.getLogger("codediff").warning("A kernel's coverage cannot be measured: %s", error.cause)


class Coverage(Generic[InputT]):
    def __init__(self, traced: Traced, swept: int) -> None:
        """`swept` has the probes that a sweep of the math routines reached. Their others are dead code."""
        self.probes, self._unknown = traced.probes, traced.unknown
        self._live = [
            number
            for number, probe in enumerate(self.probes)
            if not swept or swept >> number & 1 or probe.function not in traced.routines
        ]
        self._inputs: list[tuple[InputT, int]] = []
        self._hits = Counter[int | None]()
        self._lead_to_code = set[int | None]()
        for number in reversed(self._live):
            if self.probes[number].code or number in self._lead_to_code:
                self._lead_to_code |= {number, self.probes[number].parent}

    def __len__(self) -> int:
        return len(self._inputs)

    def add(self, tried: InputT, hits: int) -> bool:
        """True if the input reached code that none before it did."""
        reached = [number for number in self._live if hits >> number & 1]
        is_new = any(self.probes[number].code and not self._hits[number] for number in reached)
        self._hits.update(reached)
        self._inputs.append((tried, hits))
        return is_new

    def frontier(self, hits: int, only_code: bool) -> list[int]:
        """The probes that fewer inputs than that have reached, though some got to the one before."""
        return [
            number
            for number in self._live
            if self._hits[number] < hits
            and ((parent := self.probes[number].parent) is None or self._hits[parent])
            and (not only_code or number in self._lead_to_code)
        ]

    def nearest(self, aim: int | None) -> list[InputT]:
        """The inputs that reach a probe, or else the one before it."""
        near = aim if aim is None or self._hits[aim] else self.probes[aim].parent
        return [tried for tried, hits in self._inputs if near is None or hits >> near & 1]

    def unreached(self) -> tuple[Statement, ...]:
        """A statement that the parser does not know may hide paths that have no probe."""
        return *self._unknown, *(
            each for n in self._live if not self._hits[n] for each in self.probes[n].code
        )
