"""Runs a random kernel under each exact edit, and compares all of memory with what the original leaves."""

import functools
import random
import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from codediff import Error, call, code_for
from codediff.edits.applying import edit_ptx, ptx_part
from codediff.edits.base import Refused, SourceEdit, Subject
from codediff.edits.registry import edit_named, edits
from codediff.frontends.numba.gpu import driverless
from codediff.ir.ptx import launch_shape
from codediff.ir.ptx.module import parse
from codediff.ir.ptx.ptxas_faults import refuse_miscompiled
from codediff.model.artifact import Artifact
from codediff.model.binary import Resources
from codediff.model.recipe import Recipe
from codediff.support.arrays import launch_facts
from tests.support.cells import run_cell
from tests.support.fuzzing.forced_values import FORCED
from tests.support.fuzzing.interpreter.memory import Trap
from tests.support.fuzzing.kernels import random_kernel
from tests.support.fuzzing.launches import random_launches


@dataclass
class Report:
    differences: list = field(default_factory=list)
    compared: Counter = field(default_factory=Counter)  # launches other than the tuned one, by edit
    turned_away: Counter = field(default_factory=Counter)  # by a guard
    refused: Counter = field(default_factory=Counter)  # recipes, by the reason

    def add(self, other):
        for name, part in vars(other).items():
            setattr(self, name, getattr(self, name) + part)


def _exact_edits():
    return {name: edit for name, edit in edits().items() if edit.is_exact}


def _facts():
    return [name for name, edit in _exact_edits().items() if edit.is_fact and not edit.specializes]


def _may_be_miscompiled(module):
    try:
        refuse_miscompiled(module.text, module.entry)
    except Refused:
        return True
    return False


class Case:
    """One random kernel, with its launches."""

    def __init__(self, seed, machine, topics=None, frontend="numba_cuda"):
        self.kernel = random_kernel(seed, topics, machine.rounds_as_a_gpu)
        self.machine, self.random = machine, random.Random(seed)
        self.launches = random_launches(self.kernel, machine.rounds_as_a_gpu)
        driverless.install()
        tuned = self.launches[0]
        target = call(run_cell(self.kernel.source)["k"])[tuned.launch.grid, tuned.launch.block](
            *tuned.arguments
        )
        self.compilation = code_for(target, "bytecode", frontend=frontend)._compilation  # with no lines
        self.subject = Subject(self.compilation.frontend, Resources(registers=40))
        module = self.compilation.module
        mlir = self.compilation.frontend.interface() if frontend == "numba_mlir" else None
        self.calls = [launch.mlir_call(mlir) if mlir else launch.call() for launch in self.launches]
        original = machine.load(module, self.compilation.build)  # the binary that Numba itself launches
        self.expected = functools.cache(
            lambda number: self.run(original, number, self.calls[number].launch, ())
        )

    def steps(self, names):
        """Those edits that apply, each with one of its values."""
        named = (edit_named(name) for name in names)
        return [edit.step(self.random.choice(offers)) for edit in named if (offers := self.offers(edit))]

    def recipes(self):
        """Each exact edit alone; then all together, without and with those that specialize."""
        steps = self.steps(_exact_edits())
        general = [step for step in steps if not edit_named(step.name).specializes]
        alone = [[step] for step in steps if step.name not in self.machine.skipped]
        return [self.sensible(chosen) for chosen in (*alone, general, steps)]

    def one_recipe(self):
        """For a sweep: `edits="exact"` for one kernel in three, and else some of all the exact edits."""
        some = [name for name in _exact_edits() if self.random.random() < (0.8 if name in _facts() else 0.35)]
        return [self.sensible(self.steps(some if self.kernel.seed % 3 else _facts()))]

    def recipes_with(self, name):
        """That edit alone, and after `edits="exact"`; none if it does not apply."""
        own = self.steps([name])
        return [self.sensible(own), self.sensible([*self.steps(_facts()), *own])] if own else []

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
        if edit.name.endswith("atomics") and "atomic" not in self.kernel.source:
            return []
        if edit.name in FORCED:
            value = FORCED[edit.name](self.random, self.kernel.dimensions, self.launches[0].launch.block)
            return [edit.given(value, self.subject)]
        return offers[:1] if edit.is_fact else offers

    def sensible(self, steps):
        recipe = Recipe().with_steps(*steps)
        # Of edits that do not go together, those that come first here give way.
        order = {"max_registers": -1, "split_loop": 3 * (self.kernel.seed % 4 == 1), "block_shape": 1}
        for step in sorted(steps, key=lambda step: order.get(step.name, 2)):
            if step.name == "max_registers" or not edit_named(step.name).suits(recipe):
                recipe = recipe.without(step.name) if len(steps) > 1 else recipe
        return recipe

    def module(self, recipe):
        """An edit to PTX may refuse what the edits before it made, as in a search."""
        kept = Recipe(tuple(step for step in recipe.edits if isinstance(edit_named(step.name), SourceEdit)))
        try:
            source = self.compilation.varied(recipe=kept).module
        except Refused as refusal:  # a forced edit was not offered, and must not cost the others their turn
            forced = [name for name in FORCED if f"edit {name} " in refusal.cause]
            if not forced or not recipe.without(*forced):
                raise
            return self.module(recipe.without(*forced))
        for step in set(recipe.edits) - set(kept.edits):
            try:
                edit_ptx(source, Recipe((step,)))
            except Refused as refusal:
                assert kept or "last bit" in refusal.cause, (
                    f"seed {self.kernel.seed}: {step.name} refuses its own offer"
                )
            else:
                kept = kept.with_steps(step)
        return edit_ptx(source, kept), kept

    def run(self, loaded, number, launch, extra):
        asked = self.calls[number]
        spans = launch_facts(asked).spans.values()
        memory = self.machine.run(
            loaded, launch, (*asked.parameters, *extra), self.launches[number].pool, spans
        )
        return self.launches[number].comparable(memory)

    def compare(self, module, names, report, most=None, build=None):
        """On the launches that its guards let through; with `most`, on that many of them, drawn at random."""
        artifact = Artifact(b"", module.entry, module.arch, module.guards, reshape=module.reshape)
        served = [n for n, asked in enumerate(self.calls) if not artifact.objection(launch_facts(asked))]
        assert 0 in served, f"seed {self.kernel.seed}: {names} turns away the launch that it was offered for"
        report.turned_away.update(dict.fromkeys(names, len(self.calls) - len(served)))
        loaded = self.machine.load(module, build)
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


def check(case, recipes, report, most=None):
    for recipe in filter(None, dict.fromkeys(recipes)):
        try:
            module, kept = case.module(recipe)
            build = case.compilation.varied(recipe=kept).build
            case.compare(module, [step.name for step in kept.edits], report, most, build)
        except Refused as refusal:
            report.refused[re.sub(r"\d+", "N", refusal.cause)] += 1
            if (to_ptx := ptx_part(recipe)) != recipe:  # which is what a user would get
                check(case, [to_ptx], report, most)
        except Error as error:
            report.differences.append(f"seed {case.kernel.seed}, {recipe}: {error.cause}")
        except Trap as trap:  # after a fault on a GPU nothing else runs
            raise Trap(
                "\n".join((f"seed {case.kernel.seed}, {recipe}: {trap}", *report.differences))
            ) from None
