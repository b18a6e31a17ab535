"""Gives an input's arrays other shapes, and keeps the parameters that describe them true."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codediff.gpu.workload import GROWTH, Input, Plan, View


class _Description(NamedTuple):
    """The parameters that pass an array's layout. A bare pointer has none."""

    shape: list[int]
    strides: list[int]
    stride_unit: int  # in bytes
    total: list[int]  # of all its elements


class Sizes:
    def __init__(self, given: Input) -> None:
        self._given, plan = given, given.plan
        self._sharers = Counter(view.buffer for view in plan.views)
        self._descriptions = {
            view.name: description
            for index, view in enumerate(plan.parameters)
            if isinstance(view, View) and view.layout.size and (description := _described(plan, index, view))
        }

    def distinct(self, base: Input) -> list[int]:
        return sorted({length for name in self._descriptions for length in self.shape(base, name)})

    def shape(self, base: Input, name: str) -> tuple[int, ...]:
        return next(view.layout.shape for view in base.plan.views if view.name == name)

    def axes_of(self, parameter: int) -> list[tuple[str, int]]:
        """Each axis whose length bears on a parameter, with its array's name."""
        return [
            (name, axis)
            for name, description in self._descriptions.items()
            for axis, index in enumerate(description.shape)
            if parameter in (index, *description.total)
        ]

    def resized(self, base: Input, length_of: Callable[[str, int, int], int]) -> Input:
        """`length_of` gets an array's name, an axis and its length."""
        parameters, lengths = list(base.plan.parameters), list(base.lengths)
        for index, view in enumerate(base.plan.parameters):
            if not isinstance(view, View) or view.name not in self._descriptions:
                continue
            shape = [length_of(view.name, *axis) for axis in enumerate(view.layout.shape)]
            if min(shape) < 0 or tuple(shape) == view.layout.shape:
                continue
            parameters[index] = new = self._reshaped(view, shape)
            if self._owns_its_buffer(view):
                lengths[view.buffer] = new.layout.size * new.layout.dtype.itemsize
            description = self._descriptions[view.name]
            strides = (stride // description.stride_unit for stride in new.layout.strides)
            for at, number in (
                *zip(description.shape, new.layout.shape, strict=False),
                *zip(description.strides, strides, strict=False),
                *((at, new.layout.size) for at in description.total),
            ):
                parameters[at] = number.to_bytes(len(_data(base.plan, at)), "little", signed=True)
        return replace(base, plan=replace(base.plan, parameters=tuple(parameters)), lengths=tuple(lengths))

    def _original(self, view: View) -> View:
        return next(own for own in self._given.plan.views if own.name == view.name)

    def _owns_its_buffer(self, view: View) -> bool:
        return self._sharers[view.buffer] == 1 and self._original(view).layout.order is not None

    def _reshaped(self, view: View, shape: list[int]) -> View:
        """Where there is no room for it, the other axes give way. A view into more memory can only lose rows."""
        layout = self._original(view).layout
        axes = list(range(len(shape)))[:: 1 if layout.order == "F" else -1]  # from the innermost
        if not self._owns_its_buffer(view):
            fixed = axes[:-1] if layout.order else ()
            shape = [own if at in fixed else min(own, shape[at]) for at, own in enumerate(layout.shape)]
            return replace(view, layout=replace(layout, shape=tuple(shape)))
        room = layout.size + GROWTH // layout.dtype.itemsize
        shape = [min(length, room) for length in shape]
        while math.prod(shape) > room:
            shape[int(np.argmax(shape))] //= 2
        strides, step = [0] * len(shape), layout.dtype.itemsize
        for axis in axes:
            strides[axis], step = step, step * shape[axis]
        return replace(view, layout=replace(layout, shape=tuple(shape), strides=tuple(strides)))


def _described(plan: Plan, pointer: int, view: View) -> _Description | None:
    """Every compiler passes the shape and then the strides after the pointer; Numba also the count before it."""
    layout, rank = view.layout, len(view.layout.shape)
    if not rank or not plan.layouts:
        return _Description([], [], 1, []) if rank else None
    following = sorted(index for index in plan.layouts if index > pointer)[: 2 * rank]
    numbers = tuple(int.from_bytes(_data(plan, index), "little", signed=True) for index in following)
    counted = [pointer - 2] if {pointer - 2, pointer - 1} <= plan.layouts else []
    for unit in (1, layout.dtype.itemsize):
        if numbers == (*layout.shape, *(stride / unit for stride in layout.strides)):
            is_numbas = counted and int.from_bytes(_data(plan, pointer - 2), "little") == layout.size
            return _Description(
                following[:rank], following[rank:], unit, counted if is_numbas and unit == 1 else []
            )
    return None


def _data(plan: Plan, index: int) -> bytes:
    data = plan.parameters[index]
    assert isinstance(data, bytes)
    return data
