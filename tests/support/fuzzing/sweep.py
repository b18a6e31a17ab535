"""Compares generated kernels under the exact edits with their own builds. With one seed it shows the kernel too.

python -m tests.support.fuzzing.sweep 7
python -m tests.support.fuzzing.sweep 0 2000 --gpu --processes 16
python -m tests.support.fuzzing.sweep 0 100 --edit unroll --topics indexing overflow
"""

import argparse
import contextlib
import functools
import gc
import multiprocessing
import os
import sys
import time
import traceback
import warnings

from tests.support.fuzzing.comparison import Case, Report, check
from tests.support.fuzzing.kernels import TOPICS, random_kernel
from tests.support.fuzzing.machines import Gpu, Interpreter

_INTERPRETED_LAUNCHES = 5  # of each recipe; a GPU runs them all


@functools.cache
def _machine(on_gpu):
    warnings.simplefilter("ignore")
    gc.set_threshold(200_000)  # collecting takes a fifth of a compile's time otherwise
    return Gpu() if on_gpu else Interpreter()


def _checked(options, seed):
    report = Report()
    try:
        case = Case(
            seed, _machine(options.gpu), options.topics, "numba_mlir" if options.mlir else "numba_cuda"
        )
        usual = case.recipes if options.each else case.one_recipe
        recipes = case.recipes_with(options.edit) if options.edit else usual()
        check(case, recipes, report, None if options.gpu or options.stop is None else _INTERPRETED_LAUNCHES)
    except Exception as error:
        if options.mlir and "numba-cuda-mlir cannot compile" in str(error):  # it lacks some of Python
            report.refused["It does not compile."] += 1
        else:
            report.differences.append(f"seed {seed} failed: {traceback.format_exc(-3)[-900:]}")
    return seed, report


def _counts(compared, report):
    return f"{len(compared)} kernels, {sum(compared)} compared on other arguments, {len(report.differences)} differences"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("stop", type=int, nargs="?", help="the seed after the last")
    parser.add_argument("--gpu", action="store_true", help="in place of the interpreter")
    parser.add_argument("--mlir", action="store_true", help="compile with numba-cuda-mlir")
    parser.add_argument("--edit", help='only this edit: alone, and with those of edits="exact"')
    parser.add_argument(
        "--each", action="store_true", help="every edit alone and all together, not one recipe"
    )
    parser.add_argument(
        "--topics", nargs="+", choices=TOPICS, help="for every kernel, in place of its own draw"
    )
    parser.add_argument("--processes", type=int, default=1, help=f"this machine has {os.cpu_count()} cores")
    parser.add_argument("--seconds", type=float, default=86400, help="stop after so long")
    options = parser.parse_args()
    if options.stop is None:
        print(random_kernel(options.first, options.topics, options.gpu).source)
    seeds, deadline = range(options.first, options.stop or options.first + 1), time.time() + options.seconds
    whole, compared = Report(), []
    with multiprocessing.get_context("spawn").Pool(options.processes) as pool:
        reports = pool.imap_unordered(functools.partial(_checked, options), seeds)
        with contextlib.suppress(multiprocessing.TimeoutError):
            for _ in seeds:
                seed, report = reports.next(max(deadline - time.time(), 0))
                for line in (
                    *report.differences[:4],
                    *(f"seed {seed} refused: {why}" for why in report.refused),
                ):
                    print(line, flush=True)
                whole.add(report)
                compared.append(bool(report.compared))
                if len(compared) % 50 == 0:
                    print(_counts(compared, whole), flush=True)
        print(f"launches compared: {dict(whole.compared)}\nturned away: {dict(whole.turned_away)}")
        print(f"recipes refused: {dict(whole.refused)}")
        print(_counts(compared, whole), flush=True)  # ending the workers may take long
    return bool(whole.differences)


if __name__ == "__main__":
    sys.exit(main())
