"""Runs a random kernel under each exact edit, and compares all of memory with what the original leaves.

To see a kernel and its differences: python -m tests.support.edit_checks SEED
"""

import argparse
import functools
import random
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from codediff import Error, call, code_for
from codediff.edits.applying import edit_ptx
from codediff.edits.base import Refused, SourceEdit, Subject
from codediff.edits.registry import edit_named, edits
from codediff.frontends.numba.gpu import driverless
from codediff.ir.ptx import launch_shape
from codediff.ir.ptx.module import parse
from codediff.ir.ptx.ptxas_faults import refuse_miscompiled
from codediff.model.artifact import Artifact
from codediff.model.binary import Resources
from codediff.model.launch import Pointer
from codediff.model.recipe import Recipe
from codediff.support.arrays import launch_facts
from codediff.toolchain import ptxas
from tests.support.cells import run_cell
from tests.support.ptx_interpreter import Trap, interpret
from tests.support.random_kernels import random_kernel
from tests.support.random_launches import ALIGNMENT, random_launches

# A pragma or a directive alone changes nothing that the interpreter runs.
ONLY_FOR_PTXAS = ("max_registers", "launch_bounds", "shared_spills", "prefetch")


@dataclass
class Report:
    differences: list = field(default_factory=list)
    compared: Counter = field(default_factory=Counter)  # launches other than the tuned one, by edit
    turned_away: Counter = field(default_factory=Counter)  # by a guard
    refused: Counter = field(default_factory=Counter)  # recipes, by the reason


class Interpreter:
    skipped = ONLY_FOR_PTXAS
    rounds_as_a_gpu = False  # ptxas fuses some products into sums, and the interpreter does not

    def load(self, module):
        return module

    def run(self, module, launch, parameters, pool, spans):
        memory, address = pool.copy(), pool.ctypes.data
        interpret(module, launch, _packed(parameters, 0), memory, address, spans)
        return memory


class Gpu:
    """It goes straight to the driver, so that a fault of the product's launcher cannot hide one of an edit."""

    skipped = ()
    rounds_as_a_gpu = True
    MARGIN = 2**24  # a planted fault may reach past the arrays, and must not end the context

    def __init__(self):
        from cuda.bindings import driver

        self.driver = driver
        self.checked("cuInit", 0)
        self.checked(
            "cuCtxSetCurrent", self.checked("cuDevicePrimaryCtxRetain", self.checked("cuDeviceGet", 0))
        )
        self.address = int(self.checked("cuMemAlloc", 3 * self.MARGIN)) + self.MARGIN
        assert self.address % ALIGNMENT == 0

    def checked(self, name, *arguments):
        status, *results = getattr(self.driver, name)(*arguments)
        if status != self.driver.CUresult.CUDA_SUCCESS:
            raise Trap(f"{name} gave {status.name}")
        return results[0] if results else None

    def load(self, module):
        cubin = ptxas.assemble(module, Recipe(), ptxas.default(module, False)).cubin
        return self.checked(
            "cuModuleGetFunction", self.checked("cuModuleLoadData", cubin), module.entry.encode()
        )

    def run(self, function, launch, parameters, pool, spans):
        memory = pool.copy()
        packed = [
            np.frombuffer(data, np.uint8) for data in _packed(parameters, self.address - pool.ctypes.data)
        ]
        pointers = np.array([data.ctypes.data for data in packed], np.uint64)
        self.checked("cuMemcpyHtoD", self.address, memory.ctypes.data, memory.nbytes)
        self.checked("cuLaunchKernel", function, *launch.grid, *launch.block, 0, 0, pointers.ctypes.data, 0)
        self.checked("cuMemcpyDtoH", memory.ctypes.data, self.address, memory.nbytes)
        return memory


def _packed(parameters, shift):
    return [
        (each.array.ctypes.data + shift).to_bytes(8, "little")
        if isinstance(each, Pointer)
        else getattr(each, "data", each)
        for each in parameters
    ]


def _may_be_miscompiled(module):
    try:
        refuse_miscompiled(module.text, module.entry)
    except Refused:
        return True
    return False


