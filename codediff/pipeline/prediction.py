"""The predicted time of a build, without the rest of its statistics."""

import logging

from codediff.analysis.execution import Execution
from codediff.analysis.prediction.limit import Limit, Reached, limit_of
from codediff.model.errors import Error
from codediff.pipeline import gathering
from codediff.pipeline.compilation import Compilation
from codediff.toolchain import device


def predict(compilation: Compilation) -> Limit | None:
    """A build's predicted time, under the launch that its binary gets; None without one that can run.

    For another recipe, pass `compilation.varied(recipe=...)`. One that does not build raises its Error.
    """
    if not (compilation.has_binary and compilation.launch):
        return None
    return limit_of(Execution(gathering.for_prediction(compilation)))


def reached(compilation: Compilation, seconds: float, gpu: str) -> Reached | None:
    """How near a measured time is to the hardware's limit. None where the prediction cannot be trusted for that."""
    if not device.gpu_count() or device.gpu_name(device.current_device()) != gpu:
        return None
    try:
        limit = predict(compilation)
    except Error as error:  # the timing stands without it
        logging.getLogger("codediff").debug("There is no prediction: %s", error.cause)
        return None
    return limit.reached(seconds) if limit else None
