"""Which array or variable each address of a kernel comes from, and which of them the kernel may write.

An address is followed through arithmetic, selects, loops and calls. One that is put in memory is not followed
further: what it points at counts as written, and an address that is loaded has no known origin.
"""

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from codediff.ir.ptx.module import Function, Module
from codediff.ir.ptx.operands import Address, Group, Operand, Register, Symbol
from codediff.ir.ptx.statements import Statement
from codediff.ir.ptx.values import Values, values_of
from codediff.support import budget, collector

Base = int | str  # a kernel's parameter by position, or a module's variable by name
OWN_MEMORY = "shared or local memory"  # the base of a generic address in one of those
_ONLY_READ = frozenset({"vprintf", "__assertfail"})  # the driver's functions that write through no argument
_WORD = 8


class Origin(NamedTuple):
    bases: frozenset[Base] = frozenset()
    may_be_other: bool = True  # on some path it has no base: it is a plain number, or was loaded
    is_scrambled: bool = False  # a base went through something other than adding an offset

    @property
    def is_known(self) -> bool:
        """As an address, it points into one of its bases."""
        return not (self.may_be_other or self.is_scrambled)


_Rule = Callable[[list[Origin]], Origin]
_NUMBER = Origin()


class Pointers:
    """`parameters` are those of the kernel that are known to point at arrays."""

    def __init__(self, module: Module, entry: str, parameters: frozenset[int]) -> None:
        self._module, self._kernel = module, module.function(entry)
        self._functions = module.reached_functions(entry)
        self._rules: list[
            tuple[Hashable, _Rule, list[Hashable]]
        ] = []  # a target, and how it is made from what
        self._stored_at: list[tuple[Statement, Hashable]] = []
        self._escaping: list[Hashable] = []
        self.untraced: list[Statement] = []  # those that may write anywhere
        for index, parameter in enumerate(self._kernel.parameters):
            is_pointer = index in parameters and parameter.size == _WORD
            for word in _words(self._kernel, parameter.name, parameter.size):
                self._rules.append((word, _either, [_based_on(index) if is_pointer else _NUMBER]))
        for function in self._functions:
            self._read(function)
        self._origins = _solve(self._rules)
        self.untraced += (statement for statement, node in self._stored_at if not self._of(node).is_known)
        self.stored = self._bases(node for _, node in self._stored_at)
        self.written = self.stored | self._bases(self._escaping)  # with those that are let out of sight

    def origin(self, access: Statement) -> Origin:
        """The origin of the address of one of the kernel's own loads or stores."""
        values = values_of(self._kernel)
        if access.address is None or access not in values.read_by:
            return _NUMBER
        return self._of(self._node(access.address, access, values))

    def _bases(self, nodes: Iterable[Hashable]) -> frozenset[Base]:
        return frozenset(base for node in nodes for base in self._of(node).bases) - {OWN_MEMORY}

    def _of(self, node: Hashable) -> Origin:
        return node if isinstance(node, Origin) else self._origins.get(node, _NUMBER)

    def _node(self, operand: Operand, statement: Statement, values: Values) -> Hashable:
        if isinstance(operand, Address):
            operand = operand.base
        if isinstance(operand, Register):
            return values.read_by[statement].get(operand.name, _NUMBER)
        if isinstance(operand, Symbol) and (variable := self._module.variables.get(operand.name)):
            return _based_on(variable.name) if variable.space in ("global", "const") else _NUMBER
        return _NUMBER

    def _read(self, function: Function) -> None:
        values = values_of(function)
        sizes = {variable.name: variable.size for variable in (*function.parameters, *function.results)}
        for value in values.all:
            if value.is_initial:
                self._rules.append((value, _either, [_NUMBER]))
            for brought in filter(None, (value.kept, *(value.merged or {}).values())):
                self._rules.append((value, _either, [brought]))
        for statement, results in values.written_by.items():
            address = statement.address
            is_passing = statement.mnemonic.space == "param" and statement.opcode in ("ld", "st")
            if is_passing and address and isinstance(address.base, Symbol):
                self._pass(function, statement, address.base.name, address.offset)
                continue
            inputs: list[Hashable] = [*values.read_by[statement].values()]
            inputs += (self._node(Symbol(name), statement, values) for name in statement.symbols)
            for name in sizes.keys() & statement.symbols:  # through its address, it can be read unseen
                self._escaping += _words(function, name, sizes[name])
            if not statement.is_known:
                self.untraced.append(statement)
                self._escaping += inputs
            elif statement.opcode == "call":
                self._escaping += inputs
                self._call(function, statement)
            elif "stores" in statement.effects:
                self._store(statement, values)
            for result in results:
                self._rules.append((result, *self._rule(statement, values, inputs)))

    def _rule(
        self, statement: Statement, values: Values, inputs: list[Hashable]
    ) -> tuple[_Rule, list[Hashable]]:
        opcode, modifiers, operands = statement.opcode, statement.modifiers, statement.operands
        if "loads" in statement.effects or opcode in ("setp", "set", "isspacep"):
            return _either, [_NUMBER]
        if opcode == "cvta" and modifiers[:1] != ("to",) and statement.mnemonic.space in ("shared", "local"):
            return _either, [_based_on(OWN_MEMORY)]
        is_whole = modifiers[-1:] in (("u64",), ("s64",), ("b64",)) or "wide" in modifiers
        if statement.is_known and is_whole and not any(isinstance(operand, Group) for operand in operands):
            sources = [self._node(operand, statement, values) for operand in operands[1:]]
            if opcode in ("mov", "cvta", "selp"):
                return _either, sources[:2]
            if opcode == "add" and len(modifiers) == 1:
                return _sum, sources
            if opcode == "sub" and len(modifiers) == 1:
                return _offset, sources
            if opcode == "mad" and modifiers[0] in ("lo", "wide"):
                return _offset, sources[::-1]
            if _changes_low_bits(statement):
                return _either, sources[:1]
        return _scrambled, inputs

    def _store(self, statement: Statement, values: Values) -> None:
        data = statement.operands[1:] if statement.writes else statement.operands
        for operand in data:
            if not isinstance(operand, Address):
                self._escaping += (self._node(item, statement, values) for item in _elements(operand))
        if "textures" in statement.effects or statement.mnemonic.space == "param":
            self.untraced.append(statement)
        elif statement.address and statement.mnemonic.space in ("global", "generic"):
            self._stored_at.append((statement, self._node(statement.address, statement, values)))

    def _pass(self, function: Function, statement: Statement, name: str, offset: int) -> None:
        """A load or a store of a parameter, whose 64-bit words are followed as registers are."""
        values = values_of(function)
        elements = _elements(statement.operands[0 if statement.opcode == "ld" else -1])
        size = statement.mnemonic.size // max(len(elements), 1)
        rule = _either if size == _WORD else _scrambled
        results = {value.register: value for value in values.written_by[statement]}
        for position, element in enumerate(elements):
            start = offset + position * size
            for word in range(start // _WORD, (start + max(size, 1) - 1) // _WORD + 1):
                if statement.opcode == "st":
                    self._rules.append(
                        ((function, name, word), rule, [self._node(element, statement, values)])
                    )
                elif isinstance(element, Register):
                    self._rules.append((results[element.name], rule, [(function, name, word)]))

    def _call(self, caller: Function, call: Statement) -> None:
        name = call.callee.name if isinstance(call.callee, Symbol) else ""
        place = call.operands.index(call.callee) if call.callee else 0
        results, arguments = (
            [item for group in part if isinstance(group, Group) for item in group.items]
            for part in (call.operands[:place], call.operands[place:])
        )
        callee = self._module.definitions.get(name)
        formal = (*callee.results, *callee.parameters) if callee else ()
        actual = [item.name for item in (*results, *arguments) if isinstance(item, Symbol)]
        if callee and len(actual) == len(formal) and all(variable.space == "param" for variable in formal):
            for position, (own, variable) in enumerate(zip(actual, formal, strict=True)):
                words = zip(
                    *(_words(*at, variable.size) for at in ((caller, own), (callee, variable.name))),
                    strict=True,
                )
                for outside, inside in words:
                    target, source = (outside, inside) if position < len(results) else (inside, outside)
                    self._rules.append((target, _either, [source]))
        elif callee or name not in _ONLY_READ:
            self.untraced.append(call)
            stored = (target for target, _, _ in self._rules if isinstance(target, tuple))
            self._escaping += [word for word in stored if word[0] is caller and word[1] in actual]


@functools.lru_cache(maxsize=16)
def pointers_of(module: Module, entry: str, parameters: frozenset[int] = frozenset()) -> Pointers:
    with collector.relaxed():
        return Pointers(module, entry, parameters)


def _solve(rules: list[tuple[Hashable, _Rule, list[Hashable]]]) -> dict[Hashable, Origin]:
    """The least origins that satisfy all rules. What no rule makes is a plain number."""
    targets = {target for target, _, _ in rules}
    origins: dict[Hashable, Origin] = {}
    readers = defaultdict(list)
    for number, (_, _, sources) in enumerate(rules):
        for source in sources:
            if source in targets:
                readers[source].append(number)
            else:
                origins[source] = source if isinstance(source, Origin) else _NUMBER
    pending = deque(range(len(rules)))
    while pending or (stuck := [target for target in targets if target not in origins]):
        budget.spend()
        if (
            not pending
        ):  # a cycle that nothing enters, such as the parameters of a function that only calls itself
            origins |= dict.fromkeys(stuck, _NUMBER)
            pending += range(len(rules))
        target, rule, sources = rules[pending.popleft()]
        if all(source in origins for source in sources):
            new, old = rule([origins[source] for source in sources]), origins.get(target)
            origins[target] = _either([old, new]) if old else new
            if origins[target] != old:
                pending += readers[target]
    return origins


def _based_on(base: Base) -> Origin:
    return Origin(frozenset({base}), may_be_other=False)


def _either(origins: list[Origin]) -> Origin:
    if len(origins) == 1:
        return origins[0]
    bases, others, scrambled = zip(*origins, strict=True)
    return Origin(frozenset().union(*bases), any(others), any(scrambled))


def _scrambled(origins: list[Origin]) -> Origin:
    bases = frozenset[Base]().union(*(origin.bases for origin in origins))
    return Origin(bases, True, bool(bases))


def _sum(origins: list[Origin]) -> Origin:
    if sum(bool(origin.bases) for origin in origins) > 1:
        return _scrambled(origins)
    return _either(origins)._replace(may_be_other=all(origin.may_be_other for origin in origins))


def _offset(origins: list[Origin]) -> Origin:
    """Only the first may be an address."""
    return _scrambled(origins) if any(origin.bases for origin in origins[1:]) else origins[0]


def _changes_low_bits(statement: Statement) -> bool:
    """As code does to align an address, or to add a small offset to an aligned one."""
    mask = getattr(statement.operands[-1], "value", None)
    if mask is None or statement.opcode not in ("and", "or"):
        return False
    return bool((mask if statement.opcode == "or" else ~mask) % 2**64 < 256)


def _words(function: Function, name: str, size: int | None) -> Iterator[Hashable]:
    return ((function, name, word) for word in range(-(-(size or 0) // _WORD)))


def _elements(operand: Operand) -> tuple[Operand, ...]:
    return operand.items if isinstance(operand, Group) else (operand,)
