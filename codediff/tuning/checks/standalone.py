"""Checks and times a few binaries on one call, with no search around them."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from codediff.gpu import timing
from codediff.gpu.session import Session, open_session
from codediff.gpu.workload import Workload
from codediff.model.artifact import Artifact
from codediff.model.errors import Error
from codediff.pipeline import building
from codediff.pipeline.compilation import Compilation
from codediff.tuning.checks.checking import BuiltKernel, CheckResult, Checks
from codediff.tuning.evaluator import binary_for


class Assessment(NamedTuple):
    check: CheckResult
    speedup: timing.Speedup | None  # over the user's own kernel; None if it must not be launched


def built_kernel(compilation: Compilation) -> BuiltKernel:
    build, recipe = compilation.build(), compilation.job.recipe
    assert build.cubin is not None
    artifact = Artifact(build.cubin, build.entry, compilation.module.arch, build.guards, None, build.reshape)
    module = building.final_ptx(compilation.module, recipe, compilation.route)
    return BuiltKernel(artifact, module, recipe)


def check_and_time(copied: Workload, own: BuiltKernel, others: Sequence[BuiltKernel]) -> list[Assessment]:
    """`copied` is a `snapshot` of the call, and `own` the user's kernel. An Error says why nothing can be judged."""
    launch, assessments = copied.plans[0].launch, []
    with session_on(copied, own) as gpu:
        checks = Checks(own, [gpu])
        for kernel in others:
            check, speedup = checks.check(kernel), None
            if not (check.fault or (check.unreached and kernel.recipe.controls)):
                samples = gpu.compare([binary_for(kernel.artifact, launch)])
                check = check._replace(fault=samples.faults[1])
                speedup = None if check.fault else timing.speedup(*samples.times)
            assessments.append(Assessment(check, speedup))
    return assessments


@contextlib.contextmanager
def session_on(copied: Workload, own: BuiltKernel) -> Iterator[Session]:
    baseline = binary_for(own.artifact, copied.plans[0].launch)
    with open_session(copied, baseline, own.artifact.arch, None) as gpu:
        if unrepeatable := gpu.setup().unrepeatable:
            raise Error(f"{unrepeatable} So no other binary can be checked against it.")
        yield gpu
