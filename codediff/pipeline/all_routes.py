"""One PTX through every route that this machine has."""

import functools
import statistics
from collections.abc import Sequence

from codediff.model.errors import Error
from codediff.pipeline import launching
from codediff.pipeline.compilation import ROUTES, Compilation
from codediff.support import process
from codediff.toolchain import routes
from codediff.toolchain.device import gpu_arch


def build(base: Compilation) -> tuple[list[Compilation], dict[str, str]]:
    """The routes that work, and why each other one does not."""
    base.module  # noqa: B018 - a target with no PTX fails here, once
    own = base.frontend.own_route
    names = [route for route in dict.fromkeys((own or "ptxas", *ROUTES)) if route != "numba" or route == own]
    sides = [
        base.varied(route=name, ptxas=base.job.ptxas if name in routes.WITH_PTXAS else None) for name in names
    ]
    failures = process.in_parallel(*(functools.partial(_failure, side) for side in sides))
    if all(failures):
        raise failures[0]
    skipped = {name: failure.cause for name, failure in zip(names, failures, strict=True) if failure}
    return [side for side, failure in zip(sides, failures, strict=True) if not failure], skipped


def _failure(side: Compilation) -> Error | None:
    try:
        side.build()
    except Error as error:
        return error
    return None


def time(sides: Sequence[Compilation]) -> tuple[dict[str, float], dict[str, str]]:
    """Each route's time, if there is a GPU and a launch; and anything to say about that."""
    if gpu_arch() is None or sides[0].frontend.launch() is None:
        return {}, {}
    try:
        samples = launching.time_in_turns(sides, launching.Measuring())
    except Error as error:
        return {}, {"time": error.cause}
    times = {side.route: statistics.median(own) for side, own in zip(sides, samples.times, strict=True)}
    faults = zip(sides, samples.faults, strict=True)
    return times, {
        f"{side.route}'s results": f"unlike {sides[0].route}'s: {fault}" for side, fault in faults if fault
    }
