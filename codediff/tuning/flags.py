"""The flags of ptxas that a search tries. Those that exclude each other share a row, the likeliest first."""

from codediff.tuning.state import Objective

Row = tuple[str, ...]

_REGISTER_USE = tuple(f"-regUsageLevel={level}" for level in (8, 2, 10, 0, 6, 4))
_OPTIMISATION = ("-Ofc=min", "-O1", "-O2", "-Ofc=mid", "--allow-expensive-optimizations=false")
_CACHES = (("-dscm=cs", "-dscm=wt"), ("-dlcm=cg", "-dlcm=cs"))
_INEXACT = (("--fmad=false",), ("--optimize-float-atomics",))
RARELY_USEFUL = (("--dont-merge-basicblocks",), ("--disable-optimizer-constants",))


def rows(objective: Objective, inexact: bool) -> tuple[Row, ...]:
    caches = _CACHES if objective == "time" else ()
    return _REGISTER_USE, *caches, _OPTIMISATION, *(_INEXACT if inexact else ())
