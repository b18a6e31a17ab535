"""The magics: thin adapters over the public functions."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from IPython.core.magic import needs_local_scope, no_var_expand
from IPython.display import display

from codediff.api import inspection, measurement
from codediff.frontends.numba.gpu import driverless
from codediff.model.errors import Error
from codediff.results.base import Result
from codediff.support.text import printable
from codediff.ui.notebook import capture_magic, completion, magic_line, running_cell
from codediff.ui.notebook.naming import Namer
from codediff.ui.notebook.signatures import SIGNATURES
from codediff.ui.panel.host import host_of


def code_for(shell: Any, /, *targets: Any, **given: Any) -> Any:
    """Show one stage of one kernel. Nothing is launched, and no GPU is needed.

    Examples::

        %code_for sass saxpy(a, x, y)
        %code_for ptx arch="sm_80" source=True saxpy(float32, float32[::1], float32[::1])
        %code_for ptx sass saxpy(a, x, y)      # linked columns
        %code_for sass lines=35 lbm(f, g, w)   # only what that line became
        %code_for "kernel.ptx"

    Stages: ast, bytecode, typed, llvm, mlir, ttir, ttgir, ptx, sass, native, gcn, spirv, msl, stats.
    Options: arch, acf, ptxas, ptxas_options, route, entry, cleanup, source, lines, stalls, linked,
    and the decorator's own.
    """
    return inspection.code_for(*targets, **given)


def code_diff(shell: Any, /, *targets: Any, **given: Any) -> Any:
    """Compare two kernels, or one kernel built in two ways. An option that ends in _1 or _2 is for one side.

    Examples::

        %code_diff ptx saxpy(a, x, y) saxpy2(a, x, y)
        %code_diff sass acf_2="best.acf" lbm(f, g, w)
        %code_diff arch_1="sm_80" arch_2="sm_90" context=1 lbm(f, g, w)

    Stages and options are those of %code_for, with context: the unchanged rows kept around a change.
    """
    return inspection.code_diff(*targets, **given)


def cuda_stats(shell: Any, /, *targets: Any, **given: Any) -> Any:
    """Registers, spills, memory, instructions, occupancy and findings, by source line.

    Examples::

        %cuda_stats lbm[grid, 256](f, g, w)
        %cuda_stats max_registers_2=64 lbm[grid, 256](f, g, w)
        %cuda_stats route="all" "kernel.ptx"
    """
    return inspection.cuda_stats(*targets, **given)


def cuda_tune(shell: Any, /, *targets: Any, **given: Any) -> Any:
    """Open a panel that searches for compiler controls, then checks and times the best on the GPU.

    Examples::

        %cuda_tune lbm[grid, 256](f, g, w)
        tuning = %cuda_tune objective="time" budget=320 wait=True lbm[grid, 256](f, g, w)
        tuning.kernel[grid, 256](f, g, w)
        %cuda_tune "lbm.tuning"                # reopens a saved search

    It runs in the background; wait=True blocks until it ends, and start=False waits for the Start button.
    Each search is kept in the folder .codediff as it runs. Other options are those of codediff.tune.
    A capture's panel has a row for each kernel. With store=, it blocks unless you give wait=False.
    """
    from codediff.ui.panel import live_tuning

    return live_tuning.open_search(host_of(shell), *targets, **given)


def cuda_bench(shell: Any, /, *targets: Any, **given: Any) -> Any:
    """Time one kernel on the GPU; or two, and compare their results. Your arrays are never written.

    Examples::

        %cuda_bench k1[g, b](x, y) k2[g, b](x, y)
        %cuda_bench fastmath_2=True rtol=1e-5 k[g, b](x, y)

    Options: rtol, atol, reference, flush_l2, gpu_executor, and those of %code_for.
    """
    return measurement.bench(*targets, **given)


def cuda_profile(shell: Any, /, *targets: Any, **given: Any) -> Any:
    """Read the GPU's counters for one or two kernels, with Nsight Compute (ncu).

    Examples::

        %cuda_profile transpose[grid, block](a, out)
        report = %cuda_profile naive[g, b](a, out) tiled[g, b](a, out)
        report.save("transpose.ncu-rep")
    """
    return measurement.profile(*targets, **given)


_MAGICS = (code_for, code_diff, cuda_stats, cuda_tune, cuda_bench, cuda_profile)


def register(shell: Any) -> None:
    driverless.install()
    namer = Namer(shell)
    Result._name_of = namer.name_of
    for function in _MAGICS:
        shell.register_magic_function(_as_magic(shell, function, namer), "line_cell", function.__name__)
    capture_magic.register(shell)
    completion.register(shell)
    host_of(shell)


def _as_magic(shell: Any, function: Callable[..., Any], namer: Namer) -> Any:
    name = function.__name__

    @functools.wraps(function, assigned=("__name__", "__doc__"))
    def magic(line: str = "", cell: str | None = None, local_ns: dict[str, Any] | None = None) -> Any:
        try:
            variables = {**shell.user_ns, **(local_ns or {})}
            request = magic_line.read(f"{line}\n{cell or ''}", variables, SIGNATURES[name].stages())
            SIGNATURES[name].check(request)
            result = function(shell, *request.targets, **request.options)
            namer.remember(result, request, variables)
            if function is not cuda_tune and running_cell.discards_result(shell):  # a search shows itself
                display(result)
            return result
        except Error as error:  # printed, not raised, so that the rest of a notebook still runs
            print(*map(printable, f"codediff: {error}".split("\n")), sep="\n", file=sys.stderr)
            return None
        except KeyboardInterrupt as interrupt:  # raised, so that the rest of the notebook does not run
            vars(interrupt)["_render_traceback_"] = lambda: [f"codediff: %{name} was interrupted."]
            raise

    del magic.__wrapped__  # or help would show the adapter's signature
    return no_var_expand(needs_local_scope(magic))
