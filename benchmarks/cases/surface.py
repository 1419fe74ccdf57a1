"""Barycenters on the cortex. The error is the L1 distance to a reference solved far more tightly.

Both sides start from the same cost, so neither is charged for the geodesics, and POT is not for the dense heat kernel.
"""

from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.harness import Case, Contender


def mesh(distance, given):
    import monge

    return monge.Mesh(*given[:2], p=2 if distance == "heat" else 1, distance=distance)


def ours(distance, debias, given, tol, eps=None):
    import monge

    if distance == "heat":
        return lambda: monge.barycenter(mesh(distance, given), given[2], eps=eps, debias=debias, tol=tol).masses
    (surface := mesh(distance, given)).toarray()
    return lambda: monge.barycenter(surface, given[2], tol=tol).masses


def pot(distance, given, iterations):
    import ot

    if distance not in _dense:
        surface = mesh(distance, given).solved_as
        _dense[distance] = surface.costs_at(surface.neighbour_eps()), surface.neighbour_eps()
    inputs = np.ascontiguousarray(given[2].T)
    return lambda: ot.bregman.barycenter(inputs, *_dense[distance], numItermax=iterations, stopThr=0, warn=False)


_dense = {}


def reference(distance, given):
    return ours(distance, False, given, 1e-7)()


def distance_to(given, expected, masses):
    return np.abs(masses / masses.sum() - expected).sum()


def total_error(given, _, masses):
    return abs(masses.sum() - 1)


def warm_up():
    ours("heat", False, (*data.cortex()[:2], np.ones((2, 10242))), None)()


CASES = [
    *(
        Case(
            f"cortex, 16 inputs, {name}",
            data.cortex,
            distance_to,
            Contender("monge", partial(ours, distance, False)),
            [Contender("POT", partial(pot, distance), counts_iterations=True, compiles=False)],
            partial(reference, distance),
            speedup=10,
            also=[Contender("monge, debiased", partial(ours, distance, True))] if distance == "heat" else (),
        )
        for name, distance in (("heat", "heat"), ("geodesic p = 1", "geodesic"))
    ),
    Case(
        "cortex, 16 inputs, heat, 163,842 vertices, the same eps",
        partial(data.cortex, 2),
        total_error,
        Contender("monge", partial(ours, "heat", False, eps=18.2)),
        memory=4e9,
        warm_up=warm_up,
    ),
]
