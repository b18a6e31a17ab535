"""What the instructions in which a warp takes part give. Each array has a value for every thread that is there."""

import functools

import numpy as np

from codediff.ir.ptx.arithmetic import number

GARBAGE = 0xDEAD_BEEF_F00D_CAFE  # what a register holds before it is written
COMBINATIONS = {
    **{"add": np.add, "min": np.fmin, "max": np.fmax},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}


def collective(instruction, lanes, members, sources):
    """Its results. `members[a, b]` says whether thread b is in thread a's warp and mask."""
    words = instruction.modifiers

    def mask_of(chosen):
        return (chosen * (np.uint64(1) << lanes.astype(np.uint64))).sum(axis=1, dtype=np.uint64)

    match instruction.opcode:
        case "activemask":
            return [mask_of(members)]
        case "shfl":
            return _shuffled(words, lanes, members, *sources)
        case "vote":
            yes, no = (mask_of(members & (sources[0] == truth)) for truth in (1, 0))
            votes = {"ballot": yes, "any": yes != 0, "all": no == 0, "uni": (yes == 0) | (no == 0)}
            return [next(votes[word] for word in words if word in votes).astype(np.uint64)]
        case "match":
            equal = mask_of(members & (sources[0] == sources[0][:, None]))
            agree = (equal == mask_of(members)).astype(np.uint64)
            return [equal] if "any" in words else [equal * agree, agree]
        case "redux":
            combine = next(COMBINATIONS[word] for word in words if word in COMBINATIONS)
            values = number(sources[0], words[-1])
            return [np.array([functools.reduce(combine, values[row]) for row in members]).astype(np.uint64)]
    raise NotImplementedError(instruction.text)


def _shuffled(words, lanes, members, values, operand, control):
    """A value from a lane that does not take part is garbage."""
    operand, clamp, segment = (bits.astype(np.int64) & 31 for bits in (operand, control, control >> 8))
    first = lanes & segment
    limit = first | clamp & ~segment
    choices = {"up": lanes - operand, "down": lanes + operand, "bfly": lanes ^ operand}
    wanted = next((choices[word] for word in words if word in choices), first | operand & ~segment)
    is_inside = wanted >= limit if "up" in words else wanted <= limit
    is_source = members & (lanes == np.where(is_inside, wanted, lanes)[:, None])
    found = np.where(is_source.any(axis=1), values[is_source.argmax(axis=1)], np.uint64(GARBAGE))
    return [found, is_inside.astype(np.uint64)]
