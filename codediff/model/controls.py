"""`trial.controls`: what a trial gives NVIDIA's compilers beside its code."""

from dataclasses import dataclass

from codediff.model.recipe import Recipe


@dataclass(frozen=True)
class Controls:
    _recipe: Recipe

    @property
    def acf(self) -> bytes | None:
        return self._recipe.acf

    @property
    def nvcc_acf(self) -> bytes | None:
        return self._recipe.nvcc_acf

    @property
    def ptxas_options(self) -> tuple[str, ...]:
        return self._recipe.ptxas_options

    def __bool__(self) -> bool:
        return bool(self._recipe)

    def __str__(self) -> str:
        return str(self._recipe)
