"""A dispatcher's inputs, with no search."""

import json
from dataclasses import replace

from codediff.api.options import one_side
from codediff.model.artifact import Artifact
from codediff.runtime.dispatch import tuned_kernel


class Subject:
    """A job's baseline, and a copy of it that is told from it by a trailing byte."""

    def __init__(self, job, **options):
        self.compilation = one_side(job, {"arch": "sm_90", **options}, "cuda").compilation
        build, self.module = self.compilation.build(), self.compilation.module
        self.interface = self.compilation.frontend.interface()
        self.baseline = Artifact(build.cubin, build.entry, self.module.arch)
        self.tuned = replace(self.baseline, cubin=build.cubin + b"\0")

    def kernel(self, interface=None, **changes):
        artifacts = [replace(self.tuned, **changes)]
        return tuned_kernel(interface or self.interface, self.module, artifacts, self.baseline)

    def loaded(self, without=(), **changes):
        details = {name: value for name, value in self.interface.details.items() if name not in without}
        return self.kernel(
            replace(self.interface, details=json.loads(json.dumps(details)), live=None), **changes
        )
