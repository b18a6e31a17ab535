"""What another package needs to add a front end or a dialect. See docs/extending.md."""

from codediff.dialects.base import Dialect, Flow
from codediff.frontends.base import Frontend
from codediff.frontends.interception import Copy, Launched, Watcher
from codediff.frontends.launching import Launcher, Packed, packed
from codediff.model.binary import PtxModule
from codediff.model.code import Code, Instruction, Line, Origin, Source
from codediff.model.geometry import Launch
from codediff.model.job import Call, Job, SourceFile
from codediff.model.launch import Interface, KernelCall, Pointer, Scalar, Struct, cuda_launch

__all__ = [
    "Call",
    "Code",
    "Copy",
    "Dialect",
    "Flow",
    "Frontend",
    "Instruction",
    "Interface",
    "Job",
    "KernelCall",
    "Launch",
    "Launched",
    "Launcher",
    "Line",
    "Origin",
    "Packed",
    "Pointer",
    "PtxModule",
    "Scalar",
    "Source",
    "SourceFile",
    "Struct",
    "Watcher",
    "cuda_launch",
    "packed",
]
