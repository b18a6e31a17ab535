"""The Triton kernels that PyTorch Inductor writes for `torch.compile`, built with Inductor's own settings."""

import copy
import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from codediff.frontends.base import Frontend
from codediff.frontends.common.compiler_errors import explained
from codediff.frontends.common.host_functions import how_to_capture
from codediff.frontends.common.with_kernel import LauncherWithKernel
from codediff.frontends.launching import Launcher, Packed, Run, packed
from codediff.frontends.triton import arguments
from codediff.frontends.triton.autotuning import config_text, config_values
from codediff.frontends.triton.compiling import fresh_compile
from codediff.frontends.triton.frontend import Triton
from codediff.ir import ptx
from codediff.model.artifact import Artifact
from codediff.model.code import Code, Origin
from codediff.model.errors import Error, whole_number
from codediff.model.geometry import Launch
from codediff.model.job import Job
from codediff.model.launch import Interface, KernelCall, Scalar
from codediff.support.arrays import describe_array, is_array

_HEURISTICS = "torch._inductor.runtime.triton_heuristics"


class Inductor(Triton):
    id = "inductor"
    options = frozenset({"config", "num_warps", "num_stages"})

    @classmethod
    def accepts(cls, job: Job) -> bool:
        target, kind = job.call.function, getattr(sys.modules.get(_HEURISTICS), "CachingAutotuner", None)
        is_run = getattr(target, "__qualname__", "") == "CachingAutotuner.run"
        return _is_torch_compiled(target) or is_run or (kind is not None and isinstance(target, kind))

    def __init__(self, job: Job) -> None:
        if _is_torch_compiled(job.call.function):
            name = getattr(job.call.function, "__name__", "it")
            raise Error(
                "torch.compile writes its kernels only when it runs on a GPU, so there is none to show yet.",
                f"Capture them: {how_to_capture(name)}",
            )
        super().__init__(job)

    def _open(
        self, kernel: Any, grid: Any, args: Any, kwargs: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> None:
        if inspect.isfunction(kernel):  # `kernel.run(...)`, as in Inductor's output
            kernel, *args = args
        self._tuner, self._args = kernel, args
        # A kernel that came from a compile worker or from the cache has lost its function.
        self._function = kernel.fn if kernel.fn.fn else kernel._reload_kernel().fn
        self.name = kernel.inductor_meta.get("kernel_name") or self._function.__name__
        self._config = self._choose_config(overrides)
        self.stages = ("triton", *self.stages)

    def _choose_config(self, overrides: Mapping[str, Any]) -> Any:
        tuner, wanted = self._tuner, overrides.get("config")
        configs = tuner.configs or [result.config for result in tuner.compile_results]
        running = [launcher.config for launcher in tuner.launchers]
        config, remark = (running or configs)[0], "not autotuned yet: " if len(running or configs) > 1 else ""
        if wanted is not None and not isinstance(wanted, Mapping):
            if whole_number("config", wanted, 0) >= len(configs):
                raise Error(
                    f"config={wanted}, and Inductor has {len(configs)}.", f"Give 0 to {len(configs) - 1}."
                )
            config, remark = configs[wanted], ""
        changes = {**(wanted if isinstance(wanted, Mapping) else {}), **overrides}
        config = copy.copy(config)
        config.kwargs = {name: changes.get(name, value) for name, value in config.kwargs.items()}
        if strange := changes.keys() - {*config.kwargs, *self.options}:
            raise Error(f"Its config has no {', '.join(sorted(strange))}.", f"It is: {config_text(config)}.")
        vars(config).update({name: changes[name] for name in ("num_warps", "num_stages") if name in changes})
        self.notes = (f"{remark}config ({config_text(config)})",)
        return config

    def starting_parameters(self) -> Sequence[Mapping[str, Any]]:
        return ()

    def with_parameters(self, values: Mapping[str, Any]) -> Frontend:
        """Inductor leaves out masks that its own block sizes do not need, so other sizes may be wrong."""
        return Frontend.with_parameters(self, values)

    @functools.cached_property
    def _compiled(self) -> Any:
        import triton

        with explained(self.name, "Triton"), fresh_compile(self._function):
            meta = self._tuner._create_compile_meta(self._config)
            options = self._tuner._create_compile_options(self._config, meta)
            source = triton.compiler.ASTSource(
                self._function, meta["signature"], meta["constants"], meta["configs"][0]
            )
            return triton.compile(source, self._backend.target, options)

    def emit(self, stage: str) -> Code:
        if stage != "triton":
            return super().emit(stage)
        text, code = self._function.src, self._function.fn.__code__
        first = code.co_firstlineno + len(self._function.raw_src) - text.count("\n")
        places = tuple((code.co_filename, first + n) for n in range(text.count("\n")))
        origin = Origin(self.arch, "inductor", f"PyTorch {sys.modules['torch'].__version__}")
        return Code(text, stage, self.name, origin, locations=places)

    def data_types(self) -> frozenset[str]:
        return frozenset(describe_array(value).type_name for value in self._args or () if is_array(value))

    def launch(self) -> Launch:
        metadata, grid = self._compiled.metadata, (1, 1, 1)
        if self._args is not None:
            with explained(self.name, "Inductor"):
                grid = self._tuner._interpret_args_grid(tuple(self._args), self._config)[1]
        return Launch(grid, (metadata.num_warps * metadata.target.warp_size, 1, 1), metadata.shared)

    def kernel_call(self) -> KernelCall:
        if self._args is None or self._is_amd:
            return Frontend.kernel_call(self)
        return _bind(self.interface(), self._tuner, self._config, self._args)

    def interface(self) -> Interface:
        metadata, module = self._compiled.metadata, self.required_module()
        meta = self._tuner._create_compile_meta(self._config)
        constexprs = {parameter.name for parameter in self._function.params if parameter.is_constexpr}
        given = {name: kind for name, kind in meta["signature"].items() if name not in constexprs}
        details = {
            "name": self.name,
            "kinds": [
                [name, "constexpr" if name in meta["constants"] else kind] for name, kind in given.items()
            ],
            "config": config_values(self._config),
            "count": len(ptx.parameter_types(module.text, module.entry)),
            "threads": metadata.num_warps * 32,
            "shared": metadata.shared,
            "cooperative": bool(metadata.launch_cooperative_grid),
            "plain": metadata.num_ctas == 1 and not metadata.global_scratch_size and not metadata.launch_pdl,
        }
        return Interface(
            self.id, tuple(f"{name}: {kind}" for name, kind in given.items()), details, self._tuner
        )

    @classmethod
    def launcher(cls, interface: Interface, compiled: Any = None) -> Launcher:
        return InductorLauncher(interface, compiled)


class InductorLauncher(LauncherWithKernel):
    """Inductor has one binary for a kernel, whatever its arguments. The `config` of a launch is its stream."""

    def __init__(self, interface: Interface, compiled: Any = None) -> None:
        super().__init__(interface, compiled)
        values = dict(interface.details["config"])
        scheduling = {name: values.pop(name) for name in ("num_warps", "num_stages")}
        self._config = sys.modules["triton"].Config(values, **scheduling)

    def pack(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        return packed(_bind(self.interface, self.original, self._config, args), config)

    def run_original(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self.original.run(*args, stream=config)

    def kernel(self, run: Run, first: Artifact) -> Any:
        return TunedKernel(run)


class TunedKernel:
    def __init__(self, run: Run) -> None:
        self._run = run

    def run(self, *args: Any, stream: int = 0) -> None:
        self._run(stream, args, {})


def _bind(interface: Interface, tuner: Any, config: Any, args: Sequence[Any]) -> KernelCall:
    details = interface.details
    if not details["plain"]:
        raise arguments.not_plain()
    if len(args) != len(details["kinds"]) + len(tuner.inductor_meta.get("extra_launcher_args", ())):
        raise Error(
            f"{details['name']} is given {len(args)} arguments.",
            f"Give it ({', '.join(interface.signature)}).",
        )
    values, grid = tuner._interpret_args_grid(tuple(args), config)
    parameters = [
        arguments.raw(name, kind, value)
        for (name, kind), value in zip(details["kinds"], values, strict=True)
        if kind != "constexpr"
    ]
    scratch = [Scalar(bytes(8))] * (details["count"] - len(parameters))  # pointers that it does not use
    launch = Launch(grid, (details["threads"], 1, 1), details["shared"])
    return KernelCall(launch, (*parameters, *scratch), details["cooperative"])


def _is_torch_compiled(target: Any) -> bool:
    is_function = inspect.isfunction(target) and "_torchdynamo_orig_callable" in vars(target)
    return is_function or type(target).__name__ == "OptimizedModule"


FRONTEND = Inductor
