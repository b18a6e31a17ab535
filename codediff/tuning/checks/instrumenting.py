"""Adds probes and a sanitizer to a kernel's PTX.

A thread keeps a bit for each probe in registers, and reports them when it returns. It stops before an access outside
its arrays, before a trap, and when time is up, so that a bad derived input costs no worker.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from codediff.edits.ptx_rewriting import Change, instruction, spliced, uncapped
from codediff.gpu import tracing
from codediff.gpu.tracing import Mode
from codediff.ir.ptx import launch_shape
from codediff.ir.ptx.module import Function, parse
from codediff.ir.ptx.operands import Register, Special
from codediff.ir.ptx.statements import Statement
from codediff.ir.ptx.variables import Variable
from codediff.model.binary import PtxModule
from codediff.tuning.checks.probes import Probe

_TRIPS_BETWEEN_LOOKS = 256  # at the timer
_SWEPT_BITS = 18  # a float64's sign, its exponent and six more
_STOP, _RETURN, _SWEEP = "$codediff_stop", "$codediff_return", "$codediff_sweep"


def instrumented(module: PtxModule, probes: Sequence[Probe]) -> PtxModule:
    parsed = parse(module.text)
    functions = parsed.reached_functions(module.entry)
    size = tracing.HITS + 4 * (len(probes) // 32 + 1)
    first = next(item.start for item in parsed.items if item.kind in ("variables", "function"))
    changes = [(first, first, f".visible .global .align 8 .b8 {tracing.VARIABLE}[{size}];\n")]
    reversible = _reversible_indices(functions)
    for function in functions:
        own = {number: probe for number, probe in enumerate(probes) if probe.function is function}
        swept = swept_routines(module) if function.is_kernel else []
        changes += _changes(function, own, reversible, swept)
    traced = spliced(module, changes)
    if any(map(functions[0].directive, ("reqntid", "maxntid"))):  # ptxas leaves room for such a block
        return traced
    traced = uncapped(traced)
    return replace(
        traced, flags=(*traced.flags, "-maxrregcount=64")
    )  # so that a block of any size can launch


def swept_routines(module: PtxModule) -> list[Function]:
    """libdevice's routines from one float64 to another. What no argument reaches in them, no launch can."""
    return [
        function
        for function in parse(module.text).reached_functions(module.entry)
        if function.name.startswith("__internal_")
        and [variable.size for variable in (*function.parameters, *function.results)] == [8, 8]
    ]


