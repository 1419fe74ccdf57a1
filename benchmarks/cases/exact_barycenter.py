"""Exact and free-support barycenters. Each objective is recomputed with POT's exact solver.

The cases on the ellipses run if MONGE_ELLIPSES names the file ellipses.mat of hichamjanati/debiased-ot-barycenters.
Their error is the score of Altschuler and Boix-Adserà: the sum of the ten squared distances, on the unit square.
"""

import os
from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.harness import Case, Contender


def as_clouds(images):
    cells = np.indices(images.shape[1:], float).reshape(2, -1).T / images.shape[1]
    return [cells[row > 0] for row in images.reshape(len(images), -1)], [row[row > 0] / row.sum() for row in images]


def score(given, _, atoms):
    import ot

    (clouds, masses), (x, a) = given, atoms
    pairs = zip(clouds, masses, strict=True)
    return sum(ot.emd2(a / a.sum(), b, ot.dist(x, y), numItermax=10**9) for y, b in pairs)


def image_score(images, _, masses):
    (points,), (positive,) = as_clouds(np.maximum(masses, 0).reshape(1, *images.shape[1:]))
    return score(as_clouds(images), None, (points, positive))


def on_the_grid(images, eps):
    import monge

    return monge.barycenter(monge.Grid(images.shape[1:], spacing=1 / images.shape[1]), images, eps=eps)


def ours_fixed(eps, images, effort):
    return lambda: on_the_grid(images, eps).masses


def pot_fixed(images, effort):
    import ot

    cells = np.indices(images.shape[1:], float).reshape(2, -1).T
    return lambda: ot.lp.barycenter(images.reshape(len(images), -1).T, ot.dist(cells))


def lower_bound(images):
    result = on_the_grid(images, 0)
    print(f"  score {len(images) * result.value:.9f}, gap {len(images) * result.gap:.1e}")
    return len(images) * (result.value - result.gap)


def relative_gap(images, bound, masses):
    return abs(image_score(images, None, masses) / bound - 1)


def ours_free(given, effort):
    import monge

    def run():
        result = monge.free_barycenter(*given)
        return result.points, result.masses

    return run


def pot_free(size, given, iterations):
    """From the first cloud, or from points drawn from all. It stops by itself once the atoms stand still."""
    import ot

    clouds, masses = given
    pooled = np.concatenate(clouds)
    start = clouds[0] if size is None else pooled[np.random.default_rng(0).permutation(len(pooled))[:size]]
    ot.lp._barycenter_solvers.emd = partial(ot.emd, numItermax=10**9)  # its own cap would leave the plans unsolved
    return lambda: (ot.lp.free_support_barycenter(clouds, masses, start, numItermax=iterations), np.ones(len(start)))


def uniform_clouds(n):
    return data.unlike_clouds(n), [np.full(n, 1 / n)] * 5


def ellipses():
    from scipy.io import loadmat

    images = loadmat(os.environ["MONGE_ELLIPSES"])["ellipses"]
    return images / images.sum((1, 2), keepdims=True)


def ellipse_clouds():
    return as_clouds(ellipses())


CASES = [
    *(
        Case(
            f"exact barycenter, 10 digits {n}²",
            partial(data.digits, 10, n, 3),
            relative_gap,
            Contender("monge", partial(ours_fixed, 0)),
            [Contender("POT", pot_fixed, compiles=False)],
            lower_bound,
            1e-6,
            10,
        )
        for n in (14, 28)
    ),
    *(
        Case(
            f"free barycenter, 5 clouds of {n:,}",
            partial(uniform_clouds, n),
            score,
            Contender("monge", ours_free),
            [Contender("POT", partial(pot_free, None), iterations, compiles=False)],
            speedup=10,
            worse_counts=True,
        )
        for n, iterations in ((1000, [100]), (5000, [5, 100]))
    ),
]
if "MONGE_ELLIPSES" in os.environ:
    CASES += [
        Case(
            "ellipses, exact",
            ellipses,
            image_score,
            Contender("monge", partial(ours_fixed, 0)),
            (),
            lower_bound,
            0.26716,
        ),
        Case("ellipses, default", ellipses, image_score, Contender("monge", partial(ours_fixed, None)), goal=0.2675),
        Case(
            "ellipses, free support",
            ellipse_clouds,
            score,
            Contender("monge", ours_free),
            [Contender("POT", partial(pot_free, 1625), range(4, 40), compiles=False)],
            goal=0.26666,
            peer_goal=0.266695,
            speedup=5,
            worse_counts=True,
        ),
    ]
