"""Writes small Numba kernels from a seed. Each stays within its arrays, and no order of threads changes its result.

a, b     tables of floats, only read     p, q     a row of floats for each thread, which no other thread touches
m        a matrix, only read             r        the same, of integers
picks    indices into the tables         totals   what the atomics change
keys     integers of any type and size   x, y     a table and a row for each thread, of any real or complex type
n, s, d, u, big   a count, a signed offset, a step, an unsigned offset, and a number that may need 64 bits
flag     0 in the first launch

A kernel is made of the statements of a few `TOPICS`. To add a kind of statement, write a method that returns its
lines, and name it there.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tests.support.fuzzing.expressions import LIMITS, MATRIX, indented
from tests.support.fuzzing.indexing import Indexing
from tests.support.fuzzing.integers import INTEGER_TYPES, Integers
from tests.support.fuzzing.reals import REAL_TYPES, Reals
from tests.support.fuzzing.searches import Searches

ARRAYS = ("a", "b", "m", "picks", "p", "q", "r", "totals", "keys", "x", "y")
PARAMETERS = (*ARRAYS, *LIMITS)
COLD = "  # cold"  # ends each line that the first launch skips


class Topic(NamedTuple):
    """The names of the writer's methods. One that is named twice is drawn twice as often."""

    simple: str = ""
    nested: str = ""  # these take their depth, and hold other statements
    prologues: str = ""  # every thread runs one of these, before any test of bounds; it may set `shared`
    odds: float = 0.3  # that a kernel has the topic
    needs_gpu: bool = False  # the interpreter neither fuses nor approximates as a GPU does


TOPICS = {
    "indexing": Topic(
        "sum sum hash hash store store variable select view iteration local_array",
        "for_loop for_loop for_loop branch while_loop swapping_loop",
        odds=0.6,
    ),
    "tiles": Topic("tile tile", odds=0.2),
    "atomics": Topic("atomic"),
    "barriers": Topic(prologues="barrier", odds=0.17),
    "block indices": Topic(prologues="place_in_block", odds=0.17),
    "overflow": Topic("overflow overflow overflowing_loop " * 2),
    "shifts": Topic("shift shifting_loop " * 2),
    "reals": Topic("real_arithmetic " * 12, "for_loop", odds=0.35, needs_gpu=True),
    "math": Topic("real_arithmetic " * 12, "for_loop", odds=0.25, needs_gpu=True),
    "searches": Topic(nested="bisection bisection march march growth growth euclid", odds=0.25),
    "cold": Topic(nested="cold_branch cold_branch"),
}

_DEVICE_FUNCTIONS = """
import cmath
from numba import complex64, complex128, int8, int16, uint8, uint16, uint64
from numba.cuda.types import bfloat16, float16

@cuda.jit(device=True)
def element(array, index):
    return array[index]

@cuda.jit(device=True)
def add_to(row, index, value):
    row[index] += value

@cuda.jit(device=True)
def summed(array, start, stop, step):
    total = 0.0
    for index in range(start, stop, step):
        total += array[index]
    return total

@cuda.jit(device=True)
def either(first, second, takes_first):
    if takes_first:
        return first
    return second

@cuda.jit(device=True)
def mixed(p, q, r):
    return p * q - r * r
"""


@dataclass(frozen=True)
class RandomKernel:
    seed: int
    source: str  # it defines `k`
    topics: tuple
    dimensions: int
    coverage: str  # how threads find their rows: "tested", "returns", "untested" or "strided"
    dtypes: dict  # of each parameter
    is_contiguous: bool  # if not, its signature takes any strides

    @property
    def cold_lines(self):
        """The numbers, from 1, of the lines that the first launch does not run."""
        return [number for number, line in enumerate(self.source.splitlines(), 1) if line.endswith(COLD)]


def random_kernel(seed, topics=None, on_gpu=False):
    """With no `topics` it draws its own, among those that the machine can run."""
    writer = _Writer(seed)
    possible = [name for name, topic in TOPICS.items() if on_gpu or not topic.needs_gpu]
    topics = topics or [name for name in possible if writer.random.random() < TOPICS[name].odds]
    return writer.kernel((*topics, *([] if any(TOPICS[name].simple for name in topics) else ["indexing"])))


