"""A Triton kernel's arguments: as its JIT sees them, and as raw parameters."""

import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from codediff.frontends.driver_launch import DriverKernel
from codediff.ir import ptx
from codediff.model.artifact import Artifact
from codediff.model.binary import PtxModule
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.launch import Interface, KernelCall, Pointer, Scalar, dim3
from codediff.support.arrays import describe_array, is_array

_FORMATS = {
    "i1": "b",
    "u1": "B",
    "i8": "b",
    "u8": "B",
    "i16": "h",
    "u16": "H",
    "i32": "i",
    "u32": "I",
    "i64": "q",
    "u64": "Q",
    "fp16": "e",
    "fp32": "f",
    "fp64": "d",
}
_DIVISOR = 16  # Triton compiles apart for pointers and integers that it divides
_PLAIN = (bool, int, float, str, type(None))


class Live(NamedTuple):
    """The Python that a launch runs, which a saved result does not hold."""

    kernel: Any
    heuristics: Mapping[str, Callable[[Mapping[str, Any]], Any]]
    hooks: Sequence[Callable[[Mapping[str, Any]], Any]]  # the autotuner's config has these run first


class _Tensor:
    """Just enough of a PyTorch tensor for Triton to specialise on."""

    def __init__(self, stands_for: Any, dtype: str, address: int, size: int) -> None:
        self.stands_for, self.dtype, self._address, self._size = stands_for, dtype, address, size

    def data_ptr(self) -> int:
        return self._address

    def ptr_range(self) -> int:
        return self._size


def as_triton_sees(value: Any) -> Any:
    if type(value).__module__.startswith("numba.") and hasattr(
        value, "layout"
    ):  # a type, such as float32[::1]
        return _Tensor(value, str(value.dtype), 0, 0)
    if not is_array(value) or hasattr(value, "data_ptr"):
        return value.item() if type(value).__module__ == "numpy" and hasattr(value, "item") else value
    layout = describe_array(value)
    return _Tensor(value, layout.dtype.name, layout.address, layout.span[1] - layout.span[0])


def describe(
    frontend: str,
    values: Mapping[str, Any],
    specialisation: Sequence[Any],
    metadata: Any,
    module: PtxModule,
    live: Live,
) -> Interface:
    signature, parameters = [], []
    for (name, value), (kind, fact) in zip(values.items(), specialisation, strict=True):
        fixed = _portable(value) if kind == "constexpr" else _dtype(value)
        divisible = kind != "constexpr" and "D" in str(fact or "")
        parameters.append({"name": name, "kind": str(kind), "fixed": fixed, "divisible": divisible})
        signature.append(
            f"{name}={fixed}" if kind == "constexpr" else f"{name}: {kind}{' divisible by 16' * divisible}"
        )
    details = {
        "parameters": parameters,
        "count": len(ptx.parameter_types(module.text, module.entry)),
        "threads": metadata.num_warps * 32,
        "shared": metadata.shared,
        "cooperative": bool(metadata.launch_cooperative_grid),
        "plain": metadata.num_ctas == 1 and not metadata.global_scratch_size,
        "needs_source": bool(live.heuristics or live.hooks),
    }
    return Interface(frontend, tuple(signature), details, live)


def bind(interface: Interface, launch: Launch, values: Mapping[str, Any]) -> KernelCall:
    details, parameters = interface.details, list[Scalar | Pointer]()
    for parameter in (p for p in details["parameters"] if p["kind"] != "constexpr"):
        name, kind = parameter["name"], parameter["kind"]
        if not details["plain"] or not (kind in _FORMATS or (kind[0] == "*" and is_array(values[name]))):
            raise Error(
                "codediff launches Triton kernels on tensors and numbers, without clusters or "
                "scratch memory.",
                "Tuples, tensor descriptors and types can be inspected and tuned for spills, but not timed.",
            )
        parameters.append(
            Pointer(name, values[name])
            if kind[0] == "*"
            else Scalar(struct.pack(f"<{_FORMATS[kind]}", values[name]))
        )
    parameters += [Scalar(bytes(8))] * (
        details["count"] - len(parameters)
    )  # Triton's unused scratch pointers
    return KernelCall(launch, tuple(parameters), details["cooperative"])


class TunedKernel(DriverKernel):
    """`kernel[grid](*args)`. Arguments that Triton would compile apart for go to the original kernel."""

    def __init__(self, interface: Interface, variants: Sequence[Artifact]) -> None:
        super().__init__(variants)
        if interface.details["needs_source"] and interface.live is None:
            raise Error(
                "A saved result does not hold the kernel's heuristics or its pre_hook.",
                "Load it together with its kernel: load(path, call(kernel)[grid](...)).",
            )
        self._interface = interface

    def run(self, config: Any, /, *args: Any, **kwargs: Any) -> None:
        details, (original, heuristics, hooks) = (
            self._interface.details,
            self._interface.live or (None, {}, ()),
        )
        parameters = details["parameters"]
        values = {p["name"]: p["fixed"] for p in parameters if p["kind"] == "constexpr"}
        values |= dict(zip((p["name"] for p in parameters), args, strict=False), **kwargs)
        for name, rule in heuristics.items():
            values[name] = rule(values)
        misfit = next(
            (p["name"] for p in parameters if p["name"] not in values or not _fits(p, values[p["name"]])),
            None,
        )
        if misfit and original is not None:
            original[config](*args, **kwargs)
        elif misfit:
            raise Error(
                f"The argument {misfit} does not fit the kernel that was tuned: "
                f"({', '.join(self._interface.signature)}).",
                "Pass arguments like those, or tune it again for these.",
            )
        else:
            for hook in hooks:
                hook(values)
            torch = sys.modules.get("torch")
            launch = Launch(
                dim3(config(values) if callable(config) else config, "grid"),
                (details["threads"], 1, 1),
                details["shared"],
            )
            self.launch(bind(self._interface, launch, values), torch and torch.cuda.current_stream())


def _fits(parameter: Mapping[str, Any], value: Any) -> bool:
    kind = parameter["kind"]
    if kind == "constexpr":
        return bool(_portable(value) == parameter["fixed"])
    if kind[0] == "*":
        return _dtype(value) == parameter["fixed"] and not (
            parameter["divisible"] and describe_array(value).address % _DIVISOR
        )
    try:
        struct.pack(f"<{_FORMATS[kind]}", value)
    except (struct.error, KeyError):
        return False
    return not (parameter["divisible"] and value % _DIVISOR)


def _portable(value: Any) -> Any:
    value = getattr(value, "value", value)
    return value if isinstance(value, _PLAIN) else str(value)


def _dtype(value: Any) -> str | None:
    return str(value.dtype).removeprefix("torch.") if is_array(value) else None
