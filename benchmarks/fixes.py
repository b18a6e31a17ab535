"""Times each finding's `fix` on the everyday kernels. It needs a GPU.

python -m benchmarks.fixes
"""

import functools
import warnings

from codediff import bench, call, cuda_stats
from codediff.support.process import in_parallel
from examples.everyday_kernels import CASES


def main():
    warnings.simplefilter("ignore")
    jobs = {}
    for name, case in CASES.items():
        kernel, grid, block, arguments = case()
        jobs[name] = call(kernel)[grid, block](*arguments)
    for (name, job), stats in zip(
        jobs.items(), in_parallel(*(functools.partial(cuda_stats, job) for job in jobs.values())), strict=True
    ):
        kinds = {}
        for finding in stats.findings:
            kinds.setdefault(repr(finding.fix), (finding.fix, {}))[1][finding.kind] = None
        for fix, names in kinds.values():
            gain = f"{bench(job, rtol=1e-3, atol=1e-3, **fix).speedup:.2f} times as fast" if fix else "no fix"
            print(f"{name}: {', '.join(names)}: {fix or ''} {gain}", flush=True)


if __name__ == "__main__":
    main()
