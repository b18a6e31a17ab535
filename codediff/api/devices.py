"""Which GPU a job is for."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from codediff.model.errors import Error
from codediff.model.job import Job
from codediff.support.arrays import describe_array, is_array
from codediff.toolchain import device


def on_its_gpu(job: Job, chosen: Any) -> Job:
    """The GPU that `device=` names, else the one that holds the arrays. Its architecture is the default."""
    if chosen is not None:
        job = replace(job, device=_ordinal(chosen))
    elif job.device is None and (addresses := list(_addresses((job.call.args, *job.call.kwargs.values())))):
        job = replace(job, device=device.holder_of(addresses, None) if device.gpu_count() > 1 else None)
    if job.device is None or job.arch or job.platform not in (None, "cuda"):
        return job
    arch = device.gpu_arch(job.device)
    return job if arch == device.gpu_arch() else replace(job, arch=arch, platform="cuda")


def _ordinal(chosen: Any) -> int:
    """A GPU's ordinal, from a number, "cuda:1", or a device of PyTorch's, CuPy's or Numba's."""
    match = re.fullmatch(r"(?:cuda:)?(\d+)|cuda", str(getattr(chosen, "id", chosen)))
    if match is None:
        raise Error(f"device is {chosen!r}.", 'Give the number of a GPU, such as 1 or "cuda:1".')
    device.require_gpu()
    ordinal, count = int(match[1]) if match[1] else device.current_device(), device.gpu_count()
    if ordinal >= count:
        raise Error(
            f"There is no GPU {ordinal}: this process sees {count}.",
            f"Give 0 to {count - 1}. They are numbered as CUDA_VISIBLE_DEVICES lists them.",
        )
    return ordinal


def _addresses(value: Any) -> Iterator[int]:
    """The addresses of the device arrays among a call's arguments."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from _addresses(item)
    elif not isinstance(value, np.ndarray | type) and is_array(value):
        try:
            layout = describe_array(value)
        except (Error, AttributeError, TypeError) as error:  # the front end judges what it can take
            logging.getLogger("codediff").debug(
                "The GPU of a %s is not known: %s", type(value).__name__, error
            )
        else:
            if layout.on_device:
                yield layout.address