class _Writer(Indexing, Integers, Reals, Searches):
    def kernel(self, topics):
        pick, rank = self.pick, len(self.indices)
        self.simple, self.nested, prologues = (
            [getattr(self, method) for name in topics for method in TOPICS[name][part].split()]
            for part in range(3)
        )
        has_reals, self.has_math = not {"reals", "math"}.isdisjoint(topics), "math" in topics
        self.real_type = pick(*REAL_TYPES, "float32", "float32", "float64") if has_reals else "float32"
        dtypes, is_contiguous = self.dtypes(), pick(True, True, False)
        options = [] if is_contiguous else [self.signature(dtypes)]
        options += ["fastmath=True"] if has_reals and self.random.random() < 0.3 else []
        coverage = pick("tested", "returns", "untested", "strided")
        lines = [f"{self.own} = cuda.grid({rank})", "shared = 0"]
        if pick(True, False, False):
            lines[0:1] = (
                f"{i} = cuda.blockIdx.{x} * cuda.blockDim.{x} + cuda.threadIdx.{x}"
                for i, x in zip(self.indices, "xy", strict=False)
            )
        lines += pick(*prologues)() if prologues else ()
        body = ["acc, total, digest = shared, 0.0, uint64(0)", *(self.real_variables() if has_reals else ())]
        body += self.block(0, self.random.randint(2, 4))
        body += self.cold_branch(1) if "cold" in topics else ()
        body += [
            f"r[{self.own}, 0] += acc",
            f"r[{self.own}, 1] ^= int64(digest)",
            f"q[{self.own}, -1] += total",
        ]
        body += self.real_results() if has_reals else ()
        header = f"@cuda.jit({', '.join(options)})", f"def k({', '.join(PARAMETERS)}):"
        source = "\n".join(
            (_DEVICE_FUNCTIONS.lstrip(), *header, *indented(lines + self.covering(coverage, body)), "")
        )
        return RandomKernel(self.seed, source, topics, rank, coverage, dtypes, is_contiguous)

    def dtypes(self):
        pick = self.pick
        return {
            **dict.fromkeys("abmpq", pick("float32", "float64")),
            **dict.fromkeys("xy", REAL_TYPES[self.real_type]),
            **dict.fromkeys(("r", "totals", "d", "big", "flag"), "int64"),
            **{name: pick("int64", "int32") for name in "ns"},
            "picks": pick("int32", "int64", "int8"),
            "keys": pick(*INTEGER_TYPES, "uint32", "int64", "int64", "int64"),
            "u": pick("uint32", "uint64"),
        }

    def signature(self, dtypes):
        axes = dict.fromkeys(ARRAYS, 1) | {"m": 2} | dict.fromkeys("pqry", len(self.indices) + 1)
        types = (
            f"{dtypes[name]}[{','.join(':' * axes[name])}]" if name in axes else dtypes[name]
            for name in PARAMETERS
        )
        return f'"void({", ".join(types)})"'

    def statement(self, depth):
        if self.nested and depth < 2 and self.random.random() < 0.55 - 0.25 * depth:
            return self.pick(*self.nested)(depth + 1)
        return self.pick(*self.simple)()

    def cold_branch(self, depth):
        """It is reached by a flag, a number, a size or an array's value."""
        test = self.pick(
            "flag", "flag > 1", "s < 0", "n > 8", f"m.shape[0] > {MATRIX}", "picks[i] < 0", "keys[i] > 100"
        )
        body = (line.removesuffix(COLD) + COLD for line in self.block(depth, self.pick(1, 2)))
        return [f"if {test}:", *indented(body)]

    def covering(self, coverage, body):
        inside = " and ".join(f"{i} < r.shape[{axis}]" for axis, i in enumerate(self.indices))
        if coverage == "strided":
            steps = ", ".join(f"step_{i}" for i in self.indices)
            for axis, i in reversed(list(enumerate(self.indices))):
                body = [f"for {i} in range(first_{i}, r.shape[{axis}], step_{i}):", *indented(body)]
            firsts = ", ".join(f"first_{i}" for i in self.indices)
            return [f"{firsts} = {self.own}", f"{steps} = cuda.gridsize({len(self.indices)})", *body]
        if coverage == "returns":
            return [f"if not ({inside}):", "    return", *body]
        if coverage == "tested":
            return ["cuda.atomic.add(totals, 0, 1)", f"if {inside}:", *indented(body)][self.pick(0, 1) :]
        return body

    def barrier(self):
        return [
            "tile = cuda.shared.array(128, int64)",
            "lane = cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x",
            "tile[lane] = picks[i] + lane",
            "cuda.syncthreads()",
            "shared = tile[(lane + 1) % (cuda.blockDim.x * cuda.blockDim.y)] + tile[0]",
        ]

    def place_in_block(self):
        names = [
            f"cuda.{name}.{axis}"
            for name in ("threadIdx", "blockIdx", "blockDim", "gridDim")
            for axis in "xy"
        ]
        return [
            "shared = "
            + " + ".join(f"{7**n} * {name}" for n, name in enumerate(self.random.sample(names, 3)))
        ]
