"""A slice of the random programs. `programs.py` runs any number of them."""

import programs
import pytest


@pytest.mark.parametrize("first", range(0, 120, 10))
def test_random_programs_give_pythons_answers(first):
    seeds = range(first, first + 10)
    assert programs.verdicts(seeds, level=3 if first % 40 == 0 else 0) == dict.fromkeys(seeds)
