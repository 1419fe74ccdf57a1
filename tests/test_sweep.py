"""A slice of the sweep."""

import pytest

from tests import sweep


@pytest.mark.parametrize("seed", range(10 * len(sweep.CHECKS)))
def test_a_random_problem(seed):
    sweep.check(seed)
