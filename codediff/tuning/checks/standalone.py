"""What `Checks` needs to judge a few binaries on one call, with no search around them."""

import contextlib
from collections.abc import Iterator

from codediff.gpu.session import Session, open_session
from codediff.gpu.workload import Workload
from codediff.model.artifact import Artifact
from codediff.model.errors import Error
from codediff.pipeline import building
from codediff.pipeline.compilation import Compilation
from codediff.tuning.checks.checking import BuiltKernel
from codediff.tuning.evaluator import binary_for


def built_kernel(compilation: Compilation) -> BuiltKernel:
    build, recipe = compilation.build(), compilation.job.recipe
    assert build.cubin is not None
    artifact = Artifact(build.cubin, build.entry, compilation.module.arch, build.guards, None, build.reshape)
    module = building.final_ptx(compilation.module, recipe, compilation.route)
    return BuiltKernel(artifact, module, recipe)


@contextlib.contextmanager
def session_on(copied: Workload, own: BuiltKernel) -> Iterator[Session]:
    """A worker that holds a `snapshot` of the call, with the user's `own` kernel as its baseline."""
    baseline = binary_for(own.artifact, copied.plans[0].launch)
    with open_session(copied, baseline, own.artifact.arch, None) as gpu:
        if unrepeatable := gpu.setup().unrepeatable:
            raise Error(f"{unrepeatable} So no other binary can be checked against it.")
        yield gpu
