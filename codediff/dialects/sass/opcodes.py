"""What each SASS opcode does."""

from codediff.dialects.base import opcode_table

OPCODES = opcode_table("""
[fp32]
FADD FADD32I | Adds two float32 values
FMUL FMUL32I | Multiplies two float32 values
FFMA FFMA32I | Computes a × b + c in float32, rounding once
FADD2 FMUL2 FFMA2 | Float32 arithmetic on two values at once
FMNMX FMNMX3 | Keeps the smaller or larger float32 value, as its predicate says
FSETP | Compares float32 values into a predicate
FSET | Compares float32 values into a register
FCMP | Picks one of two values by comparing a float32 with zero
RRO | Reduces an argument's range for MUFU
FSEL | Picks one of two float32 values by a predicate
FCHK | Tests whether a float32 division needs its slow path
FSWZADD | Adds float32 values across a group of four threads
[fp64]
DADD | Adds two float64 values
DMUL | Multiplies two float64 values
DFMA | Computes a × b + c in float64, rounding once
DSETP | Compares float64 values into a predicate
DSET | Compares float64 values into a register
DMNMX | Keeps the smaller or larger float64 value
[fp16]
HADD2 HADD2_32I | Adds pairs of 16-bit floats; with .F32 it widens one to float32
HMUL2 HMUL2_32I | Multiplies pairs of 16-bit floats
HFMA2 HFMA2_32I | Computes a × b + c on pairs of 16-bit floats; with -RZ, RZ it only loads a constant
HSETP2 HSET2 | Compares pairs of 16-bit floats
HMNMX2 VHMNMX | Keeps the smaller or larger of pairs of 16-bit floats
[integer]
IADD3 | Adds three integers; .X takes the carry of the lower half
IADD IADD32I VIADD | Adds two integers
IMAD | Computes a × b + c on integers; .WIDE gives 64 bits, .MOV only copies, .SHL shifts
IMUL IMUL32I | Multiplies two integers
IABS | Takes an integer's absolute value
IMNMX VIMNMX VIMNMX3 | Keeps the smaller or larger integer, as its predicate says
VIADDMNMX | Adds two integers, then keeps the smaller or larger of that and a third
ISET | Compares integers into a register
ICMP | Picks one of two values by comparing an integer with zero
XMAD | Computes a × b + c on 16-bit halves; three of them make a 32-bit product
BFE BFI | Extracts or inserts a field of bits
ISETP | Compares integers into a predicate; .EX extends the comparison to 64 bits
LEA ISCADD | Shifts an index left and adds a base, as addresses need
LOP3 | Applies any logic function of three inputs, given as a truth table
LOP LOP32I | Applies a bitwise and, or, or exclusive or
SHF | Shifts a pair of registers and keeps 32 bits
SHL SHR | Shifts an integer
POPC | Counts the bits that are set
FLO | Finds the highest bit that is set
BREV | Reverses the order of the bits
BMSK | Makes a run of set bits
SGXT | Extends the sign or zeros from a given bit
IDP IDP4A | Sums the products of packed small integers
VABSDIFF VABSDIFF4 | Takes the absolute difference of integers
[special]
MUFU | Approximates a reciprocal, root, exponential, logarithm or sine in the special-function unit
[tensor]
HMMA IMMA DMMA BMMA QMMA OMMA | Multiplies and accumulates small matrices across a warp, on tensor cores
HGMMA IGMMA QGMMA BGMMA | Starts a matrix multiply across four warps, on tensor cores
UTCBAR | Signals a barrier object when earlier matrix multiplies end
UTCHMMA UTCIMMA UTCQMMA UTCOMMA | Starts a matrix multiply whose sums stay in tensor memory
LDTM STTM UTCCP | Moves data to or from tensor memory
[convert]
F2F | Converts between float widths
F2FP | Converts floats to a narrower type and packs them
F2I F2IP | Converts a float to an integer
I2F I2FP | Converts an integer to a float
I2I I2IP | Converts between integer widths
FRND | Rounds a float to a whole number
[move]
MOV MOV32I | Copies a register or a constant
SEL | Picks one of two values by a predicate
PRMT | Picks four bytes out of two registers
S2R | Reads a special register, such as the thread's index
CS2R | Reads the clock, or zeroes a pair of registers
MOVM | Transposes a small matrix across a warp
LEPC | Takes an address in the code, to return to
[predicate]
PLOP3 PSETP | Applies a logic function to predicates
P2R | Packs predicates into a register
R2P | Unpacks a register into predicates
[uniform]
S2UR CS2UR | Reads a special register into one that the whole warp shares
R2UR | Copies a register into one that the whole warp shares
UP2UR UR2UP | Moves between the warp's shared predicates and registers
[global]
LDG | Loads from global memory
STG | Stores to global memory
LDGSTS | Copies from global to shared memory without waiting
UTMALDG UTMASTG UBLKCP UTMAREDG UBLKRED | Starts a bulk copy between global and shared memory
[shared]
LDS | Loads from shared memory
STS STAS | Stores to shared memory
LDSM | Loads small matrices from shared memory, across a warp
STSM | Stores small matrices to shared memory, across a warp
[local]
LDL | Loads from the thread's stack: a spilled register or a local array
STL | Stores to the thread's stack: a spilled register or a local array
[constant]
LDC | Loads from constant memory; bank 0 holds the kernel's arguments
ULDC LDCU | Loads from constant memory into a register that the whole warp shares
[generic]
LD | Loads through an address whose memory space is found at run time
ST | Stores through an address whose memory space is found at run time
[atomic]
ATOM ATOMG | Updates memory atomically and returns the old value
ATOMS | Updates shared memory atomically
RED REDG REDAS | Updates memory atomically and returns nothing
[texture]
TEX TLD TLD4 TXD TXQ TMML | Reads or queries a texture
SULD SUST SUATOM SURED | Reads or writes a surface
[control]
BRA JMP | Jumps to a label
BRX BRXU JMX JMXU | Jumps to an address held in a register
CALL CAL JCAL | Calls a function
RET | Returns from a function
EXIT KILL | Ends the thread
BPT | Traps: the kernel stops with an error
BSSY | Marks where the warp's threads will meet again after a branch
SSY PBK PCNT PRET | Notes where the warp's threads will go on after a branch, a loop or a call
SYNC BRK CONT | Goes on at the place that was noted for this branch or loop
BSYNC | Waits for the warp's threads to meet again; it is no block barrier
BREAK | Withdraws threads from a meeting point
BMOV | Saves or restores a meeting point's state
YIELD | Lets the warp's other threads run
NANOSLEEP | Pauses the thread
[barrier]
BAR | Waits for the threads of the block
[warp]
SHFL | Reads a register of another thread in the warp
VOTE VOTEU | Combines a predicate across the warp
MATCH | Finds the warp's threads that hold the same value
REDUX CREDUX | Reduces a value across the warp
WARPSYNC | Waits for the named threads of the warp
ELECT | Picks one thread of the warp
ENDCOLLECTIVE | Ends a stretch that the warp's threads run together
[nop]
NOP | Does nothing
[other]
MEMBAR FENCE | Orders this thread's memory accesses; it waits for no other thread
ERRBAR CGAERRBAR | Waits until earlier memory errors are reported
DEPBAR LDGDEPBAR | Waits for, or groups, earlier loads and copies
CCTL CCTLL UCCTL UTMACCTL | Flushes, invalidates or prefetches a cache
SYNCS ARRIVES | Operates on a barrier object in shared memory
WARPGROUP | Orders or waits for the matrix multiplies of four warps
UCGABAR_ARV UCGABAR_WAIT | Arrives at, or waits for, the cluster's barrier
B2R R2B | Moves a barrier's result or state
QSPC | Tests which memory space an address is in
ACQBULK | Waits for the grids that this one depends on
PREEXIT | Lets the grids that depend on this one start
UTMACMDFLUSH | Groups earlier bulk copies
USETMAXREG | Changes how many registers the warp owns
""")


def classify(opcode: str) -> tuple[str, str | None]:
    """An opcode's kind and description. A leading U marks the same operation on the uniform registers."""
    if opcode in OPCODES:
        return OPCODES[opcode]
    if opcode.startswith("U") and opcode[1:] in OPCODES:
        kind = OPCODES[opcode[1:]][0]
        return kind if kind in (
            "other",
            "warp",
        ) else "uniform", f"{OPCODES[opcode[1:]][1]} (once for the whole warp)"
    return "other", None
