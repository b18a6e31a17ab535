"""Compiles for a CPU. LLVM fixes the CPU and the syntax once for a process, so other ones need a new process."""

import pickle
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from codediff.frontends.common import python_stages
from codediff.frontends.common.compiler_errors import explained
from codediff.frontends.numba.cpu.isolation import CpuIsolation
from codediff.model.code import Code, Origin
from codediff.model.errors import Error
from codediff.support import process


class Request(NamedTuple):
    function: Any
    argtypes: tuple[Any, ...]
    options: dict[str, Any]
    cpu: str | None
    syntax: str


def stages(request: Request) -> tuple[dict[str, Code], list[Any]]:
    """A function's stages, with the user's functions that went into them."""
    if request.cpu is None and request.syntax == "att":
        isolation = CpuIsolation()
        with isolation.active():
            return _compile(request), [request.function, *isolation.functions]
    from numba import cloudpickle

    with explained(request.function.__name__):
        files = {"request": cloudpickle.dumps(tuple(request))}
    # With no features named, LLVM takes those of the CPU.
    settings = {"NUMBA_CPU_NAME": request.cpu, "NUMBA_CPU_FEATURES": ""} if request.cpu else {}
    with process.scratch(files) as folder:
        done = process.run(
            [*process.python_module(__name__)],
            folder=folder,
            environment={**process.python_path(), **settings},
        )
        if "not a recognized processor" in done.stderr:
            raise Error(
                f"LLVM knows no CPU {request.cpu!r} of this machine's family.",
                'Try one such as "haswell" or "znver4".',
            )
        if done.returncode:
            raise Error(
                f"Numba failed in its own process:\n{process.excerpt(done.stderr[-1500:])}",
                "Leave arch and syntax out.",
            )
        answer: dict[str, Code] | Error = pickle.loads((folder / "answer").read_bytes())  # our child wrote it
    if isinstance(answer, Error):
        raise answer
    return answer, [request.function]


def _compile(request: Request) -> dict[str, Code]:
    import numba

    def build(**more: Any) -> Any:
        dispatcher = numba.jit(**{**request.options, **more})(request.function)
        dispatcher.compile(request.argtypes)
        return dispatcher.overloads[request.argtypes]

    name = request.function.__name__
    with explained(name):
        result = build()
        # A debug build lends its lines. It would otherwise check bounds, which changes the code.
        with warnings.catch_warnings(action="ignore"):  # the real build has given those that matter
            checks = bool(request.options.get("boundscheck"))
            with_lines = build(
                debug=True, _dbg_extend_lifetimes=False, _dbg_optnone=False, boundscheck=checks
            )
    origin = Origin(
        request.cpu or result.library.codegen._get_host_cpu_name(), "numba", f"Numba {numba.__version__}"
    )
    entry, found = (
        result.fndesc.mangled_name,
        {"typed": python_stages.typed(result.type_annotation, name, origin)},
    )
    for stage, method in (("llvm", "get_llvm_str"), ("native", "get_asm_str")):
        text, lender = (getattr(built.library, method)() for built in (result, with_lines))
        found[stage] = Code(
            text, stage, name, origin, entry, lender.replace(with_lines.fndesc.mangled_name, entry)
        )
    return found


def _serve() -> None:
    import llvmlite.binding

    answer: dict[str, Code] | Error
    request = Request(*pickle.loads(Path("request").read_bytes()))
    llvmlite.binding.set_option("", f"--x86-asm-syntax={request.syntax}")
    try:
        answer = _compile(request)
    except Error as error:
        answer = error
    Path("answer").write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    _serve()
