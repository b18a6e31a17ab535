"""The worker's GPU: its context, its stream, and the kernels loaded there."""

import ctypes
import functools
import importlib.resources
import random
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from codediff.gpu.comparison import Numbers, Tolerance
from codediff.gpu.workload import Binary, Bytes, Plan, download
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.support.text import from_utf8
from codediff.toolchain.device import check_runs_on, device_attribute, driver_version, gpu_name, require_gpu
from codediff.toolchain.driver import DriverError, cu
from codediff.toolchain.loaded_binary import LoadedBinary, Parameters

_LOG_BYTES = 1 << 18
_MOST_BUFFERS = 8192  # two kernels, each with 32 KB of pointers for parameters


class Hung(Exception):
    """A launch did not end in time. The context is of no more use."""


class Kernel:
    """A loaded binary, with its arguments."""

    def __init__(self, binary: LoadedBinary, plan: Plan, values: Sequence[bytes]) -> None:
        self._binary = binary
        self.function = binary.in_context()  # loading it later could wait for the gate that holds the stream
        # Its variables, each as its address, the address of its first value, and its size.
        self._written: dict[str, tuple[int, int, int]] = {}
        self.bind(plan, values)

    def bind(self, plan: Plan, values: Sequence[bytes]) -> None:
        self._plan, self._parameters = plan, Parameters(list(map(len, values)))
        self._parameters.fill(*values)

    def set_variables(self) -> None:
        """Gives the module's variables the values that the user's module has."""
        for variable, content in self._plan.variables:
            address, size = self.variable(variable.name)
            if not address:  # this build has no use for it
                continue
            if content is not None:
                if size != len(content):
                    raise Error(
                        f"Its variable {variable.name} has {size} bytes, and the kernel's {len(content)}."
                    )
                cu.MemcpyHtoD(address, content, size)
            if variable.written:
                self._written[variable.name] = address, int(cu.MemAlloc(size)), size
                cu.MemcpyDtoD(self._written[variable.name][1], address, size)

    def variable(self, name: str) -> tuple[int, int]:
        """A variable's address and size."""
        return self._binary.variable(name)

    def reset_variables(self, stream: Any) -> None:
        for address, first, size in self._written.values():
            cu.MemcpyDtoDAsync(address, first, size, stream)

    def read_variables(self) -> dict[str, bytes]:
        """Reads the variables that the kernel may write."""
        return {name: download(address, size).tobytes() for name, (address, _, size) in self._written.items()}

    def launch(self, stream: Any) -> None:
        self._binary.launch(self._plan.launch, self._parameters, stream)

    def unload(self) -> None:
        for _, first, _ in self._written.values():
            cu.MemFree(first)
        self._binary.unload()


