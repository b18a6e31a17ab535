"""The mappings from the launch that a user asks for to the one that an edited binary needs."""

from codediff.model.geometry import Launch, Regrid, Reshape, chained


def numbers(words):
    return [int.from_bytes(word, "little") for word in words]


def test_a_grid_is_merged_split_or_capped():
    asked = Launch((7, 5, 3), (32, 4, 1), 64)
    mapping = Regrid((32, 2, 1), merged=(4, 1, 1), split=(1, 2, 1), most=(9, 99, 2))
    assert mapping.launch(asked) == Launch((2, 10, 2), (32, 2, 1), 64)
    assert numbers(mapping.parameters(asked)) == [7, 5, 3]
    assert not Regrid((32, 4, 1), split=(1, 2, 1)).fits(Launch((1, 40000, 1), (32, 4, 1)))


def test_a_later_mapping_starts_from_what_the_earlier_one_gives():
    steps = Regrid((16, 1, 1), merged=(2, 1, 1)), Reshape((64, 1, 1))
    whole, asked = chained(None, *steps), Launch((9, 1, 1), (16, 1, 1))
    assert whole.launch(asked) == Launch((2, 1, 1), (64, 1, 1))
    assert numbers(whole.parameters(asked)) == [9, 1, 1, 80, 1, 1]
    assert (whole.steps, whole.block, chained(None)) == (steps, (64, 1, 1), None)
