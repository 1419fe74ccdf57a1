"""Barycenters of images and volumes. The error is the L1 distance to a reference solved far more tightly.

A debiased barycenter is determined only weakly at scales under the blur, so its difference from the reference is
first smoothed by the Gibbs kernel.
"""

from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks import data
from benchmarks.harness import Case, Contender


def ours(eps, debias, images, effort):
    import monge

    return lambda: monge.barycenter(monge.Grid(images.shape[1:]), images, eps=eps, debias=debias).masses


def pot(eps, debias, images, iterations):
    """On torch tensors, where POT is five times faster than on NumPy arrays. Its log domain is slower than OTT's."""
    import ot
    import torch

    solver = ot.bregman.convolutional_barycenter2d_debiased if debias else ot.bregman.convolutional_barycenter2d
    torch.set_flush_denormal(True)
    inputs, reg = torch.from_numpy(images), eps / (images.shape[1] - 1) ** 2
    return lambda: np.asarray(solver(inputs, reg, numItermax=iterations, stopThr=0, warn=False))


def ott(eps, debias, in_logs, images, iterations):
    import jax

    jax.config.update("jax_enable_x64", True)
    from ott.geometry.grid import Grid
    from ott.problems.linear.barycenter_problem import FixedBarycenterProblem
    from ott.solvers.linear.discrete_barycenter import FixedBarycenter

    class SymmetricGrid(Grid):
        is_symmetric = True  # OTT's own test cannot be traced

    jax.tree_util.register_pytree_node_class(SymmetricGrid)
    solver = FixedBarycenter(threshold=-1, max_iterations=iterations, lse_mode=in_logs, debiased=debias)

    @jax.jit
    def run(measures):
        grid = SymmetricGrid(grid_size=images.shape[1:], epsilon=eps / (images.shape[1] - 1) ** 2)
        return solver(FixedBarycenterProblem(grid, measures), jax.numpy.zeros_like(measures)).histogram

    flat = images.reshape(len(images), -1)
    compiled = run.lower(flat).compile()
    return lambda: np.asarray(compiled(flat)).reshape(images.shape[1:])


def pot_dense(eps, debias, images, iterations):
    import ot

    solver, cells = (
        ot.bregman.barycenter_debiased if debias else ot.bregman.barycenter,
        np.indices(images.shape[1:], float),
    )
    inputs, options = images.reshape(len(images), -1).T.copy(), {"numItermax": iterations, "stopThr": 0, "warn": False}
    return lambda: solver(inputs, ot.dist(cells.reshape(2, -1).T), eps, **options).reshape(images.shape[1:])


def geomloss(eps, images, steps):
    import torch
    from geomloss import ImagesBarycenter

    inputs, weights = torch.from_numpy(images).float()[None], torch.full((1, len(images)), 1 / len(images))
    blur = (eps / 2) ** 0.5 / images.shape[1]
    return lambda: ImagesBarycenter(inputs, weights, blur, scaling_N=steps, backward_iterations=0)[0, 0].numpy()


def reference(eps, debias, images):
    import monge

    # The debiased optimum is approached slowly by every method, so its reference is 10 times tighter, not 10,000.
    return monge.barycenter(
        monge.Grid(images.shape[1:]), images, eps=eps, debias=debias, tol=1e-5 if debias else 1e-8
    ).masses


def distance(blur, images, expected, masses):
    return np.abs(gaussian_filter(masses / masses.sum(dtype=float) - expected, blur / 2**0.5, mode="constant")).sum()


def image_case(name, images, n, blur, debias):
    eps, counted = blur**2, partial(Contender, counts_iterations=True)
    peers = [
        counted("POT on torch", partial(pot, eps, debias)),
        counted("OTT", partial(ott, eps, debias, False)),
    ]
    if blur < 0.05 * n:  # where the plain kernel can underflow
        peers.append(counted("OTT in logs", partial(ott, eps, debias, True)))
    if n < 64:
        peers.append(counted("POT, dense", partial(pot_dense, eps, debias)))
    elif debias:
        peers.append(Contender("GeomLoss", partial(geomloss, eps), [5, 50, 200, 800, 3200]))
    return Case(
        f"barycenter, {name} {n}², blur {blur:.3g} px, {'debiased' if debias else 'plain'}",
        images,
        partial(distance, blur if debias else 0),
        Contender("monge", partial(ours, eps, debias)),
        peers,
        partial(reference, eps, debias),
        speedup=20,
    )


def by_default(measures, effort):
    import monge

    return lambda: monge.barycenter(monge.Grid(measures.shape[1:]), measures)


def centre_error(measures, _, result):
    """The barycenter's centre of mass is the mean of the inputs'. This is the gap, as a share of the grid's width."""

    def centre(masses):
        return [masses.sum(tuple(set(range(masses.ndim)) - {k})) @ np.arange(n) / n for k, n in enumerate(masses.shape)]

    return np.abs(np.subtract(centre(result.masses), centre(measures.mean(0)))).max() if result.converged else np.inf


def large_case(name, measures, memory):
    def warm_up():
        by_default(data.shapes(128), None)()

    return Case(name, measures, centre_error, Contender("monge", by_default), goal=1e-4, memory=memory, warm_up=warm_up)


CASES = [
    image_case(f"4 {kind.__name__}", partial(kind, n), n, blur, debias)
    for debias in (False, True)
    for n in (128, 256)
    for kind, blur in ((data.shapes, 1), (data.photographs, 0.02 * n), (data.shapes, 0.06 * n))
] + [
    *(image_case("1,000 digits", partial(data.digits, 1000), 28, 1.5, debias) for debias in (False, True)),
    large_case("barycenter, 4 shapes 1024², default", partial(data.shapes, 1024), 2e9),
    large_case("barycenter, 4 photographs 1024², default", partial(data.photographs, 1024), 2e9),
    large_case("barycenter, 4 solids 128³, default", partial(data.solids, 128), 2e9),
    large_case("barycenter, 40 brain maps 91×109×91, default", partial(data.activations, 40), 4e9),
]
