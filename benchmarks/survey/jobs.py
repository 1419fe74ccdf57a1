"""Each job is monge's call and its peers', on a pair of inputs. Where both give a number, they must agree."""

import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import lap
import numpy as np
import ot
from scipy import sparse, stats
from scipy.optimize import linear_sum_assignment
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist
from scipy.special import kl_div
from skimage.exposure import match_histograms
from sklearn.cluster import KMeans

import monge
from benchmarks.survey.inputs import clouds, gaussians, images, lines
from monge import Grid, Points, estimation, flows, gaussian, quantum

LONG = {"numItermax": 10**9}


class Job(NamedTuple):
    inputs: Callable
    sizes: Sequence[int]
    ours: Callable
    peers: Sequence[Callable] = ()
    # Whether the result is an objective, which may be lower than the peer's.
    minimises: bool = False


def even(x):
    return np.full(len(x), 1 / len(x))


def blur(x, y):
    """A hundredth of the mean cost between the clouds when they are centred."""
    return 0.01 * float(np.asarray(x).var(0).sum() + np.asarray(y).var(0).sum())


def costs(x, y, metric="sqeuclidean"):
    return cdist(x, y, metric)


def cells(a):
    return np.indices(a.shape).reshape(2, -1).T.astype(float)


def occupied(a, b):
    return a[a > 0], b[b > 0], costs(cells(a)[a.ravel() > 0], cells(b)[b.ravel() > 0])


def pot_entropic(method, x, y):
    matrix, eps, (a, b) = costs(x, y), blur(x, y), map(even, (x, y))
    plan = ot.sinkhorn(a, b, matrix, eps, method, stopThr=1e-6 / np.sqrt(len(b)), **LONG)
    kl = plan[plan > 0] @ np.log(plan[plan > 0] * plan.size)
    return (
        np.vdot(plan, matrix) + eps * kl
        if np.abs(plan.sum(0) - b).sum() + np.abs(plan.sum(1) - a).sum() < 1e-5
        else np.nan
    )


def pot_divergence(x, y):
    eps = blur(x, y)
    return sum(
        w * ot.solve(costs(u, v), reg=eps, max_iter=10**9, tol=1e-7).value
        for w, u, v in ((1, x, y), (-0.5, x, x), (-0.5, y, y))
    )


def pot_unbalanced(x, y):
    """POT's own `value` is not this objective under its Sinkhorn method."""
    matrix, eps = costs(x, y), blur(x, y)
    plan = ot.solve(matrix, reg=eps, unbalanced=100 * eps, method="sinkhorn", max_iter=10**6).plan
    penalties = kl_div(plan.sum(1), even(x)).sum() + kl_div(plan.sum(0), even(y)).sum()
    return np.vdot(plan, matrix) + eps * (kl_div(plan, 1 / plan.size).sum() + 100 * penalties)


def gradient(function, x):
    if isinstance(x, np.ndarray):
        return monge.grad(function, x)
    if hasattr(x, "requires_grad_"):
        return function(x.clone().requires_grad_()).backward()
    return sys.modules["jax"].grad(function)(x)


def matching(x, y, rows, columns):
    return np.square(np.asarray(x)[np.asarray(rows)] - np.asarray(y)[np.asarray(columns)]).sum()


def spread(x, y, points):
    return sum(monge.wasserstein(Points(points, z)) ** 2 for z in (x, y))


def box(x):
    """A density of 8 cells a side, around the points."""
    x = np.asarray(x)
    return Grid((8, 8, 8), spacing=np.ptp(x, axis=0) / 7, origin=x.min(0)), 1.0 + np.indices((8, 8, 8)).sum(0)


def terrain(a):
    return monge.Mesh(np.column_stack([cells(a), a.ravel() / a.max()]), Delaunay(cells(a)).simplices, distance="heat")


