"""Losses on float32 tensors, forward and backward. The error is the gradient's, in norm, relative to a float64 one.

That comes from monge at a tolerance of 1e-9 for the divergence, and from plain NumPy for the energy.
"""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks import data
from benchmarks.harness import Case, Contender

BLUR = 0.05


def clouds(batch, n):
    return [
        cloud.reshape(*batch, n, 3).astype(np.float32) for cloud in data.clouds("unlike", n * int(np.prod(batch)), 3)
    ]


def gradient_of(loss, given):
    import torch

    def run():
        x = torch.from_numpy(given[0]).requires_grad_()
        loss(x, torch.from_numpy(given[1])).sum().backward()
        return x.grad.numpy()

    return run


def ours(given, tol):
    import monge

    return gradient_of(lambda x, y: monge.sinkhorn_divergence(monge.Points(x, y), eps=2 * BLUR**2, tol=tol), given)


def geomloss(backend, given, scaling):
    from geomloss import SamplesLoss

    return gradient_of(
        lambda x, y: 2 * SamplesLoss("sinkhorn", blur=BLUR, scaling=scaling, backend=backend)(x, y), given
    )


def our_energy(given, effort):
    import monge

    return gradient_of(lambda x, y: monge.mmd(monge.Points(x, y)), given)


def geomloss_energy(given, effort):
    from geomloss import SamplesLoss

    return gradient_of(lambda x, y: 2 * SamplesLoss("energy", backend="online")(x, y), given)


def energy_reference(given):
    x, y = (cloud.astype(float) for cloud in given)

    def directions(block, others):
        inverses = 1 / np.where((distances := cdist(block, others)) > 0, distances, np.inf)
        return (block * inverses.sum(1, keepdims=True) - inverses @ others) / len(others)

    return (
        np.concatenate([directions(block, y) - directions(block, x) for block in np.array_split(x, 100)]) * 2 / len(x)
    )


def relative_error(given, expected, gradient):
    return np.linalg.norm(gradient - expected) / np.linalg.norm(expected)


def divergence_case(name, batch, n, backend, speedup):
    return Case(
        f"gradient of the divergence, {name}, to 1%",
        partial(clouds, batch, n),
        relative_error,
        Contender("monge", ours, [1e-1, 3e-2, 1e-2, 3e-3, 1e-3]),
        [Contender(f"GeomLoss {backend}", partial(geomloss, backend), [0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99])],
        lambda given: ours([cloud.astype(float) for cloud in given], 1e-9)(),
        1e-2,
        speedup,
        also=[Contender("monge, default tol", ours)],
    )


CASES = [
    divergence_case("64 batches of 256 points", (64,), 256, "tensorized", 5),
    divergence_case("10,000 points in 3-D", (), 10_000, "multiscale", 20),
    Case(
        "gradient of the energy MMD, 20,000 points in 3-D",
        partial(clouds, (), 20_000),
        relative_error,
        Contender("monge", our_energy),
        [Contender("GeomLoss online", geomloss_energy)],
        energy_reference,
        1e-4,
        10,
    ),
]
