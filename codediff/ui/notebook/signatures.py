"""What each magic takes. Tab offers just that, and the usual mistakes get a message that names them."""

import difflib
import inspect
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from codediff.api import inspection, measurement, options, tuning
from codediff.model.errors import Error, unknown
from codediff.ui.notebook.magic_line import Request


@dataclass(frozen=True)
class Signature:
    name: str
    sides: int  # the most targets that it takes
    own: Collection[str]  # its options that are not about one side's code
    view: Collection[str] = ()  # its options for how code is shown
    takes_stage: bool = False

    def stages(self) -> list[str]:
        return options.all_stages() if self.takes_stage else []

    def options(self) -> set[str]:
        return options.all_option_names().difference(options.VIEW_OPTIONS).union(self.view, self.own)

    def sided_options(self) -> set[str]:
        names = self.options().difference(self.own) if self.sides > 1 else ()
        return {f"{name}_{side}" for name in names for side in "12"}

    def check(self, request: Request) -> None:
        if not 1 <= len(request.targets) <= self.sides:
            raise Error(
                f"%{self.name} takes {'one or two targets' if self.sides > 1 else 'one target'}, and has "
                f"{len(request.targets)}.",
                f"A target is a call, such as kernel[grid, block](x, y), or a path. %{self.name}? shows examples.",
            )
        if self.name != "code_for" and isinstance(stages := request.options.get("type"), tuple | list):
            raise Error(
                f"%{self.name} takes one stage, and has {len(stages)}: {', '.join(map(str, stages))}.",
                "Give one of them. %code_for shows several stages of one kernel in linked columns.",
            )
        known = self.options()
        for name in request.options:
            if name not in known:
                self._check_option(name, known)

    def _check_option(self, name: str, known: Collection[str]) -> None:
        """What it lets through, the function behind the magic takes or refuses."""
        if (side := re.fullmatch(r"(.*[^_])([12])", name)) and side[1] in known:
            has_sides = f"{side[1]}_1" in self.sided_options()
            raise Error(f"Unknown option {name!r}.", f"Write {side[1]}{f'_{side[2]}' if has_sides else ''}=.")
        if takers := [f"%{other.name}" for other in SIGNATURES.values() if name in other.own]:
            raise Error(
                f"%{self.name} has no option {name}: it belongs to {' and '.join(takers)}.",
                "Leave it out here.",
            )
        if name not in options.VIEW_OPTIONS and set(difflib.get_close_matches(name, known, 1)) & set(
            self.own
        ):
            raise unknown("option", name, known)


def _keywords(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


_OF_A_LISTING = [name for name in options.VIEW_OPTIONS if name != "context"]
SIGNATURES = {
    signature.name: signature
    for signature in (
        Signature("code_for", 1, _keywords(inspection.code_for), _OF_A_LISTING, takes_stage=True),
        Signature("code_diff", 2, _keywords(inspection.code_diff), options.VIEW_OPTIONS, takes_stage=True),
        Signature("cuda_stats", 2, _keywords(inspection.cuda_stats), takes_stage=True),
        Signature("cuda_tune", 1, (*tuning.TUNING_OPTIONS, "wait", "start")),
        Signature("cuda_bench", 2, _keywords(measurement.bench)),
        Signature("cuda_profile", 2, _keywords(measurement.profile)),
    )
}
