"""AMDGCN, the machine code of AMD's GPUs."""

import re

from pygments.lexer import Lexer

from codediff.dialects.assembler import Assembler
from codediff.dialects.base import Access, Effect, Flow, Surroundings, split_operands
from codediff.dialects.lexers import AmdgcnLexer
from codediff.model.code import Code, Line

_NAME = re.compile(r"\b([vsa])(?:(\d{1,3})\b|\[(\d{1,3}):(\d{1,3})\])|\b(?:vcc|exec)(?=_lo|_hi|\b)|\.L\d+\b")
_FAMILIES = (
    ("s_nop|s_delay_alu|s_code_end", "nop", "Lets a few cycles pass"),
    ("s_barrier", "barrier", "Waits for the waves of the workgroup"),
    ("s_wait", "other", "Waits until earlier memory operations have finished"),
    ("s_endpgm", "control", "Ends the wave"),
    ("s_c?branch", "control", "Jumps to a label, always or on a condition"),
    ("s_(swap|set)pc", "control", "Calls a function, or returns from one"),
    ("s_(buffer_)?load", "constant", "Loads into scalar registers, which the whole wave shares"),
    (r"s_\w*saveexec", "predicate", "Saves the mask of active lanes, then changes it"),
    ("s_", "uniform", "Computes once for the whole wave, in scalar registers"),
    (r"\w+_atomic|ds_(add|sub|min|max|cmp)", "atomic", "Updates memory atomically"),
    ("(global|buffer)_load", "global", "Loads from global memory"),
    ("(global|buffer)_", "global", "Stores to global memory, or manages its cache"),
    ("flat_", "generic", "Accesses memory whose space is found at run time"),
    ("scratch_", "local", "Accesses the lane's stack: a spill or a private array"),
    ("ds_b?permute|ds_swizzle|v_(read|write|perm)(first)?lane", "warp", "Moves a value between lanes"),
    ("ds_", "shared", "Accesses LDS, the workgroup's shared memory"),
    ("v_s?mfma|v_wmma", "tensor", "Multiplies and accumulates small matrices across the wave"),
    ("v_cvt", "convert", "Converts each lane's value to another type"),
    ("v_(dual_)?(mov|accvgpr|cndmask|perm)", "move", "Copies or selects a value in each lane"),
    ("v_(rcp|rsq|sqrt|exp|log|sin|cos)_", "special", "Approximates a function in each lane"),
    (r"v_\w*_f64", "fp64", "Float64 arithmetic or comparison, in each lane"),
    (r"v_\w*_f32", "fp32", "Float32 arithmetic or comparison, in each lane"),
    (r"v_\w*_b?f16", "fp16", "16-bit float arithmetic or comparison, in each lane"),
    ("v_", "integer", "Integer arithmetic, logic or comparison, in each lane"),
)
_STATED = {
    "vgprs": "NumVgprs",
    "agprs": "NumAgprs",
    "sgprs": "(?:Total)?NumSgprs",
    "scratch": "ScratchSize",
    "lds": "LDSByteSize",
    "waves": "Occupancy",
}
_NO_RESULT = re.compile(
    r"(?!v_)\w+_(store|write)|s_(cmp|bitcmp|c?branch|wait|barrier|nop|endpgm|setpc|setprio|sendmsg|clause|delay)"
)
_TWO_RESULTS = re.compile(r"v_\w+_co_|v_mad_[ui]64|v_div_scale")
_ACCUMULATES = re.compile(r"v_(dual_)?(pk_)?f?mac_|v_writelane|s_(addk|mulk|cmov)")
_READS_VCC = re.compile(r"s_cbranch_vcc|v_div_fmas|v_dual_cndmask")
_READS_SCC = re.compile(r"s_(cselect|cmov|addc|subb|cbranch_scc)")
_SETS_SCC = re.compile(r"s_(cmp|bitcmp|add|sub|min|max|abs|n?and|[nx]*or|not|lsh[lr]|ashr|bfe|bcnt|wqm)")


