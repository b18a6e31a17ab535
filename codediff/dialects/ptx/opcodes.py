"""What each PTX opcode does. Arithmetic takes its kind from its type, and memory from its space."""

import functools

from codediff.dialects.base import opcode_table
from codediff.ir.ptx.opcodes import Mnemonic

OPCODES = opcode_table("""
[arithmetic]
add addc | Adds; addc takes a carry
sub subc | Subtracts; subc takes a borrow
mul mul24 | Multiplies; .lo, .hi and .wide choose the part of an integer product
mad madc mad24 | Computes a × b + c
fma | Computes a × b + c, rounding once
div | Divides, which ptxas expands into many instructions
rem | Takes the remainder of a division
abs | Takes the absolute value
neg | Negates
min | Keeps the smaller value
max | Keeps the larger value
copysign | Gives one value the sign of another
and | Bitwise or logical and
or | Bitwise or logical or
xor | Bitwise or logical exclusive or
not cnot | Bitwise or logical not
lop3 | Applies any logic function of three inputs, given as a truth table
shl | Shifts left
shr | Shifts right
shf | Shifts a pair of registers and keeps 32 bits
bfe | Extracts a field of bits
bfi | Inserts a field of bits
bfind clz | Finds the highest bit that is set
popc | Counts the bits that are set
brev | Reverses the order of the bits
dp4a dp2a | Sums the products of packed small integers
setp set | Compares two values
testp | Tests whether a float is finite, infinite or NaN
[special]
rcp | Takes the reciprocal
sqrt | Takes the square root
rsqrt | Takes the reciprocal of the square root
sin cos tanh | Approximates this function in hardware
ex2 | Approximates 2 to the power of a value
lg2 | Approximates the base-2 logarithm
[move]
mov | Copies a value, reads a special register, or packs and unpacks registers
selp slct | Picks one of two values by a condition
prmt | Picks four bytes out of two registers
[convert]
cvt | Converts between types
cvta | Converts between a generic address and one in a memory space
[memory]
ld ldu | Loads from memory, or from a parameter
st | Stores to memory, or to a parameter
ldmatrix stmatrix | Moves small matrices between shared memory and a warp's registers
cp | Copies between memory spaces without waiting
prefetch | Brings a line into a cache
[atomic]
atom | Updates memory atomically and returns the old value
red | Updates memory atomically and returns nothing
[tensor]
mma wmma | Multiplies and accumulates small matrices across a warp, on tensor cores
wgmma tcgen05 | Runs or orders a matrix multiply across several warps, on tensor cores
[texture]
tex tld4 txq suld sust | Reads or writes a texture or a surface
[control]
bra | Jumps to a label
brx | Jumps to one of a list of labels
call | Calls a function
ret | Returns from the function
exit | Ends the thread
trap brkpt | Stops the kernel with an error
[barrier]
bar barrier | Waits for the threads of the block; with .warp, of the warp
[warp]
shfl | Reads a register of another thread in the warp
vote | Combines a predicate across the warp
match | Finds the warp's threads that hold the same value
redux | Reduces a value across the warp
activemask | Tells which threads of the warp are running
elect | Picks one thread of the warp
[other]
membar fence | Orders this thread's memory accesses
mbarrier | Operates on a barrier object in shared memory
griddepcontrol | Waits for the grids that this one depends on, or lets its own dependents start
nanosleep | Pauses the thread
isspacep | Tests which memory space an address is in
""")


@functools.lru_cache(maxsize=4096)
def kind_of(mnemonic: Mnemonic) -> str:
    opcode, modifiers = mnemonic.opcode, mnemonic.modifiers
    kind = OPCODES.get(opcode, ("other",))[0]
    if kind == "memory":
        return {"const": "constant", "param": "constant"}.get(mnemonic.space, mnemonic.space)
    if kind == "barrier" and "warp" in modifiers:
        return "warp"
    if kind == "special" and "f64" in modifiers:
        return "fp64"
    if kind != "arithmetic":
        return kind
    last = modifiers[-1] if modifiers else ""
    if "f16" in last:
        return "fp16"
    return {"f32": "fp32", "f32x2": "fp32", "f64": "fp64", "pred": "predicate"}.get(last, "integer")
