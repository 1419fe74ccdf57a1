"""A slice of the sweep."""

import pytest

from tests import sweep

# Specks of mass, squeezed cells and density jumps for `semidiscrete`; a tiny space of one point for Gromov-Wasserstein.
HARD = 353, 1036, 1697, 1876, 2705, 575, 3357


@pytest.mark.parametrize("seed", [*range(10 * len(sweep.CHECKS)), *HARD])
def test_a_random_problem(seed):
    sweep.check(seed)