class Gcn(Assembler):
    FAMILIES = _FAMILIES
    COMMENT = re.compile(r"(;|//).*")
    DATA = ("",)

    def entries(self, text: str) -> list[str]:
        return re.findall(r"^\s*\.amdhsa_kernel\s+(\S+)", text, re.MULTILINE)

    def surroundings(self, code: Code) -> Surroundings:
        """The kernel's descriptor, but for the counts of registers, which follow from its code."""
        own = re.search(
            rf"(?s)\.amdhsa_kernel\s+{re.escape(code.entry or '')}\s(.*?)\.end_amdhsa_kernel", code.text
        )
        settings = re.findall(
            r"(\.amdhsa_(?!next_free|accum_offset|inst_pref)\w+)[ \t]+(.+)", own[1] if own else ""
        )
        return Surroundings({name: value.strip() for name, value in settings})

    def lexer(self) -> Lexer:
        return AmdgcnLexer()

    def flow(self, line: Line) -> Flow:
        key = _NAME.sub(lambda name: name[1] or name[0][:2], line.text)
        if line.instruction is None:
            return super().flow(line)
        opcode, kind = line.instruction.opcode, line.instruction.kind
        reads, writes = list[str](), list[str]()
        for half in line.text.split("::"):  # RDNA issues two instructions as one
            _add_operands(half, kind, reads, writes)
        if not opcode.startswith("s_") or "exec" in opcode:  # every lane's work depends on the mask
            reads.append("exec")
        reads += ["vcc"] * bool(_READS_VCC.search(line.text)) + ["scc"] * bool(_READS_SCC.match(opcode))
        writes += ["exec"] * bool(re.search("saveexec|cmpx", opcode)) + ["scc"] * bool(
            _SETS_SCC.match(opcode)
        )
        if kind == "control":
            targets = tuple(name for name in reads if name[0] == ".")
            return Flow(
                key,
                tuple(reads),
                tuple(writes),
                None,
                targets,
                opcode.startswith(("s_cbranch", "s_swap")),
                "control",
            )
        if kind in ("global", "shared", "local", "generic", "atomic"):
            access = Access("generic" if kind == "atomic" else kind)
            return Flow(
                key,
                tuple(reads),
                tuple(writes),
                effect="load" if writes and kind != "atomic" else "store",
                access=access,
            )
        return Flow(key, tuple(reads), tuple(writes), effect=_effect(opcode, kind))

    def figures(self, code: Code, lines: tuple[Line, ...]) -> dict[str, int | None]:
        own = code.text[max(0, code.text.find(f"\n{code.entry}:")) :]
        figures = {name: _first(rf"; {label}: (\d+)", own) for name, label in _STATED.items()}
        described = next(
            (
                part
                for part in own.split("\n  - .")
                if re.search(rf"\.name: +{re.escape(code.entry or '')}\n", part)
            ),
            "",
        )
        figures |= {
            f"{kind}_spills": _first(rf"\.{kind}_spill_count: +(\d+)", described) for kind in ("vgpr", "sgpr")
        }
        return {
            **figures,
            "max_waves": _most_waves(code.origin.arch or ""),
            "registers": figures["vgprs"],
            "stack": figures["scratch"],
            "shared": figures["lds"],
        }


def _effect(opcode: str, kind: str) -> Effect | None:
    if kind == "other":  # a wait, or an opcode that is not known
        return "fence" if opcode.startswith("s_wait") else "pinned"
    return "fence" if kind == "barrier" else "warp" if kind == "warp" else None


def _most_waves(arch: str) -> int:
    """The most waves that one SIMD unit can hold."""
    if re.match("gfx9(0a|[45])", arch):
        return 8
    if arch.startswith("gfx1"):
        return 20 if arch.startswith("gfx101") else 16
    return 10


def _add_operands(text: str, kind: str, reads: list[str], writes: list[str]) -> None:
    opcode, _, rest = text.strip().partition(" ")
    operands = split_operands(rest)
    results = 0 if _NO_RESULT.match(opcode) else 2 if _TWO_RESULTS.match(opcode) else 1
    reads += _names(operands[0 if _ACCUMULATES.match(opcode) or kind == "atomic" else results :])
    writes += _names(operands[:results])


def _names(operands: tuple[str, ...]) -> list[str]:
    names = []
    for match in _NAME.finditer(" ".join(operands)):
        numbers = range(int(match[3]), int(match[4]) + 1) if match[3] else [match[2]]
        names += [f"{match[1]}{number}" for number in numbers] if match[1] else [match[0]]
    return names


def _first(pattern: str, text: str) -> int | None:
    match = re.search(pattern, text)
    return int(match[1]) if match else None


DIALECTS = {"gcn": Gcn()}