def roads(a):
    index = np.arange(len(a) ** 2).reshape(a.shape)
    ends = np.append(index[:-1], index[:, :-1]), np.append(index[1:], index[:, 1:])
    return monge.Graph(sparse.coo_array((1 + ends[0] % 7 / 7, ends), (index.size,) * 2), p=1)


def states(covs):
    return covs / covs.diagonal(0, 1, 2).sum(1)[:, None, None]


CLOUD, SLOW_CLOUD, IMAGE, LINE = (30, 1000, 10_000), (30, 200, 2000), (12, 64, 200), (30, 100_000, 1_000_000)

JOBS = {
    "wasserstein": Job(
        clouds,
        CLOUD,
        lambda x, y: monge.wasserstein(Points(x, y)) ** 2,
        [lambda x, y: ot.emd2([], [], costs(x, y), **LONG)],
    ),
    "wasserstein, p=1": Job(
        clouds,
        CLOUD,
        lambda x, y: monge.wasserstein(Points(x, y, p=1)),
        [lambda x, y: ot.emd2([], [], costs(x, y, "euclidean"), **LONG)],
    ),
    "solve, a matrix": Job(
        clouds,
        (30, 400, 4000),
        lambda x, y: monge.solve(costs(x, y)).value,
        [lambda x, y: ot.emd2([], [], costs(x, y), **LONG)],
    ),
    "solve, partial": Job(
        clouds,
        CLOUD,
        lambda x, y: monge.solve(Points(x, y), mass=0.6).value,
        [lambda x, y: ot.partial.partial_wasserstein2(even(x), even(y), costs(x, y), 0.6, **LONG)],
    ),
    "solve, unbalanced": Job(clouds, SLOW_CLOUD, lambda x, y: monge.solve(Points(x, y), rho=100 * blur(x, y))),
    "solve, entropic": Job(
        clouds,
        CLOUD,
        lambda x, y: monge.solve(Points(x, y), eps=blur(x, y)).value,
        [lambda x, y: pot_entropic("sinkhorn", x, y), lambda x, y: pot_entropic("sinkhorn_log", x, y)],
    ),
    "solve, entropic and unbalanced": Job(
        clouds,
        CLOUD,
        lambda x, y: monge.solve(Points(x, y), eps=blur(x, y), rho=100 * blur(x, y)).value,
        [pot_unbalanced],
    ),
    "assign": Job(
        clouds,
        CLOUD,
        lambda x, y: matching(x, y, *monge.assign(Points(x, y))),
        [lambda x, y: matching(x, y, *linear_sum_assignment(costs(x, y))), lambda x, y: lap.lapjv(costs(x, y))[0]],
    ),
    "sinkhorn_divergence": Job(
        clouds, CLOUD, lambda x, y: monge.sinkhorn_divergence(Points(x, y), eps=blur(x, y)), [pot_divergence]
    ),
    "grad": Job(clouds, CLOUD, lambda x, y: gradient(lambda z: monge.solve(Points(z, y), eps=blur(x, y)).cost, x)),
    "mmd": Job(
        clouds,
        CLOUD,
        lambda x, y: monge.mmd(Points(x, y)),
        [lambda x, y: sum(w * costs(u, v, "euclidean").mean() for w, u, v in ((2, x, y), (-1, x, x), (-1, y, y)))],
    ),
    "sliced_wasserstein": Job(
        clouds,
        CLOUD,
        lambda x, y: [monge.sliced_wasserstein(Points(x, y))],
        [lambda x, y: ot.sliced_wasserstein_distance(x, y, n_projections=100)],
    ),
    "gromov_wasserstein": Job(
        clouds,
        SLOW_CLOUD,
        lambda x, y: monge.gromov_wasserstein(Points(x), Points(y)).value,
        [lambda x, y: ot.gromov.gromov_wasserstein2(costs(x, x), costs(y, y))],
        True,
    ),
    "gromov_wasserstein, p=1": Job(
        clouds,
        (10, 100, 1000),
        lambda x, y: monge.gromov_wasserstein(Points(x, p=1), Points(y, p=1)).value,
        [lambda x, y: ot.gromov.gromov_wasserstein2(costs(x, x, "euclidean"), costs(y, y, "euclidean"))],
        True,
    ),
    "gromov_barycenter": Job(
        clouds,
        (10, 30, 300),
        lambda x, y: monge.gromov_barycenter([Points(x), Points(y)], size=len(x)),
        [
            lambda x, y: ot.gromov.gromov_barycenters(
                len(x), [costs(x, x), costs(y, y)], tol=1e-5, stop_criterion="loss", random_state=0
            )
        ],
    ),
    "free_barycenter": Job(
        clouds,
        CLOUD,
        lambda x, y: spread(x, y, monge.free_barycenter([x, y], size=len(x)).points),
        [lambda x, y: spread(x, y, ot.lp.free_support_barycenter([x, y], [even(x), even(y)], x))],
        True,
    ),
    "pairwise": Job(
        clouds,
        (10, 100, 1000),
        lambda x, y: monge.pairwise(None, [x, y, x[::2], y[::2]]).sum(),
        [
            lambda x, y: (
                2
                * sum(
                    ot.emd2([], [], costs(u, v), **LONG) ** 0.5
                    for z in [[x, y, x[::2], y[::2]]]
                    for k, u in enumerate(z)
                    for v in z[:k]
                )
            )
        ],
    ),
    "nearest": Job(
        clouds,
        (10, 100, 1000),
        lambda x, y: monge.nearest(None, [x], [y[k:] for k in range(8)]).distances.sum(),
        [lambda x, y: min(ot.emd2([], [], costs(x, y[k:]), **LONG) for k in range(8)) ** 0.5],
    ),
    "flat_norm": Job(clouds, SLOW_CLOUD, lambda x, y: monge.flat_norm(Points(x, y))),
    "dudley_norm": Job(clouds, SLOW_CLOUD, lambda x, y: monge.dudley_norm(Points(x, y))),
    "witness": Job(clouds, SLOW_CLOUD, lambda x, y: monge.witness(Points(x, y))),
    "wasserstein_fisher_rao": Job(
        clouds, SLOW_CLOUD, lambda x, y: monge.wasserstein_fisher_rao(Points(x, y), rho=100 * blur(x, y))
    ),
    "c_transform": Job(
        clouds,
        CLOUD,
        lambda x, y: monge.c_transform(Points(x, y), y[:, 0]).sum(),
        [lambda x, y: (costs(x, y) - y[:, 0]).min(1).sum()],
    ),
    "legendre_transform": Job(
        clouds,
        CLOUD,
        lambda x, y: monge.legendre_transform(x, x[:, 0], y).sum(),
        [lambda x, y: (y @ x.T - x[:, 0]).max(1).sum()],
    ),
    "semidiscrete": Job(clouds, SLOW_CLOUD, lambda x, y: monge.semidiscrete(*box(x), y)),
    "semidiscrete_sampled": Job(
        clouds,
        (10, 30, 300),
        lambda x, y: monge.semidiscrete_sampled(lambda count, random: random.normal(size=(count, 3)), y),
    ),
    "Quantiles": Job(clouds, SLOW_CLOUD, lambda x, y: monge.Quantiles(y[:, :2])),
    "quantize": Job(
        clouds, CLOUD, lambda x, y: monge.quantize(Points(y), size=8), [lambda x, y: KMeans(8, random_state=0).fit(y)]
    ),
    "pooled_mean, pad": Job(clouds, CLOUD, lambda x, y: (monge.pooled_mean([x, y]), monge.pad([x, y]))),
    "glue, split_permutations": Job(
        clouds,
        (10, 30, 300),
        lambda x, y: monge.split_permutations(
            monge.glue(*(monge.solve(Points(*pair)).plan for pair in ((x, y[1:]), (y[1:], x)))).plan * len(x)
        ),
    ),
    "flows.particles": Job(
        clouds,
        SLOW_CLOUD,
        lambda x, y: flows.particles(flows.Loss(monge.sinkhorn_divergence, y, eps=blur(x, y)), x, time=1, steps=10),
    ),
    "flows.langevin": Job(
        clouds,
        CLOUD,
        lambda x, y: flows.langevin(
            flows.Potential(lambda z: np.square(z).sum(1), lambda z: 2 * z) + flows.Entropy(), x, time=1, steps=100
        ),
    ),
    "estimation.fit": Job(
        clouds, SLOW_CLOUD, lambda x, y: estimation.fit(lambda t: np.asarray(x) * t[0] + t[1:], [1, 0, 0, 0], y)
    ),
    "wasserstein, a line": Job(
        lines,
        LINE,
        lambda x, y: monge.wasserstein(Points(x, y, p=1)),
        [stats.wasserstein_distance, lambda x, y: ot.emd2_1d(x, y, metric="euclidean")],
    ),
    "cramer_distance": Job(
        lines, LINE, lambda x, y: monge.cramer_distance(Points(x, y)) * 2**0.5, [stats.energy_distance]
    ),
    "kolmogorov_smirnov": Job(
        lines,
        LINE,
        lambda x, y: monge.kolmogorov_smirnov(Points(x, y)),
        [lambda x, y: stats.ks_2samp(x, y, method="asymp").statistic],
    ),
    "quantile": Job(
        lines,
        LINE,
        lambda x, y: monge.quantile(y, [0.11, 0.71]).sum(),
        [lambda x, y: np.quantile(y, [0.11, 0.71], method="inverted_cdf").sum()],
    ),
    "monotone_map": Job(lines, LINE, monge.monotone_map, [match_histograms]),
    "wasserstein, images": Job(
        images,
        IMAGE,
        lambda a, b: monge.wasserstein(Grid(a.shape), a, b) ** 2,
        [lambda a, b: ot.emd2(*occupied(a, b), **LONG)],
    ),
    "wasserstein, a graph": Job(images, IMAGE, lambda a, b: monge.wasserstein(roads(a), a.ravel(), b.ravel())),
    "sinkhorn_divergence, images": Job(
        images, IMAGE, lambda a, b: monge.sinkhorn_divergence(Grid(a.shape), a, b, eps=4)
    ),
    "barycenter": Job(images, IMAGE, lambda a, b: monge.barycenter(Grid(a.shape), [a, b])),
    "barycenter, plain": Job(
        images,
        IMAGE,
        lambda a, b: monge.barycenter(Grid(a.shape, spacing=1 / (len(a) - 1)), [a, b], eps=4e-3, debias=False),
        [lambda a, b: ot.bregman.convolutional_barycenter2d(np.array([a, b]), 4e-3, stopThr=1e-4 / a.size)],
    ),
    "barycenter, unbalanced": Job(
        images, IMAGE, lambda a, b: monge.barycenter(Grid(a.shape), [a, 2 * b], rho=len(a) ** 2 / 10)
    ),
    "barycenter, exact": Job(
        images,
        (8, 16, 32),
        lambda a, b: monge.barycenter(Grid(a.shape), [a, b], eps=0),
        [lambda a, b: ot.lp.barycenter(np.column_stack([a.ravel(), b.ravel()]), costs(cells(a), cells(a)))],
    ),
    "barycenter, a mesh": Job(images, (12, 32, 100), lambda a, b: monge.barycenter(terrain(a), [a.ravel(), b.ravel()])),
    "brenier": Job(images, IMAGE, lambda a, b: monge.brenier(Grid(a.shape), a, b)),
    "brenier_barycenter": Job(images, IMAGE, lambda a, b: monge.brenier_barycenter(Grid(a.shape), [a, b])),
    "beckmann": Job(images, IMAGE, lambda a, b: monge.beckmann(Grid(a.shape, p=1), a, b)),
    "benamou_brenier": Job(images, (12, 32, 100), lambda a, b: monge.benamou_brenier(Grid(a.shape), a, b)),
    "push_forward": Job(
        images, IMAGE, lambda a, b: monge.push_forward(Grid(a.shape), a, (cells(a) ** 2 / len(a)).reshape(*a.shape, 2))
    ),
    "quantize, images": Job(
        images, IMAGE, lambda a, b: monge.quantize(Grid(a.shape), b, size=len(b), equal_masses=True)
    ),
    "flows.jko": Job(
        images,
        IMAGE,
        lambda a, b: flows.jko(flows.PorousMedium(), Grid(a.shape, spacing=1 / len(a)), a, time=0.01, steps=5),
    ),
    "estimation.mixture_weights": Job(
        images, (8, 16, 48), lambda a, b: estimation.mixture_weights(Grid(a.shape), [a, b], a + b.T)
    ),
    "estimation.barycentric_coordinates": Job(
        images, (8, 16, 48), lambda a, b: estimation.barycentric_coordinates(Grid(a.shape), [a, b], a + b)
    ),
    "estimation.dictionary": Job(images, (8, 16), lambda a, b: estimation.dictionary(Grid(a.shape), [a, b, a + b], 2)),
    "scale_matrix": Job(
        images,
        (12, 200, 2000),
        lambda a, b: monge.scale_matrix(b + 1e-3 * b.max()),
        [lambda a, b: ot.sinkhorn([], [], -np.log(b + 1e-3 * b.max()), 1, stopThr=1e-6 / len(b) ** 0.5)],
    ),
    "phi_divergence, phi_dual": Job(
        images, IMAGE, lambda a, b: (monge.phi_divergence(a.ravel(), b.ravel()), monge.phi_dual(a.ravel(), b.ravel()))
    ),
    "euclidean_mean, symmetric_kl_mean": Job(
        images, IMAGE, lambda a, b: (monge.euclidean_mean([a, b]), monge.symmetric_kl_mean([a, b], smoothing=1e-3))
    ),
    "transfer_color": Job(
        images,
        (12, 200, 700),
        lambda a, b: monge.transfer_color(*(np.dstack([c, c.T, c[::-1]]) / c.max() for c in map(np.asarray, (a, b)))),
    ),
    "gaussian.distance": Job(
        gaussians,
        (2, 50, 500),
        lambda m, s: gaussian.distance(m[0], s[0], m[1], s[1]),
        [lambda m, s: ot.gaussian.bures_wasserstein_distance(*m, *s)],
    ),
    "gaussian.map": Job(
        gaussians,
        (2, 50, 500),
        lambda m, s: gaussian.map(m[0], s[0], m[1], s[1]).matrix.trace(),
        [lambda m, s: ot.gaussian.bures_wasserstein_mapping(*m, *s)[0].trace()],
    ),
    "gaussian.barycenter": Job(
        gaussians,
        (2, 30, 300),
        lambda m, s: gaussian.barycenter(m, s)[1].trace(),
        [lambda m, s: ot.gaussian.bures_wasserstein_barycenter(m, s)[1].trace()],
    ),
    "gaussian.geodesic, gaussian.entropic": Job(
        gaussians,
        (2, 30, 300),
        lambda m, s: (gaussian.geodesic(m[0], s[0], m[1], s[1], 0.3), gaussian.entropic(m[0], s[0], m[1], s[1], eps=1)),
    ),
    "quantum.solve": Job(
        gaussians, (2, 5, 16), lambda m, s: quantum.solve(np.kron(*states(s)) * len(s[0]) ** 2, *states(s), eps=0.1)
    ),
    "quantum.scale_operator": Job(gaussians, (2, 10, 100), lambda m, s: quantum.scale_operator(states(s))),
}
