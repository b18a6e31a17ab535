"""Real SASS and PTX with one thing changed, and what the diff makes of each."""

import functools
import random
import re
from collections import Counter
from pathlib import Path

from codediff import code_for
from codediff.dialects.registry import read
from codediff.diff.comparison import compare
from codediff.model.code import Code
from codediff.support import process
from codediff.toolchain import tools
from tests.support.diffs import abstract_machine
from tests.support.diffs.abstract_machine import REGISTER

SOURCE = Path(__file__).parents[2] / "data" / "files" / "varied.cu"
KERNELS = ("calls", "loops", "atomics", "textures")
KINDS = ("register", "operand", "predicate", "position")
COUNTS = {
    "register": 20,
    "operand": 3,
    "predicate": 3,
    "position": 20,
}  # for each kernel, language and target
_NUMBER = re.compile(r"(?<![\w.$])(?:0x[0-9a-f]+|\d+)(?![\w.])")
_SEEDS = 24


@functools.cache
def compiled(arch):
    """The PTX and the cubin."""
    listing = code_for(SOURCE, "ptx", entry=KERNELS[0], arch=arch, cleanup=False)
    return listing.text, listing._compilation.build().cubin


@functools.cache
def disassembled(arch, *flags):
    with process.scratch({"k.cubin": compiled(arch)[1]}) as folder:
        return process.run([tools.find("nvdisasm").path, *flags, "k.cubin"], folder=folder).stdout


def program(language, arch, kernel):
    """The kernel's steps, and what makes a document of any steps."""
    if language == "sass":
        steps = abstract_machine.sass_steps(disassembled(arch, "-c", "-plr", "-lrm", "narrow"), kernel)
        before, after = f".target {arch}\n.section .text.{kernel}\n", ""
    else:
        text = compiled(arch)[0]
        start = text.index("\n{", text.index(f".entry {kernel}(")) + 2
        end = start + re.search(r"\n\}\s*(?://.*\s*)*(?:\.visible|\Z)", text[start:]).start()
        steps, before, after = abstract_machine.ptx_steps(text[start:end]), text[:start], text[end:]
    return steps, lambda own: read(Code("\n".join([before, *map(str, own), after]), language, entry=kernel))


def mutant(steps, language, kind, generator):
    """None where the chosen instruction has nothing of that kind to change."""
    instructions = [at for at, step in enumerate(steps) if re.match(r"[@A-Za-z].*;", step.text)]
    while steps[instructions[-1]].text.startswith(("NOP", "BRA")) and language == "sass":  # padding
        instructions.pop()
    at = generator.choice(instructions)
    step, steps = steps[at], list(steps)
    if kind == "position":
        place = at + generator.choice([-1, 1]) * generator.choice([1, 1, 2, 3, 5, 9, 30])
        if not instructions[0] <= place < instructions[-1]:
            return None
        steps.insert(place, steps.pop(at))
        return steps
    names = sorted({name for each in steps for name in REGISTER[language].findall(each.text)})
    if kind == "operand":
        numbers = list(_NUMBER.finditer(step.text))
        number = numbers and generator.choice(numbers)
        new = number and (hex if "x" in number[0] else str)(int(number[0], 0) + 4)
        steps[at] = number and step._replace(
            text=step.text[: number.start()] + new + step.text[number.end() :]
        )
    elif kind == "predicate":
        predicate = generator.choice([name for name in names if re.match(r"%p|P", name)] or [None])
        steps[at] = predicate and _guarded(step, predicate, generator)
    else:
        steps[at] = _with_another_register(step, language, names, generator)
    return steps if steps[at] and steps[at] != step else None


def _guarded(step, predicate, generator):
    """Without its guard, with the opposite one, or with one where it had none."""
    if not step.text.startswith("@"):
        return step._replace(text=f"@{predicate} {step.text}")
    opposite = f"@{step.text[2:]}" if step.text[1] == "!" else f"@!{step.text[1:]}"
    return step._replace(text=generator.choice([opposite, step.text.partition(" ")[2]]))


def _with_another_register(step, language, names, generator):
    if not (found := list(REGISTER[language].finditer(step.text))):
        return None
    old = generator.choice(found)
    prefix, first = re.match(r"(\D+)(\d+)", old[0]).groups()
    new = generator.choice([name for name in names if name.rstrip("0123456789") == prefix])
    unguarded = [each for each in found if each.start() > 2 or not step.text.startswith("@")]
    is_result = old[0] in step.writes and old is next((each for each in unguarded if each[0] == old[0]), None)
    own, named = step.writes if is_result else step.reads, {each[0] for each in found} - {old[0]}
    renamed = {}  # one operand may stand for several registers in a row
    while (name := f"{prefix}{int(first) + len(renamed)}") in own and name not in named:
        renamed[name] = f"{prefix}{int(new[len(prefix) :]) + len(renamed)}"
    changed = {"writes" if is_result else "reads": tuple(renamed.get(name, name) for name in own)}
    return step._replace(text=step.text[: old.start()] + new + step.text[old.end() :], **changed)


def is_edit(left, right):
    counts = compare(left, right).counts
    return counts["added"] + counts["removed"] + counts["changed"] > 0


def trial(language, arch, kernel, kind, count, seed=0):
    """How many mutants were reported and how many were harmless; and the changed steps of the rest."""
    generator = random.Random(f"{language} {arch} {kernel} {kind} {seed}")
    steps, document = program(language, arch, kernel)
    original, tally, hidden = document(steps), Counter(), []
    outcome = functools.cache(lambda seed: abstract_machine.run(steps, language, seed))
    for _ in range(20 * count):
        if tally.total() < count and (other := mutant(steps, language, kind, generator)):
            if is_edit(original, document(other)):
                tally["reported"] += 1
            elif all(abstract_machine.run(other, language, seed) == outcome(seed) for seed in range(_SEEDS)):
                tally["harmless"] += 1
            else:
                tally["hidden"] += 1
                hidden.append([(a.text, b.text) for a, b in zip(steps, other, strict=True) if a != b])
    return tally, hidden
