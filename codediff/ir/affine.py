"""Affine forms: a constant plus a whole multiple of each of some variables."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

V = TypeVar("V", bound=Hashable)  # a variable


@dataclass(slots=True)
class Affine(Generic[V]):
    """`Affine({i: 4}, 1)` is 4i + 1. No factor is 0, so equal forms compare equal. A form is never changed."""

    terms: dict[V, int] = field(default_factory=dict)
    constant: int = 0

    def plus(self, other: "Affine[V]", factor: int) -> "Affine[V]":
        """`self + factor * other`."""
        terms = dict(self.terms)
        for variable, own in other.terms.items():
            if total := terms.get(variable, 0) + own * factor:
                terms[variable] = total
            else:
                terms.pop(variable, None)
        return Affine(terms, self.constant + other.constant * factor)

    def __add__(self, other: "Affine[V] | int") -> "Affine[V]":
        return Affine(self.terms, self.constant + other) if isinstance(other, int) else self.plus(other, 1)

    def __sub__(self, other: "Affine[V] | int") -> "Affine[V]":
        return self + -other if isinstance(other, int) else self.plus(other, -1)

    def __mul__(self, factor: int) -> "Affine[V]":
        return Affine[V]().plus(self, factor)

    def __hash__(self) -> int:
        return hash((frozenset(self.terms.items()), self.constant))