class Case:
    """One random kernel, with its launches."""

    def __init__(self, seed, machine):
        self.kernel, self.machine, self.random = random_kernel(seed), machine, random.Random(seed)
        self.launches = random_launches(self.kernel, machine.rounds_as_a_gpu)
        driverless.install()
        tuned = self.launches[0]
        target = call(run_cell(self.kernel.source)["k"])[tuned.launch.grid, tuned.launch.block](
            *tuned.arguments
        )
        self.compilation = code_for(target, "ptx")._compilation
        self.subject = Subject(self.compilation.frontend, Resources(registers=40))
        module = self.compilation.module
        self.calls = [launch.call() for launch in self.launches]
        original = machine.load(module)
        self.expected = functools.cache(
            lambda number: self.run(original, number, self.calls[number].launch, ())
        )

    def recipes(self):
        """Each exact edit alone; then all together, without and with those that specialize."""
        exact = [edit for edit in edits().values() if edit.is_exact]
        steps = [edit.step(self.random.choice(offers)) for edit in exact if (offers := self.offers(edit))]
        general = [step for step in steps if not edit_named(step.name).specializes]
        alone = [[step] for step in steps if step.name not in self.machine.skipped]
        return [self.sensible(chosen) for chosen in (*alone, general, steps)]

    def offers(self, edit):
        offers, module = edit.offers(self.subject), self.subject.module
        if edit.name == "block_shape" and not launch_shape.obstacle(parse(module.text), module.entry):
            # It must be right for any shape, and for a kernel that looks at its place in the block.
            block, axes = (
                self.random.choice([(5, 3), (2, 8, 2), (64,), (1, 1)]),
                self.random.choice(["x", "yx", "zy"]),
            )
            given = edit.given({"block": block, "axes": axes}, self.subject)
            return offers if _may_be_miscompiled(module) else [*offers[:2], given]
        return offers[:1] if edit.is_fact else offers

    def sensible(self, steps):
        recipe = Recipe().with_steps(*steps)
        for step in sorted(steps, key=lambda step: step.name == "block_shape"):
            if step.name == "max_registers" or not edit_named(step.name).suits(recipe):
                recipe = recipe.without(step.name) if len(steps) > 1 else recipe
        return recipe

    def module(self, recipe):
        """An edit to PTX may refuse what the edits before it made, as in a search."""
        kept = Recipe(tuple(step for step in recipe.edits if isinstance(edit_named(step.name), SourceEdit)))
        source = self.compilation.varied(recipe=kept).module
        for step in set(recipe.edits) - set(kept.edits):
            try:
                edit_ptx(source, Recipe((step,)))
            except Refused:
                assert kept, f"seed {self.kernel.seed}: {step.name} refuses its own offer"
            else:
                kept = kept.with_steps(step)
        return edit_ptx(source, kept), kept

    def run(self, loaded, number, launch, extra):
        asked = self.calls[number]
        spans = launch_facts(asked).spans.values()
        return self.machine.run(
            loaded, launch, (*asked.parameters, *extra), self.launches[number].pool, spans
        )

    def compare(self, module, names, report, most=None):
        """On the launches that its guards let through; with `most`, on that many of them, drawn at random."""
        artifact = Artifact(b"", module.entry, module.arch, module.guards, reshape=module.reshape)
        served = [n for n, asked in enumerate(self.calls) if not artifact.objection(launch_facts(asked))]
        assert 0 in served, f"seed {self.kernel.seed}: {names} turns away the launch that it was offered for"
        report.turned_away.update(dict.fromkeys(names, len(self.calls) - len(served)))
        loaded = self.machine.load(module)
        for number in self.random.sample(served, min(most or len(served), len(served))):
            expected = self.expected(number)
            try:
                found = self.run(loaded, number, *artifact.launched_as(self.calls[number].launch))
                fault = None if np.array_equal(found, expected) else "memory differs"
            except Trap as trap:
                fault = str(trap)
            report.compared.update(names if number else ())
            if fault:
                changes = ", ".join(self.launches[number].changes) or "nothing"
                report.differences.append(
                    f"seed {self.kernel.seed}, {' + '.join(names)}, with other {changes}: {fault}"
                )


def check(case, report, most=None, only=None):
    for recipe in dict.fromkeys(case.recipes()):
        if only and not only.issuperset(step.name for step in recipe.edits):
            continue
        try:
            module, kept = case.module(recipe)
            case.compare(module, [step.name for step in kept.edits], report, most)
        except Refused as refusal:
            report.refused[refusal.cause] += 1
        except Error as error:
            report.differences.append(f"seed {case.kernel.seed}, {recipe}: {error.cause}")
        except Trap as trap:  # after a fault on a GPU nothing else runs
            raise Trap(
                "\n".join((f"seed {case.kernel.seed}, {recipe}: {trap}", *report.differences))
            ) from None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    chosen, whole = Gpu() if options.gpu else Interpreter(), Report()
    for each in options.seeds:
        known = len(whole.differences)
        check(Case(each, chosen), whole)
        print("\n".join(whole.differences[known:]) or f"seed {each}: no difference", flush=True)
    if len(options.seeds) == 1:
        print(random_kernel(each).source)
    print(f"compared: {dict(whole.compared)}\nturned away: {dict(whole.turned_away)}")
    print(f"refused: {dict(whole.refused)}")
