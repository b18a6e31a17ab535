"""The worker's GPU: its context, its stream, and the kernels loaded there."""

import ctypes
import importlib.resources
import random
import time
from collections.abc import Callable, Sequence
from typing import Any

from codediff.gpu.workload import Binary, Plan
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.toolchain.device import check_runs_on, require_gpu
from codediff.toolchain.driver import DriverError, cu, launch_kernel

_LOG_BYTES = 1 << 18


class Hung(Exception):
    """A launch did not end in time. The context is of no more use."""


class Kernel:
    """A loaded binary, with its arguments."""

    def __init__(self, function: Any, plan: Plan, values: Sequence[bytes], module: Any = None) -> None:
        self.function, self.module, self._plan = function, module, plan
        self._values = [ctypes.create_string_buffer(value, len(value)) for value in values]
        self._pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, self._values))

    def attribute(self, name: str) -> int:
        return int(cu.FuncGetAttribute(_function_attribute(name), self.function))

    def launch(self, stream: Any) -> None:
        launch_kernel(
            self.function, self._plan.launch, self._plan.cooperative, stream, ctypes.addressof(self._pointers)
        )

    def unload(self) -> None:
        cu.ModuleUnload(self.module)


class Context:
    def __init__(self, ordinal: int = 0) -> None:
        require_gpu()
        self.device = cu.DeviceGet(ordinal)
        cu.CtxSetCurrent(cu.DevicePrimaryCtxRetain(self.device))
        self.stream = cu.StreamCreate(0)
        self.name: str = cu.DeviceGetName(256, self.device).partition(b"\0")[0].decode().strip()
        self.arch = (
            f"sm_{self._attribute('COMPUTE_CAPABILITY_MAJOR')}{self._attribute('COMPUTE_CAPABILITY_MINOR')}"
        )
        self.driver = "driver {}.{}".format(*divmod(cu.DriverGetVersion() // 10, 100))
        self._helpers = cu.ModuleLoadData(
            importlib.resources.files(__package__).joinpath("helpers.ptx").read_bytes() + b"\0"
        )
        host = cu.MemHostAlloc(4, cu.types.CU_MEMHOSTALLOC_DEVICEMAP)
        self._open = ctypes.c_uint32.from_address(int(host))
        self._gate = self._helper("gate", 1, 1, int(cu.MemHostGetDevicePointer(host, 0)))
        self._flag = int(cu.MemAlloc(4))
        self._flush_size = 2 * self._attribute("L2_CACHE_SIZE")
        self._flush = cu.MemAlloc(self._flush_size)
        self._events: list[Any] = []
        self._order = random.Random(0)

    def check_arch(self, arch: str) -> None:
        check_runs_on(arch, self.arch)

    def compile(self, binary: Binary) -> tuple[Any, str]:
        """Load a module as a program would, and return it with the log of the driver's compiler."""
        options = JitOptions(binary.max_registers)
        try:
            return cu.ModuleLoadDataEx(binary.image + b"\0", *options.arguments), options.log
        except DriverError as error:
            raise options.explain(error) from None

    def load(self, binary: Binary, plan: Plan, values: Sequence[bytes]) -> Kernel:
        module, _ = self.compile(binary)
        kernel = Kernel(cu.ModuleGetFunction(module, binary.entry.encode()), plan, values, module)
        _check_parameters(kernel, [len(value) for value in values])
        if plan.launch.shared:
            cu.FuncSetAttribute(
                kernel.function, _function_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES"), plan.launch.shared
            )
        if plan.carveout is not None:
            cu.FuncSetAttribute(
                kernel.function, _function_attribute("PREFERRED_SHARED_MEMORY_CARVEOUT"), plan.carveout
            )
        return kernel

    def wait(self, seconds: float) -> None:
        start = time.monotonic()
        while cu.types.cuStreamQuery(self.stream)[0] == cu.types.CUresult.CUDA_ERROR_NOT_READY:
            elapsed = time.monotonic() - start
            if elapsed > seconds:
                raise Hung(f"it did not finish in {seconds:.3g} seconds")
            time.sleep(elapsed / 50)
        cu.StreamSynchronize(self.stream)  # raises what the kernel did

    def differ(self, first: int, second: int, size: int) -> bool:
        cu.MemsetD32Async(self._flag, 0, 1, self.stream)
        self._helper("differ", 1024, 256, first, second, size, self._flag).launch(self.stream)
        cu.StreamSynchronize(self.stream)
        flag = ctypes.c_uint32()
        cu.MemcpyDtoH(ctypes.addressof(flag), self._flag, 4)
        return bool(flag.value)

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

    def _attribute(self, name: str) -> int:
        return int(
            cu.DeviceGetAttribute(
                getattr(cu.types.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), self.device
            )
        )

    def _helper(self, name: str, blocks: int, threads: int, *words: int) -> Kernel:
        plan = Plan(Launch((blocks, 1, 1), (threads, 1, 1)), ())
        return Kernel(
            cu.ModuleGetFunction(self._helpers, name.encode()), plan, [w.to_bytes(8, "little") for w in words]
        )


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
        return "\n".join(
            buffer.partition(b"\0")[0].decode(errors="replace") for buffer in self._logs.values()
        )

    def explain(self, error: DriverError) -> Error:
        errors = self._logs["ERROR"].partition(b"\0")[0].decode(errors="replace")[:2000]
        return Error(
            f"The driver refuses the code ({error.status}). {errors}".strip(),
            "Build it for this GPU and driver.",
        )


def _function_attribute(name: str) -> Any:
    return getattr(cu.types.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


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
