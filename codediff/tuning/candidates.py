"""Compiles one candidate. It is what an executor runs, so it takes and returns only what pickles."""

from typing import NamedTuple

from codediff.model.binary import Build, PtxModule
from codediff.model.errors import Error
from codediff.model.job import Controls
from codediff.toolchain import routes, tools
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.tools import Tool


class BuiltCandidate(NamedTuple):
    build: Build | None
    identity: str = ""
    failure: str = ""


def compile_candidate(
    module: PtxModule, controls: Controls, route: str, tool: Tool, deadline: float
) -> BuiltCandidate:
    tool = _same_tool_here(tool)
    try:
        build = routes.build(module, controls, route, tool, deadline, use_cache=False)
        assert build.cubin is not None
        return BuiltCandidate(build, Cubin(build.cubin).identity(build.entry))
    except Error as error:
        return BuiltCandidate(None, failure=" ".join(error.cause.split())[:300])


def _same_tool_here(tool: Tool) -> Tool:
    """On another machine it may be at another path, but it must be the same release."""
    try:
        if (found := tools.find("ptxas", tool.path)).version == tool.version:
            return found
    except Error:
        pass
    return tools.find("ptxas", ".".join(map(str, tool.version)))
