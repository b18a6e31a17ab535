"""Shows PyTorch's copies between host and device to a watcher."""

import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from codediff.frontends.interception import Copy, Watcher, swapped

_METHODS = ("to", "cuda", "cpu", "copy_", "item", "tolist")


@contextlib.contextmanager
def intercept(watcher: Watcher) -> Iterator[None]:
    """It is entered again when Dynamo is imported, which must not compile the watching code."""
    import torch

    dynamo = sys.modules.get("torch._dynamo")
    untraced: Callable[[Any], Any] = getattr(dynamo, "disable", lambda function: function)
    with contextlib.ExitStack() as stack:
        for name in _METHODS if watcher.captures and torch.version.cuda else ():
            real = getattr(torch.Tensor, name)
            stack.enter_context(swapped(torch.Tensor, name, _method(watcher, real, untraced)))
        yield


def _method(watcher: Watcher, real: Any, untraced: Callable[[Any], Any]) -> Any:
    """A descriptor. Subclasses compare `Tensor.to` by identity, so they and the class still get PyTorch's own."""
    torch = sys.modules["torch"]

    @untraced
    @functools.wraps(real)
    def watched(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        source, destination = _ends(real.__name__, tensor, args, kwargs)
        if {source.device.type, destination.type} != {"cpu", "cuda"} or source.layout != torch.strided:
            return real(tensor, *args, **kwargs)
        host = source if source.is_cpu else tensor if real.__name__ == "copy_" else None
        copy = Copy(
            "host_to_device" if source.is_cpu else "device_to_host",
            source.numel() * source.element_size(),
            bool(kwargs.get("non_blocking")) if host is None else host.is_pinned(),
            torch.cuda.current_stream().cuda_stream,
        )
        return watcher.transfer(copy, lambda: real(tensor, *args, **kwargs))

    def get(_: Any, tensor: Any, kind: Any = None) -> Any:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        return types.MethodType(watched, tensor) if is_plain else real.__get__(tensor, kind or type(tensor))

    return type("Watched", (), {"__get__": untraced(get)})()


def _ends(name: str, tensor: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The tensor that is read, and the device that is written."""
    torch = sys.modules["torch"]
    if name == "copy_":
        return args[0] if args and isinstance(args[0], torch.Tensor) else tensor, tensor.device
    if name != "to":
        return tensor, torch.device("cuda" if name == "cuda" else "cpu")
    given = kwargs.get("device", args[0] if args else None)
    if isinstance(given, str | torch.device) or type(given) is int:
        return tensor, torch.device(given)
    return tensor, getattr(given, "device", tensor.device)
