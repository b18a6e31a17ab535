"""The variable through which an instrumented kernel and the worker talk."""

import enum

VARIABLE = "codediff_trace"
# Offsets into it.
STOPPED = 0  # 32 bits, set by a thread that left its arrays, trapped or ran out of time
MODE = 4  # 32 bits
PAGES = 8  # the address of a table that has, for each page of memory, the span of the buffer in it
DEADLINE = 16  # on the GPU's timer
HALF = 24  # 32 bits each: a factor, and the top bit that its product with a thread's number must have
HITS = 32  # a bit for each probe, to the variable's end

PAGE_BITS = 21
PAGE_COUNT = 2**17  # the table wraps around


class Mode(enum.IntFlag):
    STRICT = 0
    TRUSTING = 1  # for the user's own call, whose accesses and time are not questioned
    REVERSED = 2  # blocks and threads take each other's work, which shows a race
    SWEEP = 4  # in place of the kernel, its math routines run on numbers from their whole range
