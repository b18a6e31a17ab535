"""Values for the edits that a search never tries on launches as small as the generator's."""


def coarsen(random, rank, block):
    """Any factors and layouts that the block allows. Most factors do not divide most grids."""
    factors = random.choice([(2,), (3,), (4,)] if rank == 1 else [(2, 2), (1, 2), (3, 1), (2, 4), (4, 1)])
    merge = [
        random.choice(["blocks", "neighbours", "strided"]) if size % factor == 0 else "blocks"
        for size, factor in zip(block, factors, strict=False)
    ]
    return {"factors": factors, "merge": merge}


def stage(random, rank, block):
    return random.choice([2, 3, 8])


def lanes(random, rank, block):
    return random.choice([2, 2, 4, 8])


def blocks(random, rank, block):
    return random.choice([1, 2, 3])


FORCED = {
    "coarsen": coarsen,
    "stage": stage,
    "split_loop": lanes,
    "private_atomics": blocks,
    "combine_atomics": blocks,
}
