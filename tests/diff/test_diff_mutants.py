"""Any one change to real code is reported, unless a machine that shares nothing with the diff finds it harmless."""

import random
import re

import pytest

from codediff.dialects.registry import read
from codediff.dialects.sass import flow as sass_flow
from codediff.model.code import Code
from tests.support.diffs import abstract_machine, mutants

languages = pytest.mark.parametrize("language", ["sass", "ptx"])
targets = pytest.mark.parametrize("arch", ["sm_90", "sm_120"])


@languages
@targets
@pytest.mark.parametrize("kernel", mutants.KERNELS)
def test_no_mutant_is_hidden(language, arch, kernel):
    trials = [mutants.trial(language, arch, kernel, kind, mutants.COUNTS[kind]) for kind in mutants.KINDS]
    assert [steps for _, hidden in trials for steps in hidden] == []
    assert sum(tally["reported"] for tally, _ in trials) > 25


@languages
@pytest.mark.parametrize("kind", ["register", "position"])
def test_the_machine_would_notice(language, kind):
    (steps, _), generator = mutants.program(language, "sm_90", "atomics"), random.Random(0)
    others = list(filter(None, (mutants.mutant(steps, language, kind, generator) for _ in range(30))))
    outcomes = [[abstract_machine.run(own, language, seed) for seed in range(4)] for own in (steps, *others)]
    assert sum(outcome != outcomes[0] for outcome in outcomes) > len(others) / 3


@targets
def test_each_relocation_that_a_kernel_reaches_counts(arch):
    text = mutants.disassembled(arch)
    names = {"vprintf", "counter", "where", "$str", "$str$1"}
    pointers = [
        found for found in re.finditer(r"\.dword\s+(?:\w+@\w+\()?([\w$]+)", text) if found[1] in names
    ]
    assert len(pointers) == 6

    def document(own, kernel):
        return read(Code(own, "sass", entry=kernel))

    for pointer in pointers:
        for name in sorted(names - {pointer[1]})[:2]:
            other = text[: pointer.start(1)] + name + text[pointer.end(1) :]
            assert mutants.is_edit(document(text, "calls"), document(other, "calls")), (pointer[0], name)
    assert not mutants.is_edit(document(text, "textures"), document(other, "textures"))


@targets
def test_each_symbol_in_ptx_counts(arch):
    text = mutants.compiled(arch)[0]
    mentions = list(re.finditer(r"(?:, \[?|generic\()(counter|where|\$str(?:\$1)?)(?=[];)])", text))
    assert len(mentions) >= 5
    for mention in mentions:
        other = {"counter": "where", "where": "counter", "$str": "$str$1", "$str$1": "$str"}[mention[1]]
        texts = text, text[: mention.start(1)] + other + text[mention.end(1) :]
        assert mutants.is_edit(*(read(Code(own, "ptx", entry="calls")) for own in texts)), mention[0]


@targets
def test_the_flow_model_has_every_register_that_nvdisasm_has(arch):
    for kernel in mutants.KERNELS:
        steps, document = mutants.program("sass", arch, kernel)
        flows = {
            line.instruction.address: sass_flow.flow(line.instruction)
            for line in document(steps).lines
            if line.instruction
        }
        for step in steps:
            if (flow := step.address and flows.get(int(step.address[2:-2], 16))) and "CALL" not in step.text:
                assert set(step.reads) <= {*flow.reads, *(flow.writes if flow.guard else ())}, step
                assert set(step.writes) <= set(flow.writes), step
