"""Calls of CuPy's generated kernels. A call fits if CuPy would write the same C++ for it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import cupy

from codediff.frontends.common.with_kernel import LauncherWithKernel
from codediff.frontends.cuda_cpp import launcher as cpp_launcher
from codediff.frontends.cupy import planning, transpiling
from codediff.frontends.launching import Packed, Run, packed, stream_in, unlike_tuned
from codediff.model.artifact import Artifact
from codediff.model.errors import Error
from codediff.model.launch import cuda_launch
from codediff.support.cache import digest

REFUSALS = (TypeError, ValueError, OverflowError, KeyError, IndexError, NotImplementedError)


def code_identity(program: planning.Program) -> str:
    return digest(program.code)


class _CupyLauncher(LauncherWithKernel):
    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        """What CuPy would refuse goes to CuPy, which then raises its own error."""
        try:
            yield
        except REFUSALS as error:
            raise unlike_tuned(self.interface, f"CuPy refuses this call: {error}") from None


class PlannedLauncher(_CupyLauncher):
    """For an ElementwiseKernel or a ReductionKernel. The `config` of a launch is its plan, if one is made."""

    def pack(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        if config is None and len(args) == self.original.nin and "out" not in kwargs:
            raise Error("The call has no output to write to.")
        steps = (config or self._plan(args, kwargs)).steps
        if len(steps) != 1 or code_identity(steps[0].program) != self.interface.details["code"]:
            raise unlike_tuned(self.interface, "CuPy writes other code for this call, or several kernels")
        assert steps[0].call is not None
        stream = kwargs.get("stream") or cupy.cuda.get_current_stream()
        return packed(steps[0].call, stream, waits=self.compiled is None)

    def _plan(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> planning.Plan:
        with self._refusing():
            return planning.plan(self.original, args, kwargs, on_gpu=True)

    def run_original(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return [self.original(*args, **kwargs)]

    def kernel(self, run: Run, first: Artifact) -> Any:
        return TunedKernel(self, run)

    def call(self, run: Run, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        kernel = self.original
        try:
            plan = self._plan(args, kwargs)
        except Error:
            return kernel(*args, **kwargs)
        if from_original := run(plan, args, kwargs):
            return from_original[0]
        return returned(kernel, plan)


def returned(kernel: Any, plan: planning.Plan) -> Any:
    """What CuPy's own call would return."""
    if getattr(kernel, "no_return", False):
        return None
    is_tuple = isinstance(kernel, cupy.ElementwiseKernel) and (kernel.return_tuple or kernel.nout != 1)
    return plan.outputs if is_tuple else plan.outputs[0]


class TunedKernel:
    """`kernel(*args)`, which returns its outputs as CuPy's own does."""

    def __init__(self, launcher: PlannedLauncher, run: Run) -> None:
        self._launcher, self._run = launcher, run

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._launcher.call(self._run, args, kwargs)


class JitLauncher(_CupyLauncher):
    """The launcher of a `cupyx.jit.rawkernel`."""

    def pack(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        config, args = transpiling.split_call(config, args, kwargs)
        with self._refusing():
            kinds, shape = transpiling.types_of(self.original, args), cuda_launch(config)
            if shape is None or tuple(map(str, kinds)) != self.interface.signature:
                raise unlike_tuned(self.interface, f"is given ({', '.join(map(str, kinds))})")
            call = transpiling.bind(kinds, args, shape, self.interface.details["cooperative"])
        return packed(call, stream_in(config) or cupy.cuda.get_current_stream(), waits=self.compiled is None)

    def run_original(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        config, args = transpiling.split_call(config, args, kwargs)
        shape = cuda_launch(config)
        assert shape is not None
        return self.original(shape.grid, shape.block, args, shape.shared, stream_in(config) or None)

    def kernel(self, run: Run, first: Artifact) -> Any:
        return cpp_launcher.TunedKernel(run)
