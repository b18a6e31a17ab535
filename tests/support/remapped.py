"""Runs a kernel with and without edits that change its launch, on arrays that lie in one pool."""

import numpy as np

from codediff import call, code_for
from codediff.edits.applying import edit_ptx
from codediff.edits.base import Subject
from codediff.model.artifact import Artifact
from codediff.model.geometry import Launch
from codediff.model.launch import KernelCall, Pointer, Scalar, dim3
from codediff.pipeline.choosing import with_chosen
from codediff.support.arrays import launch_facts
from tests.support.fuzzing.launches import ALIGNMENT

_SLOT = 2**14  # bytes for each array


def pooled(arrays):
    """The pool, and the copies of the arrays in it."""
    memory = np.zeros(len(arrays) * _SLOT + ALIGNMENT, np.uint8)
    pool = memory[-memory.ctypes.data % ALIGNMENT :][: len(arrays) * _SLOT]
    copies = [np.ndarray(array.shape, array.dtype, pool, n * _SLOT) for n, array in enumerate(arrays)]
    for copy, array in zip(copies, arrays, strict=True):
        copy[...] = array
    return pool, copies


def compiled(kernel, grid, block, arrays, edits):
    """The kernel's own compilation, and the edited one."""
    own = code_for(call(kernel)[grid, block](*arrays), "ptx")._compilation
    return own, own.varied(recipe=with_chosen(own, edits, Subject(own.frontend)))


def assert_same_memory(machine, own, edited, block, cases):
    """Each case is a grid and the arrays."""
    module = edit_ptx(edited.module, edited.job.recipe)
    artifact = Artifact(b"", module.entry, module.arch, module.guards, reshape=module.reshape)
    before, after = machine.load(own.module, own.build), machine.load(module, edited.build)
    for grid, given in cases:
        pool, arrays = pooled(given)
        asked = KernelCall(Launch(dim3(grid, "grid"), dim3(block, "block")), sum(map(_words, arrays), ()))
        facts, (launch, extra) = launch_facts(asked), artifact.launched_as(asked.launch)
        assert artifact.objection(facts) is None
        expected = machine.run(before, asked.launch, asked.parameters, pool, facts.spans.values())
        found = machine.run(after, launch, (*asked.parameters, *extra), pool, facts.spans.values())
        assert np.array_equal(found, expected) and not np.array_equal(found, pool), grid


def _words(array):
    def word(number):
        return Scalar(np.int64(number).tobytes())

    head = map(word, (0, 0, array.size, array.itemsize))
    return *head, Pointer("", array), *map(word, array.shape + array.strides)
