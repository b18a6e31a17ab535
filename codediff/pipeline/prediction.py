"""The predicted time of a build, without the rest of its statistics."""

from codediff.analysis.execution import Execution
from codediff.analysis.prediction.limit import Limit, limit_of
from codediff.pipeline import gathering
from codediff.pipeline.compilation import Compilation


def predict(compilation: Compilation) -> Limit | None:
    """Under the launch that its binary gets; None without one that can run.

    For another recipe, pass `compilation.varied(recipe=...)`. One that does not build raises its Error.
    """
    if not (compilation.has_binary and compilation.launch):
        return None
    return limit_of(Execution(gathering.for_prediction(compilation)))
