"""Times each finding's `fix` on the everyday kernels. It needs a GPU.

python -m benchmarks.fixes [KERNEL ...]
"""

import sys
import warnings

from codediff import bench, cuda_stats
from examples.everyday_kernels import CASES
from tests.support.access_patterns import everyday


def main(names):
    warnings.simplefilter("ignore")
    for name in names:
        job, by_fix = everyday(name), {}
        for finding in cuda_stats(job).findings:
            by_fix.setdefault(repr(finding.fix), []).append(finding)
        for findings in by_fix.values():
            fix, kinds = findings[0].fix, ", ".join(dict.fromkeys(finding.kind for finding in findings))
            gain = (
                f"{fix}: {bench(job, rtol=1e-3, atol=1e-3, **fix).speedup:.2f} times as fast"
                if fix
                else "no fix"
            )
            print(f"{name}: {kinds}: {gain}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
