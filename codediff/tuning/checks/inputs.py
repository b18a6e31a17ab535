"""Derives inputs from the user's call, one change at a time: a number, an array's values, a size, or the grid."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from codediff.gpu.workload import ALIGNMENT, Input, View, ViewsInStruct, Workload
from codediff.ir.ptx.module import Function
from codediff.model.guards import LaunchFacts
from codediff.support.arrays import with_addresses
from codediff.tuning.checks import fills
from codediff.tuning.checks.fills import Number, pick
from codediff.tuning.checks.probes import Clues
from codediff.tuning.checks.sizes import Sizes

Change = Callable[[Input], Input]
_LARGE_BYTES = 2**24  # of an input's arrays, above which a launch on it costs more than the host's part
_SHRINK, _LONGEST_KEPT = 8, 256  # for the axes of a large input
_FILL_LENGTH = 8191  # elements; a prime, so that the rows of a matrix differ
# Around the factors by which compilers unroll loops, so that both the body and what is left over run.
_COUNTS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 23, 31, 32, 33, 47, 63, 64, 65, 127, 129, 255, 257)


class Deriver:
    def __init__(self, workload: Workload, kernel: Function, seed: int) -> None:
        self.given = Input.given(workload)
        self._workload, self._random = workload, np.random.default_rng(seed)
        self._sizes = Sizes(self.given)
        self._types = _number_types(self.given, kernel)
        # One array stands for each buffer, and says what type its content has.
        self._arrays = {view.buffer: view for view in self.given.plan.views if view.layout.size}

    def first_inputs(self) -> Iterator[Input]:
        """Each flag flipped and each number changed, then other sizes and other values."""
        for index, dtype in self._types.items():
            value = self._value(self.given, index)
            others = [1 - value] if value in (0, 1) and dtype.kind != "f" else [0, 1, value / 2, -value]
            yield from (self._with_number(self.given, index, other) for other in others)
        sizes = self._sizes.distinct(self.given)
        yield from (self._with_size(self.given, size, size - 1) for size in sizes)
        yield from self.with_other_values(self.given)
        for size in sizes:
            yield from (
                self._with_size(self.given, size, other) for other in (size - 3, size // 2, 1, 2 * size + 3)
            )

    def shrunk(self) -> Iterator[Input]:
        """Cheap inputs to steer from, if the call is large. The kernel decides which grid suits them."""
        small = self.given
        for size in reversed(self._sizes.distinct(small)):
            if size > _LONGEST_KEPT and is_large(small):
                small = self._resized(small, size, size // _SHRINK)
        if small is not self.given:
            yield from (small, self._with_grid(small, 1 / _SHRINK))

    def with_other_values(self, base: Input) -> Iterator[Input]:
        """Each kind of fill, in all the floating-point arrays at once; and in each of the others by itself."""
        floats = [view for view in self._arrays.values() if _has_floats(view)]
        for kind in fills.FLOATS if floats else ():
            yield functools.reduce(lambda so_far, view: self._refilled(so_far, view, kind), floats, base)
        for kind in fills.INTEGERS:
            yield from (self._refilled(base, v, kind) for v in self._arrays.values() if not _has_floats(v))

    def steered(self, base: Input, clues: Clues) -> Input:
        """An input with a few random changes, mostly to what the clues name."""
        for _ in range(pick(self._random, (1, 1, 1, 2, 2, 3))):
            named = [change for index in clues.parameters for change in self._changes(index, clues.constants)]
            if not named or self._random.random() < 0.25:
                everything = range(len(base.plan.parameters))
                named = [change for index in everything for change in self._changes(index, clues.constants)]
            base = pick(self._random, [*named, self._with_grid])(base)
        return base

    def facts(self, arguments: Input) -> LaunchFacts:
        """As guards see it. The buffers lie far apart, each aligned as the user's is."""

        def address(view: View) -> int:
            start = (view.buffer + 1) * ALIGNMENT * 2**32 + self._workload.misalignments[view.buffer]
            return start + view.layout.address

        values, spans = [], {}
        for index, parameter in enumerate(arguments.plan.parameters):
            if isinstance(parameter, View):
                spans[index] = replace(parameter.layout, address=address(parameter)).span
                parameter = address(parameter).to_bytes(8, "little")
            elif isinstance(parameter, ViewsInStruct):
                parameter = with_addresses(parameter.data, [(at, address(v)) for at, v in parameter.views])
            values.append(int.from_bytes(parameter, "little", signed=True))
        return LaunchFacts(arguments.plan.launch, values, spans)

    def _changes(self, index: int, constants: Sequence[Number]) -> Iterator[Change]:
        """The changes that bear on one parameter."""
        parameter = self.given.plan.parameters[index] if index < len(self.given.plan.parameters) else None
        if index in self._types:
            yield lambda base: self._with_number(base, index, self._other_number(base, index, constants))
        if axes := self._sizes.axes_of(index):
            yield lambda base: self._with_length(base, pick(self._random, axes), constants)
        views = [view for _, view in parameter.views] if isinstance(parameter, ViewsInStruct) else [parameter]
        for view in (view for view in views if isinstance(view, View) and view.layout.size):
            yield functools.partial(self._refilled, view=view, constants=constants)

    def _value(self, base: Input, index: int) -> Number:
        data = base.plan.parameters[index]
        assert isinstance(data, bytes)
        value: Number = np.frombuffer(data, self._types[index])[0].item()
        return value

    def _other_number(self, base: Input, index: int, constants: Sequence[Number]) -> Number:
        dtype, value = self._types[index], self._value(base, index)
        if dtype.itemsize == 1 and value in (0, 1) and all(abs(each) <= 1 for each in constants):
            return 1 - value  # any other value of a boolean is undefined
        if dtype.kind == "f" or self._random.random() < 0.2:
            kind = pick(self._random, (fills.NEAR_CONSTANTS, ""))
            other: Number = fills.refilled(self._random, np.array([value], dtype), kind, constants)[0].item()
            return other
        return self._other_count(int(value), constants) * int(pick(self._random, (1, 1, 1, 1, 1, -1)))

    def _other_count(self, count: int, constants: Sequence[Number]) -> int:
        near = [int(each) + pick(self._random, (0, 0, 0, 1, -1)) for each in fills.candidates(constants)]
        nearby = (count - 1, count - 2, count - 3, count + 1, count // 2, 2 * count)
        return int(pick(self._random, pick(self._random, (_COUNTS, nearby, near or _COUNTS, near or nearby))))

    def _with_number(self, base: Input, index: int, value: Number) -> Input:
        dtype = self._types[index]
        with np.errstate(all="ignore"):
            number = np.array(value if dtype.kind == "f" else np.uint64(int(value) % 2**64)).astype(dtype)
        parameters = (*base.plan.parameters[:index], number.tobytes(), *base.plan.parameters[index + 1 :])
        changed = replace(base, plan=replace(base.plan, parameters=parameters))
        is_count = dtype.kind != "f" and abs(value) <= max(
            2 * abs(self._value(self.given, index)), _COUNTS[-1]
        )
        return _noted(changed, base.plan.names.get(index, f"parameter {index}"), f"is {number}", is_count)

    def _refilled(self, base: Input, view: View, kind: str = "", constants: Sequence[Number] = ()) -> Input:
        if not kind:
            kinds = list(fills.FLOATS if _has_floats(view) else fills.INTEGERS)
            kind = pick(self._random, [*kinds, *[fills.NEAR_CONSTANTS] * (len(kinds) if constants else 0)])
        dtype, content = view.layout.dtype, self._workload.buffers[view.buffer]
        sample = np.resize(content[: _FILL_LENGTH * dtype.itemsize], _FILL_LENGTH * dtype.itemsize).view(
            dtype
        )
        if view.layout.bfloat16:
            widened = (sample.astype(np.uint32) << 16).view(np.float32)
            values = fills.refilled(self._random, widened, kind, constants).view(np.uint16)[1::2].copy()
        else:
            values = fills.refilled(self._random, sample, kind, constants)
        changed = replace(base, fills={**base.fills, view.buffer: values.view(np.uint8)})
        return _noted(changed, view.name, f"holds {kind}", is_usual=False)

    def _with_length(self, base: Input, along: tuple[str, int], constants: Sequence[Number]) -> Input:
        """An input with another length of one axis alone, or of all that have its length."""
        name, axis = along
        size = self._sizes.shape(base, name)[axis]
        other = self._other_count(size, constants)
        if self._random.random() < 0.5:
            return self._with_size(base, size, other)
        resized = self._sizes.resized(base, lambda own, at, length: other if (own, at) == along else length)
        return _noted(resized, f"the shape of {name}", f"is {self._sizes.shape(resized, name)}")

    def _with_size(self, base: Input, size: int, other: int) -> Input:
        """The grid follows, every other time."""
        resized = self._resized(base, size, other)
        return self._with_grid(resized, other / size) if size and self._random.random() < 0.5 else resized

    def _resized(self, base: Input, size: int, other: int) -> Input:
        """Every length and every integer argument that is `size` becomes `other`."""
        resized = self._sizes.resized(base, lambda _name, _axis, length: other if length == size else length)
        for index in (i for i, dtype in self._types.items() if dtype.kind != "f" and dtype.itemsize > 1):
            if size > 1 and self._value(base, index) == size:
                resized = self._with_number(resized, index, other)
        return _noted(replace(resized, changes=base.changes), f"each size of {size}", f"is {other}")

    def _with_grid(self, base: Input, scale: float | None = None) -> Input:
        """No larger than the user's: threads that the arrays have no room for would only race or stray."""
        launch, most = base.plan.launch, self.given.plan.launch.grid
        wanted = (n * scale if scale is not None else pick(self._random, (1, 2, n / 2, n)) for n in most)
        x, y, z = (max(1, min(n, math.floor(own))) for n, own in zip(most, wanted, strict=True))
        changed = replace(base, plan=replace(base.plan, launch=replace(launch, grid=(x, y, z))))
        return base if launch.grid == (x, y, z) else _noted(changed, "the grid", f"is {x}×{y}×{z}")


def is_large(arguments: Input) -> bool:
    return sum(arguments.lengths) > _LARGE_BYTES


def _noted(changed: Input, what: str, how: str, is_usual: bool = True) -> Input:
    is_usual = is_usual and changed.has_usual_values
    return replace(changed, changes={**changed.changes, what: how}, has_usual_values=is_usual)


def _has_floats(view: View) -> bool:
    return view.layout.bfloat16 or view.layout.dtype.kind in "fcV"


def _number_types(given: Input, kernel: Function) -> dict[int, "np.dtype[np.generic]"]:
    """The type of each parameter that is a number which the kernel reads."""
    plan, read = given.plan, {name for statement in kernel.instructions for name in statement.symbols}
    types = {}
    for index, (data, declared) in enumerate(zip(plan.parameters, kernel.parameters, strict=False)):
        is_number = (
            isinstance(data, bytes) and len(data) in (1, 2, 4, 8) and index not in plan.layouts | plan.fixed
        )
        if isinstance(data, bytes) and is_number and declared.name in read and not declared.dimensions:
            is_float = declared.type[0] in "fb" and len(data) > 1 and index not in plan.integers
            types[index] = np.dtype(f"{'f' if is_float else 'i'}{len(data)}")
    return types
