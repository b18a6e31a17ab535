"""The worker process: `python -m codediff.gpu.worker`, which gets its requests on its standard input."""

import ctypes
import os
import pickle
import queue
import sys
import threading
from pathlib import Path
from typing import IO, Any

from codediff.gpu import messages
from codediff.gpu.context import Context, Hung, JitOptions, context_on
from codediff.gpu.harness import Harness
from codediff.gpu.memory import Memory
from codediff.gpu.workload import Binary, Workload
from codediff.model.binary import Resources
from codediff.model.errors import Error
from codediff.toolchain.driver import DriverError, cu, function_attribute

_LINK_INPUTS = {"ptx": "PTX", "cubin": "CUBIN", "a": "LIBRARY", "o": "OBJECT", "fatbin": "FATBINARY"}


class Requests:
    """What a supervisor can ask for, by name."""

    def enter(self, device: int) -> None:
        context_on(device)

    def prepare(self, workload: Workload, baseline: Binary, arch: str) -> messages.Setup:
        harness = Harness(workload, baseline, arch)
        self.setup, self.measure, self.compare = harness.setup, harness.measure, harness.compare
        self.trace, self.verify = harness.trace, harness.verify
        return harness.setup()

    def load_module(self, binary: Binary, arch: str, device: int) -> tuple[str, str, Resources]:
        """The driver's name, its log, and the kernel's attributes."""
        context = Context(device)
        context.check_arch(arch)
        options = JitOptions(binary.max_registers)
        try:  # as a module, since a library is compiled lazily and writes no log
            module = cu.ModuleLoadDataEx(binary.image + b"\0", *options.arguments)
        except DriverError as error:
            raise options.explain(error) from None
        function = cu.ModuleGetFunction(module, binary.entry.encode())
        names = {
            "registers": "NUM_REGS",
            "stack": "LOCAL_SIZE_BYTES",
            "shared": "SHARED_SIZE_BYTES",
            "constant": "CONST_SIZE_BYTES",
        }
        figures: dict[str, Any] = {
            field: int(cu.FuncGetAttribute(function_attribute(name), function))
            for field, name in names.items()
        }
        return context.driver, options.log, Resources(**figures)

    def link(
        self, inputs: list[tuple[str, bytes]], max_registers: int | None, arch: str, device: int
    ) -> tuple[str, str, bytes]:
        """The driver's name, its log, and the cubin."""
        context, options = Context(device), JitOptions(max_registers)
        context.check_arch(arch)
        state = cu.LinkCreate(*options.arguments)
        try:
            for name, content in inputs:
                kind = getattr(
                    cu.types.CUjitInputType, f"CU_JIT_INPUT_{_LINK_INPUTS[name.rpartition('.')[2]]}"
                )
                data = content + b"\0" if name.endswith(".ptx") else content
                cu.LinkAddData(state, kind, data, len(data), name.encode(), 0, [], [])
            address, size = cu.LinkComplete(state)
        except DriverError as error:
            raise options.explain(error) from None
        return context.driver, options.log, ctypes.string_at(int(address), size)


def serve(requests: Any) -> None:
    """Answer on the standard streams, which nothing else may use: a kernel's printf would land in an answer."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):
        os.dup2(nowhere, stream)
    waiting: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, waiting), daemon=True).start()
    outgoing.write(messages.GREETING)
    while True:
        outgoing.flush()
        name, arguments = waiting.get()
        try:
            answer = getattr(requests, name)(*arguments)
        except Hung as error:
            answer = messages.Fault(str(error))
        except DriverError as error:
            answer = error if name == "prepare" else messages.Fault(f"it failed on the GPU ({error.status})")
        except Error as error:
            answer = error
        pickle.dump(answer, outgoing, 5)


def _listen(incoming: IO[bytes], waiting: "queue.SimpleQueue[tuple[str, Any]]") -> None:
    """The pipe closes however the supervisor ends, even while a kernel here never returns."""
    try:
        while True:
            waiting.put(pickle.load(incoming))
    except Exception as error:  # the supervisor, if it lives, reports this as the cause of death
        print(repr(error), file=sys.stderr, flush=True)
    os._exit(1)


def launch_once(file: Path) -> None:
    """For a profiler that wraps this process: each binary, once, on the user's arguments."""
    workload, binaries, arch = pickle.loads(file.read_bytes())  # our parent wrote it, in a private folder
    context = Context(workload.device)
    context.check_arch(arch)
    memory = Memory(context, workload)
    for binary in binaries:
        memory.restore(memory.all)
        memory.load(binary).launch(context.stream)
        cu.CtxSynchronize()


if __name__ == "__main__":
    if sys.argv[1:]:
        try:
            launch_once(Path(sys.argv[1]))
        except Error as failure:
            sys.exit(str(failure))
    else:
        serve(Requests())
