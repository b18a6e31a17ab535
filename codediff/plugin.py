"""What another package needs to add a front end or a dialect. See docs/extending.md."""

from codediff.dialects.base import Dialect, Flow
from codediff.frontends.base import Frontend
from codediff.frontends.interception import Launched, Watcher
from codediff.model.binary import PtxModule
from codediff.model.code import Code, Instruction, Line, Origin, Source
from codediff.model.job import Call, Job, SourceFile

__all__ = [
    "Call",
    "Code",
    "Dialect",
    "Flow",
    "Frontend",
    "Instruction",
    "Job",
    "Launched",
    "Line",
    "Origin",
    "PtxModule",
    "Source",
    "SourceFile",
    "Watcher",
]
