"""A slice of the sweep."""

import pytest

from tests import sweep

# Specks of mass, squeezed cells and density jumps for `semidiscrete`. For Gromov-Wasserstein, a tiny space of one
# point, and light outliers that a loose solve misses. Then measures equal up to rounding, and a 2 × 3 × 2 grid.
HARD = 353, 1036, 1697, 1876, 2705, 76930, 575, 3357, 7925, 28895, 129509


@pytest.mark.parametrize("seed", [*range(10 * len(sweep.CHECKS)), *HARD])
def test_a_random_problem(seed):
    sweep.check(seed)