def _changes(
    function: Function, probes: dict[int, Probe], reversible: set[str], swept: list[Function]
) -> Iterator[Change]:
    assert function.body is not None
    words = sorted({number // 32 for number in probes})
    prologue = itertools.chain(_prologue(words, bool(swept)), _leave_if_in_other_half(function))
    yield _insertion(function.body + 1, prologue)
    for number, probe in probes.items():
        yield _insertion(probe.statement.start, _record(number, probe))
    variables, labels = list(function.module.variables.values()), set[str]()
    for statement in function.statements:
        if statement.kind == "label":
            labels.update(statement.symbols)
        elif statement.kind == "declaration" and not statement.scope:
            variables += statement.variables
        elif statement.opcode == "brx" or (statement.opcode == "bra" and statement.symbols[0] in labels):
            yield _insertion(statement.start, _look_at_the_timer())
        elif statement.opcode in ("ld", "ldu", "st", "atom", "red"):
            yield _insertion(statement.start, _bounds_check(function, statement, variables))
        elif statement.opcode in ("ret", "trap") or (statement.opcode == "exit" and function.is_kernel):
            target = _STOP if statement.opcode == "trap" else _RETURN
            yield statement.start, statement.end, instruction(statement, "bra", target)
        elif statement.opcode == "call" and "__assertfail" in statement.symbols:
            yield statement.start, statement.end, instruction(statement, "bra", _STOP)
        elif (index := _index_read(statement)) and index[:-2] in reversible:
            yield _insertion(statement.end, _reversal(statement.written[0], index))
    yield _insertion(function.end - 1, _epilogue(function, words, swept))


def _insertion(offset: int, lines: Iterator[str]) -> Change:
    text = "".join(f"\n\t{line}" + ("" if line[-1] in ":{}" else ";") for line in lines)
    return offset, offset, text.replace("%_", "%codediff_") + "\n\t" if text else ""


def _field(offset: int) -> str:
    return f"[{tracing.VARIABLE}+{offset}]"


def _prologue(words: list[int], sweeps: bool) -> Iterator[str]:
    yield ".reg .pred %_p, %_inside, %_trusting, %_reversed"
    yield f".reg .b32 %_w, %_size, %_number, %_trips{''.join(f', %_hits{word}' for word in words)}"
    yield ".reg .b64 %_at, %_low, %_high, %_pages"
    yield f"ld.global.u64 %_pages, {_field(tracing.PAGES)}"
    yield from (f"mov.b32 {name}, 0" for name in ("%_trips", *(f"%_hits{word}" for word in words)))
    for name, mode in (("%_trusting", Mode.TRUSTING), ("%_reversed", Mode.REVERSED), ("%_p", Mode.SWEEP)):
        yield from (f"ld.global.u32 %_w, {_field(tracing.MODE)}", f"and.b32 %_w, %_w, {mode.value}")
        yield f"setp.ne.u32 {name}, %_w, 0"
    if sweeps:
        yield f"@%_p bra {_SWEEP}"


def _leave_if_in_other_half(function: Function) -> Iterator[str]:
    """Threads that may work together stay with their block."""
    if not function.is_kernel:
        return
    yield "mov.b32 %_number, 0"
    for name in ("ctaid",) if launch_shape.obstacle(function.module, function.name) else ("ctaid", "tid"):
        for axis in reversed(launch_shape.AXES):
            yield from (f"mov.u32 %_size, %n{name}.{axis}", f"mov.u32 %_w, %{name}.{axis}")
            yield "mad.lo.u32 %_number, %_number, %_size, %_w"
    yield from (f"ld.global.u32 %_w, {_field(tracing.HALF)}", "mul.lo.u32 %_number, %_number, %_w")
    yield from ("shr.u32 %_number, %_number, 31", f"ld.global.u32 %_w, {_field(tracing.HALF + 4)}")
    yield from ("setp.ne.u32 %_p, %_number, %_w", "@%_p exit")


def _epilogue(function: Function, words: list[int], swept: list[Function]) -> Iterator[str]:
    yield f"{_RETURN}:"
    for word in words:  # most threads have nothing new to tell, and skip the atomic
        field = _field(tracing.HITS + 4 * word)
        yield from (
            f"ld.volatile.global.u32 %_w, {field}",
            "not.b32 %_w, %_w",
            f"and.b32 %_w, %_w, %_hits{word}",
        )
        yield from ("setp.ne.u32 %_p, %_w, 0", f"@%_p red.global.or.b32 {field}, %_w")
    yield "ret" if function.directive("noreturn") is None else "exit"
    yield from (f"{_STOP}:", f"st.global.u32 {_field(tracing.STOPPED)}, 1", "exit")
    if swept:
        yield from _sweep(swept)


def _sweep(routines: list[Function]) -> Iterator[str]:
    """The grid's rows of threads each go through all the numbers."""
    yield from (f"{_SWEEP}:", "mov.u32 %_size, %ntid.x", "mov.u32 %_w, %ctaid.x", "mov.u32 %_trips, %tid.x")
    yield from ("mad.lo.u32 %_trips, %_w, %_size, %_trips", "mov.u32 %_w, %nctaid.x")
    yield from ("mul.lo.u32 %_size, %_size, %_w", f"{_SWEEP}_next:")
    yield from (f"setp.ge.u32 %_p, %_trips, {2**_SWEPT_BITS}", "@%_p exit")
    yield from ("cvt.u64.u32 %_at, %_trips", f"shl.b64 %_at, %_at, {64 - _SWEPT_BITS}")
    for routine in routines:
        yield from ("{", ".param .b64 argument", ".param .b64 result", "st.param.b64 [argument], %_at")
        yield from (f"call (result), {routine.name}, (argument)", "}")
    yield from ("add.u32 %_trips, %_trips, %_size", f"bra {_SWEEP}_next")


def _record(number: int, probe: Probe) -> Iterator[str]:
    guard = f"@{_written(probe.predicate)} " if probe.predicate else ""
    if probe.kind == "slow_path":
        guard, statement = "@!%_inside ", probe.statement
        yield "mov.pred %_inside, 1"
        for source in (each for each in statement.operands[1:] if isinstance(each, Register)):
            yield f"testp.normal.{statement.modifiers[-1]} %_p, {_written(source)}"
            yield "and.pred %_inside, %_inside, %_p"
    yield f"{guard}or.b32 %_hits{number // 32}, %_hits{number // 32}, {1 << number % 32}"


def _look_at_the_timer() -> Iterator[str]:
    yield from ("add.u32 %_trips, %_trips, 1", f"and.b32 %_w, %_trips, {_TRIPS_BETWEEN_LOOKS - 1}")
    yield from ("setp.eq.u32 %_p, %_w, 0", "@%_p mov.u64 %_at, %globaltimer")
    yield f"@%_p ld.global.u64 %_high, {_field(tracing.DEADLINE)}"
    yield from ("setp.gt.and.u64 %_p, %_at, %_high, %_p", f"@%_p bra {_STOP}")


def _bounds_check(function: Function, access: Statement, variables: list[Variable]) -> Iterator[str]:
    address, space, size = access.address, access.mnemonic.space, access.mnemonic.size
    is_out_of_sight = space in ("shared", "local") and not function.is_kernel  # the caller declares it
    is_remote = any("cluster" in modifier for modifier in access.modifiers)
    if (
        not (address and isinstance(address.base, Register))
        or space == "param"
        or is_out_of_sight
        or is_remote
    ):
        return
    base = _written(address.base)
    yield f"cvt.u64.u32 %_at, {base}" if address.base.bits == 32 else f"mov.b64 %_at, {base}"
    yield f"add.s64 %_at, %_at, {address.offset}"
    if space in ("shared", "local", "const"):  # only the low half counts there, and the compiler knows it
        yield f"and.b64 %_at, %_at, {2**32 - 1}"
    yield "mov.pred %_inside, %_trusting"
    if space in ("global", "generic"):
        yield from (
            f"shr.u64 %_low, %_at, {tracing.PAGE_BITS}",
            f"and.b64 %_low, %_low, {tracing.PAGE_COUNT - 1}",
        )
        yield from ("mad.lo.u64 %_low, %_low, 16, %_pages", "ld.global.nc.v2.u64 {%_low, %_high}, [%_low]")
        yield from _within_span(size)
    for other in ("shared", "local", "const") if space == "generic" else ():
        yield from (f"isspacep.{other} %_p, %_at", "or.pred %_inside, %_inside, %_p")
    for variable in variables:
        if variable.space == ("global" if space == "generic" else space) and not variable.type.endswith(
            "ref"
        ):
            yield from _span_of(variable)
            yield from _within_span(size)
    yield from (f"and.b64 %_low, %_at, {size - 1}", "setp.eq.and.u64 %_inside, %_low, 0, %_inside")
    if access.predicate:
        yield f"@{_written(replace(access.predicate, negated=not access.predicate.negated))} mov.pred %_inside, 1"
    yield f"@!%_inside bra {_STOP}"


def _span_of(variable: Variable) -> Iterator[str]:
    yield f"mov.u64 %_low, {variable.name}"
    if variable.space != "global":
        yield f"and.b64 %_low, %_low, {2**32 - 1}"
    if variable.size is None:
        yield from ("mov.u32 %_size, %dynamic_smem_size", "mad.wide.u32 %_high, %_size, 1, %_low")
    else:
        yield f"add.u64 %_high, %_low, {variable.size}"


def _within_span(size: int) -> Iterator[str]:
    yield from (f"sub.s64 %_high, %_high, {size}", "setp.ge.s64 %_p, %_at, %_low")
    yield from ("setp.le.and.s64 %_p, %_at, %_high, %_p", "or.pred %_inside, %_inside, %_p")


def _reversible_indices(functions: list[Function]) -> set[str]:
    """Blocks can change places; so can a block's threads, unless the code depends on their lanes."""
    reversible = {"%ctaid", "%tid"}
    for statement in (each for function in functions for each in function.instructions):
        specials = {each.name.partition(".")[0] for each in statement.operands if isinstance(each, Special)}
        if not _index_read(statement):
            reversible -= specials
        has_lanes = "collective" in statement.effects and statement.opcode not in ("bar", "barrier")
        if has_lanes or any(name.startswith(("%lane", "%warp")) for name in specials):
            reversible.discard("%tid")
    return reversible


def _index_read(statement: Statement) -> str | None:
    """The `%tid.x` of `mov.u32 %r1, %tid.x`."""
    if statement.opcode != "mov" or statement.mnemonic.size != 4 or statement.predicate:
        return None
    return statement.operands[-1].name if isinstance(statement.operands[-1], Special) else None


def _reversal(register: str, index: str) -> Iterator[str]:
    yield from (f"mov.u32 %_w, %n{index[1:]}", "sub.u32 %_w, %_w, 1")
    yield f"@%_reversed sub.u32 {register}, %_w, {register}"


def _written(register: Register) -> str:
    return f"{'!' if register.negated else ''}{register.name.partition('@')[0]}"
