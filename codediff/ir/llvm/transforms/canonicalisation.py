"""The passes that bring a compiler's own output into the form that the edits expect."""

from codediff.ir.llvm.core.graph import Function
from codediff.ir.llvm.transforms.canonical_loops import recognise_trip_counts
from codediff.ir.llvm.transforms.mem2reg import mem2reg
from codediff.ir.llvm.transforms.simplification import simplify
from codediff.ir.llvm.transforms.tail_duplication import expand_powers


def canonicalise(function: Function) -> None:
    for run in (mem2reg, recognise_trip_counts, simplify, expand_powers):
        run(function)
