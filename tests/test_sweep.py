"""A slice of the sweep."""

import pytest

from tests import sweep

HARD = {
    "specks of mass, squeezed cells and density jumps": (sweep.laguerre, 353, 1036, 1697, 1876, 2705, 76930),
    "a space of one point, and light outliers that a loose solve misses": (sweep.gromov, 575, 3357, 7925, 980),
    "measures equal up to rounding": (sweep.on_grids, 28895),
    "a grid whose lines only seem adjacent": (sweep.entropic, 129509),
    "partial potentials that drift by a constant": (sweep.batch, 10602, 20871, 22779),
    "bins too light for the simplex": (sweep.fisher_rao, 11880, 14477, 15395, 32238),
    "a nearly empty direction": (sweep.quantum, 33185),
    "a slope that rounds to nearly 1": (sweep.dual_norm, 35539),
    "a value that is all rounding": (sweep.free, 6882),
}


@pytest.mark.parametrize("seed", range(10 * len(sweep.CHECKS)))
def test_a_random_problem(seed):
    sweep.check(seed)


@pytest.mark.parametrize(("check", "seed"), [(check, seed) for check, *seeds in HARD.values() for seed in seeds])
def test_a_hard_problem(check, seed):
    check(sweep.Draw(seed))