class Context:
    def __init__(self, ordinal: int) -> None:
        self.arch = require_gpu(ordinal)
        cu.CtxSetCurrent(cu.DevicePrimaryCtxRetain(ordinal))
        self.stream = cu.StreamCreate(0)
        self.name = gpu_name(ordinal)
        self.driver = "driver {}.{}".format(*driver_version())
        helpers = importlib.resources.files(__package__).joinpath("helpers.ptx").read_bytes()
        self._ordinal, self._helpers = ordinal, LoadedBinary(helpers, "gate", ordinal)
        host = cu.MemHostAlloc(4, cu.types.CU_MEMHOSTALLOC_DEVICEMAP)
        self._open = ctypes.c_uint32.from_address(int(host))
        self._gate = self._helper("gate", 1, 1, int(cu.MemHostGetDevicePointer(host, 0)))
        self._answer = int(cu.MemAlloc(4 * _MOST_BUFFERS))  # of the helpers
        self._flush_size = 2 * device_attribute("L2_CACHE_SIZE", ordinal)
        self._flush = cu.MemAlloc(self._flush_size)
        self._events: list[Any] = []
        self._order = random.Random(0)

    def check_arch(self, arch: str) -> None:
        check_runs_on(arch, self.arch)

    def load(self, binary: Binary, plan: Plan, values: Sequence[bytes]) -> Kernel:
        loaded = LoadedBinary(
            binary.image, binary.entry, self._ordinal, plan.cooperative, plan.carveout, binary.max_registers
        )
        kernel = Kernel(loaded, plan, values)
        _check_parameters(kernel, [len(value) for value in values])
        kernel.set_variables()
        return kernel

    def wait(self, seconds: float) -> None:
        start = time.monotonic()
        while cu.types.cuStreamQuery(self.stream)[0] == cu.types.CUresult.CUDA_ERROR_NOT_READY:
            elapsed = time.monotonic() - start
            if elapsed > seconds:
                raise Hung(f"it did not finish in {seconds:.3g} seconds")
            time.sleep(elapsed / 50)
        cu.StreamSynchronize(self.stream)  # raises what the kernel did

    def set_alarm(self, address: int, seconds: float) -> None:
        """Write there what the GPU's timer will read that long after the stream gets here."""
        self._helper("alarm", 1, 1, address, int(seconds * 1e9)).launch(self.stream)

    def upload(self, address: int, content: Bytes) -> None:
        """In the stream's order. A copy that waited would give a time slice away to any program that shares the GPU."""
        cu.MemcpyHtoDAsync(address, content.ctypes.data, content.nbytes, self.stream)

    def differ(self, pairs: Sequence[tuple[int, int, int]], patience: float | None = None) -> list[bool]:
        """For each two addresses with a size, whether the bytes there differ. `patience` is for launches still queued."""
        cu.MemsetD8Async(self._answer, 0, 4 * len(pairs), self.stream)
        for slot, pair in enumerate(pairs):
            self._helper("differ", 1024, 256, *pair, self._answer + 4 * slot).launch(self.stream)
        if patience:
            self.wait(patience)
        return list(download(self._answer, 4 * len(pairs)).view(np.uint32) != 0)  # it waits for the stream

    def compare(
        self, got: int, expected: int, numbers: Numbers, tolerance: Tolerance
    ) -> tuple[int, int, float, float]:
        """How many are wrong, the first of them, and the largest absolute and relative errors."""
        limits = struct.unpack("<QQ", struct.pack("<dd", *tolerance))
        answer = struct.Struct("<Qqdd")
        self.upload(self._answer, np.frombuffer(answer.pack(0, -1, 0, 0), np.uint8))
        self._helper("compare", 1024, 256, got, expected, *numbers, *limits, self._answer).launch(self.stream)
        return answer.unpack(download(self._answer, answer.size).tobytes())

    def sample(
        self, kernels: Sequence[Kernel], rounds: int, restore: Callable[[], None], flush: bool, seconds: float
    ) -> list[list[float]]:
        """Each kernel's times, one for each round. Within a round they go in random order.

        The stream is held while all is queued, so the GPU never waits for the host between two events.
        """
        order = [
            index for _ in range(rounds) for index in self._order.sample(range(len(kernels)), len(kernels))
        ]
        self._events += [cu.EventCreate(0) for _ in range(2 * len(order) - len(self._events))]
        self._open.value = 0
        self._gate.launch(self.stream)
        try:
            for slot, index in enumerate(order):
                restore()
                kernels[index].reset_variables(self.stream)
                if flush:
                    cu.MemsetD8Async(self._flush, 0, self._flush_size, self.stream)
                cu.EventRecord(self._events[2 * slot], self.stream)
                kernels[index].launch(self.stream)
                cu.EventRecord(self._events[2 * slot + 1], self.stream)
        finally:
            self._open.value = 1
        self.wait(seconds)
        times: list[list[float]] = [[] for _ in kernels]
        for slot, index in enumerate(order):
            times[index].append(max(cu.EventElapsedTime(*self._events[2 * slot : 2 * slot + 2]) / 1000, 1e-9))
        return times

    def _helper(self, name: str, blocks: int, threads: int, *words: int) -> Kernel:
        plan = Plan(Launch((blocks, 1, 1), (threads, 1, 1)), ())
        return Kernel(self._helpers.with_entry(name), plan, [w.to_bytes(8, "little") for w in words])


@functools.cache
def context_on(ordinal: int) -> Context:
    return Context(ordinal)


class JitOptions:
    """The options that make the driver's compiler write its logs."""

    def __init__(self, max_registers: int | None) -> None:
        self._logs = {"INFO": bytearray(_LOG_BYTES), "ERROR": bytearray(_LOG_BYTES)}
        options: dict[str, Any] = {
            "LOG_VERBOSE": 1,
            **({"MAX_REGISTERS": max_registers} if max_registers else {}),
        }
        for name, buffer in self._logs.items():
            options |= {f"{name}_LOG_BUFFER": buffer, f"{name}_LOG_BUFFER_SIZE_BYTES": _LOG_BYTES}
        names = [getattr(cu.types.CUjit_option, f"CU_JIT_{name}") for name in options]
        self.arguments = len(options), names, list(options.values())

    @property
    def log(self) -> str:
        return "\n".join(from_utf8(bytes(buffer.partition(b"\0")[0])) for buffer in self._logs.values())

    def explain(self, error: DriverError) -> Error:
        errors = from_utf8(bytes(self._logs["ERROR"].partition(b"\0")[0]))[:2000]
        return Error(
            f"The driver refuses the code ({error.status}). {errors}".strip(),
            "Build it for this GPU and driver.",
        )


def _check_parameters(kernel: Kernel, given: list[int]) -> None:
    """The driver reads as many bytes as the kernel declares, whatever is there."""
    declared: list[int] = []
    while not (answer := cu.types.cuFuncGetParamInfo(kernel.function, len(declared)))[0]:
        declared.append(answer[2])
    if declared and declared != given:  # an older driver does not tell
        raise Error(
            f"The kernel takes parameters of {declared} bytes, and the arguments have {given}.",
            "Pass one argument for each parameter, each of the right type, such as numpy.float32(2).",
        )
