"""A dispatcher's inputs, with no search."""

import json
from dataclasses import replace

from codediff import tune
from codediff.api.options import one_side
from codediff.model.artifact import Artifact
from codediff.runtime.dispatch import tuned_kernel
from codediff.tuning.state import Check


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


def keep_a_winner(target, folder):
    """Saves a result whose winner is the baseline's own binary, so that only the launching can differ."""
    tuning = tune(target, objective="spills", budget=0, search_space=False, confirm=False)
    state = tuning._state
    state.records = [replace(state.baseline, number=1, time=0.5, check=Check(1))]
    resources = replace(state.baseline.resources, spill_stores=4)
    state.baseline = replace(state.baseline, time=1.0, resources=resources)
    tuning.save(folder / f"{state.name[:40]}.tuning")
