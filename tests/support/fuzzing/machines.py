"""The two places where a test runs a kernel on a pool of bytes: the interpreter, and a GPU."""

import numpy as np

from codediff.model.launch import Pointer
from codediff.model.recipe import Recipe
from codediff.toolchain import ptxas
from tests.support.fuzzing.interpreter.machine import interpret
from tests.support.fuzzing.interpreter.memory import Trap
from tests.support.fuzzing.launches import ALIGNMENT


class Interpreter:
    # A pragma or a directive alone changes nothing that the interpreter runs.
    skipped = ("max_registers", "launch_bounds", "shared_spills", "prefetch")
    rounds_as_a_gpu = False  # ptxas fuses some products into sums, and the interpreter does not

    def load(self, module, build=None):
        return module

    def run(self, module, launch, parameters, pool, spans):
        memory, address = pool.copy(), pool.ctypes.data
        interpret(module, launch, _packed(parameters, 0), memory, address, spans)
        return memory


class Gpu:
    """It goes straight to the driver, so that a fault of the product's launcher cannot hide one of an edit."""

    skipped = ()
    rounds_as_a_gpu = True
    MARGIN = 2**24  # a planted fault may reach past the arrays, and must not end the context

    def __init__(self):
        from cuda.bindings import driver

        self.driver = driver
        self.checked("cuInit", 0)
        self.checked(
            "cuCtxSetCurrent", self.checked("cuDevicePrimaryCtxRetain", self.checked("cuDeviceGet", 0))
        )
        self.address = int(self.checked("cuMemAlloc", 3 * self.MARGIN)) + self.MARGIN
        assert self.address % ALIGNMENT == 0

    def checked(self, name, *arguments):
        status, *results = getattr(self.driver, name)(*arguments)
        if status != self.driver.CUresult.CUDA_SUCCESS:
            raise Trap(f"{name} gave {status.name}")
        return results[0] if results else None

    def load(self, module, build=None):
        """`build` makes the binary, where that is not simply what ptxas makes of the module."""
        cubin = (build() if build else ptxas.assemble(module, Recipe(), ptxas.default(module, False))).cubin
        return self.checked(
            "cuModuleGetFunction", self.checked("cuModuleLoadData", cubin), module.entry.encode()
        )

    def run(self, function, launch, parameters, pool, spans):
        memory = pool.copy()
        packed = [
            np.frombuffer(data, np.uint8) for data in _packed(parameters, self.address - pool.ctypes.data)
        ]
        pointers = np.array([data.ctypes.data for data in packed], np.uint64)
        self.checked("cuMemcpyHtoD", self.address, memory.ctypes.data, memory.nbytes)
        self.checked(
            "cuLaunchKernel", function, *launch.grid, *launch.block, launch.shared, 0, pointers.ctypes.data, 0
        )
        self.checked("cuMemcpyDtoH", memory.ctypes.data, self.address, memory.nbytes)
        return memory


def _packed(parameters, shift):
    return [
        (each.array.ctypes.data + shift).to_bytes(8, "little")
        if isinstance(each, Pointer)
        else getattr(each, "data", each)
        for each in parameters
    ]
