"""`trial.controls`: a recipe under the attribute names that programs rely on."""

from dataclasses import dataclass, field
from typing import Self

from codediff.model.geometry import Dim3
from codediff.model.recipe import Recipe


@dataclass(frozen=True)
class Controls:
    acf: bytes | None = field(repr=False)
    nvcc_acf: bytes | None = field(repr=False)
    ptxas_options: tuple[str, ...]
    max_registers: int | None
    max_threads: int | None
    min_blocks: int | None
    block: Dim3 | None
    prefetch: int | None
    shared_spills: bool
    known_signs: bool
    constants: tuple[tuple[int, int], ...]  # (parameter, value) pairs folded into the code
    aligned: tuple[int, ...]  # pointer parameters that are multiples of 16
    apart: tuple[tuple[int, int], ...]  # (read, written) pointer parameters whose arrays do not overlap
    _recipe: Recipe = field(repr=False)

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        value = recipe.value_of
        max_threads, min_blocks = value("launch_bounds") or (None, None)
        return cls(
            acf=recipe.acf,
            nvcc_acf=recipe.nvcc_acf,
            ptxas_options=recipe.ptxas_options,
            max_registers=value("max_registers"),
            max_threads=max_threads,
            min_blocks=min_blocks,
            block=value("fixed_block"),
            prefetch=value("prefetch"),
            shared_spills=bool(value("shared_spills")),
            known_signs=bool(value("sign_tests") or value("signs")),
            constants=value("shapes") or value("constants") or (),
            aligned=value("aligned") or (),
            apart=value("read_only") or (),
            _recipe=recipe,
        )

    def __bool__(self) -> bool:
        return bool(self._recipe)

    def __str__(self) -> str:
        return str(self._recipe)
