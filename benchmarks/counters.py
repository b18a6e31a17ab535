"""Holds predicted sectors and bank conflicts against Nsight Compute's counters. It needs a GPU and ncu.

python -m benchmarks.counters [tests/data/ncu/traffic.json]

With a path, it writes the counters there, for the test that holds the predictions without a GPU.
"""

import json
import sys
import warnings
from pathlib import Path

from codediff import cuda_stats
from codediff.analysis import counters
from codediff.gpu import ncu
from codediff.pipeline import launching
from tests.support.access_patterns import LAUNCHES, errors


def recorded(compilation):
    workload = launching.workload_of([compilation], launching.Measuring())
    binaries = launching.binaries_of([compilation])
    (recording,), _ = ncu.record(ncu.find(), workload, binaries, compilation.module.arch)
    return recording


def counted(compilation):
    """Rows of a source line, a space, its sectors or passes, and their ideal."""
    recording = recorded(compilation)
    return [
        [source.text.strip(), space, int(own[name]), int(own[f"{name} Ideal"])]
        for source, own in counters.by_source(recording.instructions, compilation.document("sass")).items()
        for space, name in (("global", counters.SECTORS), ("shared", counters.PASSES))
        if source and own.get(name)
    ]


def main(path=None):
    warnings.simplefilter("ignore")
    rows = {}
    for name, launch in LAUNCHES.items():
        stats = cuda_stats(launch())
        rows[name] = counted(stats._compilation)
        found = errors(stats, rows[name])
        print(f"{name}: {len(found)} lines, off by at most {max(found.values()):.1%}", flush=True)
    if path:
        Path(path).write_text(json.dumps(rows, indent=0) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
