"""Tune a stencil, save the result, and launch it again. Without a GPU it searches for fewer spills instead.

python examples/tune_and_keep.py stencil.tuning
"""

import sys

from benchmark_kernels import cases
from numba import cuda

import codediff

case = next(case for case in cases() if case.name == "stencil")
arguments = case.arguments()
job = codediff.call(cuda.jit(case.function, max_registers=case.cap))[case.grid, case.block](*arguments)

tuning = codediff.tune(job, objective="time" if cuda.is_available() else "spills", budget=32, progress=True)
tuning.show()
tuning.save(sys.argv[1])

loaded = codediff.load(sys.argv[1], job)  # it is refused if the kernel has changed since
if cuda.is_available():
    loaded.kernel[case.grid, case.block](*arguments)
