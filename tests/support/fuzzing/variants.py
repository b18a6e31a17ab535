"""Runs a kernel that is written by hand under the edits before NVVM, on variants of its arguments."""

from typing import NamedTuple

import numpy as np

from codediff import call, code_for
from codediff.edits.base import SourceEdit, Subject
from codediff.edits.launch.work_sharing import WorkSharingEdit
from codediff.edits.registry import edits
from codediff.frontends.numba.gpu import arguments, driverless
from codediff.frontends.numba.mlir.launcher import bind
from codediff.model.errors import Refused
from codediff.model.launch import KernelCall, Pointer
from codediff.model.recipe import Recipe
from codediff.support.arrays import launch_facts
from tests.support.cells import run_cell

THREADS = 8


class Pool:
    """All of a launch's arrays lie in one buffer, which is compared whole."""

    def __init__(self):
        raw = np.zeros(2**16 + 256, np.uint8)
        self.bytes, self._used = raw[-raw.ctypes.data % 256 :][: 2**16], 256
        self._random = np.random.default_rng(0)

    def of(self, values, dtype=None):
        values = np.asarray(values, dtype)
        array = self.bytes[self._used :][: values.nbytes].view(values.dtype).reshape(values.shape)
        array[...] = values
        self._used += -(-values.nbytes // 256) * 256
        return array

    def ints(self, *shape, dtype=np.int64):
        return self.of(self._random.integers(0, 1000, shape), dtype)

    def reals(self, *shape, dtype=np.float64):
        return self.of(self._random.standard_normal(shape), dtype)

    def complexes(self, *shape):
        return self.of(self._random.standard_normal(shape) + 1j * self._random.standard_normal(shape))


class Case(NamedTuple):
    source: str
    arguments: object  # (pool, *variant) -> the kernel's arguments
    variants: list
    needs_gpu: bool = False  # ptxas fuses some of its arithmetic, or the interpreter lacks an instruction
    may_be_refused: bool = False  # for its rounding, under some edits


def differences(case, machine, each_alone=True, frontend="numba_cuda"):
    """Runs it under each exact edit alone, all of them, and all but one. Also counts the launches compared."""
    driverless.install()
    pools = [Pool() for _ in case.variants]
    launches = [case.arguments(pool, *variant) for pool, variant in zip(pools, case.variants, strict=True)]
    target = call(run_cell(case.source)["k"])[1, THREADS](*launches[0])
    compilation = code_for(target, "bytecode", frontend=frontend)._compilation
    frontend, original = compilation.frontend, machine.load(compilation.module, compilation.build)
    calls = [KernelCall(frontend.launch(), _parameters(frontend, values)) for values in launches]

    def run(loaded, number):
        asked = calls[number]
        return machine.run(
            loaded, asked.launch, asked.parameters, pools[number].bytes, launch_facts(asked).spans.values()
        )

    expected, found, compared = [run(original, number) for number in range(len(calls))], [], 0
    for recipe in _recipes(Subject(frontend), each_alone):
        try:
            module = compilation.varied(recipe=recipe).module
        except Refused as refusal:
            assert case.may_be_refused, f"{recipe}: {refusal.cause}"
            continue
        served = [
            n for n, asked in enumerate(calls) if all(g.holds(launch_facts(asked)) for g in module.guards)
        ]
        assert 0 in served, recipe
        loaded, compared = machine.load(module), compared + len(served) - 1
        found += (
            f"{recipe}: {case.variants[n]}" for n in served if not np.array_equal(run(loaded, n), expected[n])
        )
    return found, compared


def _parameters(frontend, values):
    if frontend.id == "numba_mlir":
        return bind(frontend.interface(), (1, THREADS), dict(enumerate(values))).parameters
    return tuple(
        Pointer(each.name, np.frombuffer(each.array.data, np.uint8))
        if isinstance(getattr(each, "array", None), np.void)
        else each
        for each in arguments.parameters(frontend._argtypes, dict(enumerate(values)))
    )


def _recipes(subject, each_alone):
    exact = [edit for edit in edits().values() if isinstance(edit, SourceEdit) and edit.is_exact]
    exact = [edit for edit in exact if not isinstance(edit, WorkSharingEdit)]  # those change the launch
    offered = [(edit, edit.step(offers[0])) for edit in exact if (offers := edit.offers(subject))]
    facts = Recipe().with_steps(*(step for edit, step in offered if edit.is_fact and not edit.specializes))
    everything = Recipe().with_steps(*(step for _, step in offered))
    alone = [Recipe((step,)) for _, step in offered]
    if not each_alone:
        return dict.fromkeys([facts, everything, everything.without("constants")])
    return dict.fromkeys(
        [
            *alone,
            facts,
            facts.without("int32"),
            facts.without("signs"),
            everything,
            everything.without("constants"),
        ]
    )
