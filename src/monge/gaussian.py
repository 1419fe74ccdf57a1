"""Closed forms between Gaussians, for the squared Euclidean cost. Covariances may be singular.

Everything is computed from factors F with F Fᵀ = cov, so no covariance is ever inverted. Leading axes are a batch.
"""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, merge_styles
from monge.core.iteration import Control, ProgressOption

__all__ = ["AffineMap", "Entropic", "barycenter", "distance", "entropic", "geodesic", "map"]

# Iterations without a new lowest error after which the barycenter gives up.
PATIENCE = 2000
# A squared distance under this share of the traces has lost too many digits as their difference.
CANCELLED = 1e-3


class AffineMap(NamedTuple):
    """x -> matrix @ x + offset. Call it on points (n, d)."""

    matrix: Any
    offset: Any

    def __call__(self, points: ArrayLike) -> Any:
        (x, style), (matrix, own), (offset, _) = (checks.finite("points", v) for v in (points, *self))
        return style.merge(own).wrap(x @ matrix.mT + (offset[..., None, :] if x.ndim > 1 else offset))


class Entropic(NamedTuple):
    value: Any
    cost: Any
    cross_covariance: Any  # of the source with the target, under the plan


def _read(names: tuple[str, str], mean: ArrayLike, cov: ArrayLike) -> tuple[Array, Array, Style]:
    """The mean, and a factor of the covariance. Plain numbers are a mean and a variance on the line."""
    (centre, mean_style), (matrix, style) = checks.finite(names[0], mean), checks.finite(names[1], cov)
    centre, matrix = np.atleast_1d(centre), matrix.reshape(1, 1) if matrix.ndim == 0 else matrix
    d, unit = centre.shape[-1], float(np.finfo(np.float32 if style.narrow else np.float64).eps)
    if matrix.shape[-2:] != (d, d) or d == 0:
        raise ValueError(f"{names[1]} has shape {matrix.shape}, but {names[0]} is in {d} dimensions")
    slack = max(1e-6, 100 * unit) * np.abs(matrix).max((-2, -1), keepdims=True)
    checks.refuse_where(names[1], matrix, np.abs(matrix - matrix.mT) > slack, "a covariance must be symmetric")
    matrix, style = (matrix + matrix.mT) / 2, merge_styles(mean_style, style)
    with contextlib.suppress(np.linalg.LinAlgError):  # the faster way, unless a direction may be rounding
        factor = np.linalg.cholesky(matrix)
        if (factor.diagonal(0, -2, -1) ** 2 > np.sqrt(unit) * matrix.diagonal(0, -2, -1)).all():
            return centre, factor, style
    values, vectors = np.linalg.eigh(matrix)
    if (values < -slack[..., 0] * d).any():
        raise ValueError(f"{names[1]} has the eigenvalue {values.min():.3g}: a covariance is positive semi-definite")
    # The root would blow rounding up to 1e-8. It is measured along each eigenvector, as scales may differ widely.
    noise = 4 * d * unit * np.einsum("...ik,...ij,...jk->...k", np.abs(vectors), np.abs(matrix), np.abs(vectors))
    roots = np.sqrt(np.where(values > np.maximum(noise, -2 * values[..., :1]), values, 0))
    return centre, vectors * roots[..., None, :] @ vectors.mT, style


def _read_pair(mean1: Any, cov1: Any, mean2: Any, cov2: Any) -> tuple[Array, Array, Array, Array, Style]:
    (x, first, style), (y, second, other) = _read(("mean1", "cov1"), mean1, cov1), _read(("mean2", "cov2"), mean2, cov2)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"mean1 is in {x.shape[-1]} dimensions and mean2 in {y.shape[-1]}")
    checks.batch_shape(mean1=x.shape[:-1], cov1=first.shape[:-2], mean2=y.shape[:-1], cov2=second.shape[:-2])
    return x, first, y, second, style.merge(other)


def _aligned(factor: Array, target: Array) -> Array:
    """The factor of the same covariance that lies nearest to `target`."""
    left, _, right = np.linalg.svd(factor.mT @ target)
    return factor @ left @ right


def _squared_norm(matrices: Array) -> Array:
    return np.square(matrices).sum((-2, -1))


def distance(mean1: ArrayLike, cov1: ArrayLike, mean2: ArrayLike, cov2: ArrayLike) -> Any:
    """W2: the root of the squared distance between the means plus the squared Bures distance.

    >>> float(distance(0, 1, 3, 25))
    5.0
    """
    x, first, y, second, style = _read_pair(mean1, cov1, mean2, cov2)
    shift, traces = np.square(x - y).sum(-1), _squared_norm(first) + _squared_norm(second)
    bures = traces - 2 * np.linalg.svd(first.mT @ second, compute_uv=False).sum(-1)
    if (shift + bures < CANCELLED * traces).any():
        bures = _squared_norm(first - _aligned(second, first))
    return style.wrap(np.sqrt(np.maximum(shift + bures, 0)))


def map(mean1: ArrayLike, cov1: ArrayLike, mean2: ArrayLike, cov2: ArrayLike) -> AffineMap:
    """The optimal map from the first Gaussian to the second. Its matrix is symmetric."""
    x, first, y, second, style = _read_pair(mean1, cov1, mean2, cov2)
    # With the factors F and G, and Gᵀ F = U S Vᵀ, the matrix is G U S⁻¹ Uᵀ Gᵀ.
    left, singular, _ = np.linalg.svd(second.mT @ first)
    inverses = np.divide(1, singular, out=np.zeros_like(singular), where=singular > 1e-14 * singular[..., :1])
    matrix = (second @ left) * inverses[..., None, :] @ (second @ left).mT
    image, wanted = matrix @ first, second @ second.mT
    if (_squared_norm(image @ image.mT - wanted) > 1e-10 * _squared_norm(wanted)).any():
        raise ValueError("no map exists: cov2 spreads in a direction where cov1 has nothing to send. Use `geodesic`")
    return AffineMap(style.wrap(matrix), style.wrap(y - (matrix @ x[..., None])[..., 0]))


def geodesic(mean1: ArrayLike, cov1: ArrayLike, mean2: ArrayLike, cov2: ArrayLike, t: ArrayLike) -> tuple[Any, Any]:
    """The mean and covariance at time t, from 0 to 1. The shape of t broadcasts with the batch."""
    x, first, y, second, style = _read_pair(mean1, cov1, mean2, cov2)
    times = checks.fractions("t", t)
    factor = first + times[..., None, None] * (_aligned(second, first) - first)
    return style.wrap(x + times[..., None] * (y - x)), style.wrap(factor @ factor.mT)


def entropic(mean1: ArrayLike, cov1: ArrayLike, mean2: ArrayLike, cov2: ArrayLike, *, eps: float) -> Entropic:
    """The `value` and `cost` that `solve` would give at this eps, and the Gaussian plan's cross-covariance."""
    x, first, y, second, style = _read_pair(mean1, cov1, mean2, cov2)
    quarter, (left, singular, right) = checks.number("eps", eps) / 4, np.linalg.svd(first.mT @ second)
    # Each pair of singular directions has its own correlation r, and information -log(1 - r²) / 2.
    divisors = np.hypot(singular, quarter) + quarter
    correlations, information = singular / divisors, np.log1p(singular**2 / (2 * quarter * divisors)).sum(-1) / 2
    cost = (
        np.square(x - y).sum(-1) + _squared_norm(first) + _squared_norm(second) - 2 * np.vecdot(singular, correlations)
    )
    cross = first @ left * correlations[..., None, :] @ right @ second.mT
    return Entropic(style.wrap(cost + eps * information), style.wrap(cost), style.wrap(cross))


def barycenter(
    means: ArrayLike,
    covs: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    tol: float = 1e-10,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> tuple[Any, Any]:
    """The mean and covariance of the barycenter of K Gaussians: means (K, d) and covs (K, d, d), or (K,) on the line.

    The factor is replaced by the mean of the inputs' factors aligned to it, until the covariance changes by under tol.
    """
    if np.ndim(means) == np.ndim(covs) == 1:
        means, covs = checks.finite("means", means)[0][:, None], checks.finite("covs", covs)[0][:, None, None]
    centres, factors, style = _read(("means", "covs"), means, covs)
    if centres.ndim < 2 or factors.shape[-3:-2] != centres.shape[-2:-1]:
        raise ValueError(f"means must be (K, d) and covs (K, d, d), not {centres.shape} and {factors.shape}")
    shares, totals, weight_style = checks.masses("weights", weights, centres.shape[-2:-1])
    shares, style = (shares / totals[..., None])[..., None], style.merge(weight_style)
    # The inputs' factors are all symmetric or all triangular, so their mean has the full rank of their sum.
    factor, lowest, waited = (shares[..., None] * factors).sum(-3), np.inf, 0
    with Control(tol, max_iter, progress) as control:
        while control.n_iter < control.max_iter and (tol == 0 or (lowest > tol and waited < PATIENCE)):
            old, factor = factor @ factor.mT, (shares[..., None] * _aligned(factors, factor[..., None, :, :])).sum(-3)
            error = float(np.sqrt(_squared_norm(factor @ factor.mT - old) / (_squared_norm(old) + 1e-300)).max())
            lowest, waited, control.n_iter = min(lowest, error), 0 if error < lowest else waited + 1, control.n_iter + 1
            control.tell(error, 0.0, 1.0 if error <= tol else np.log(min(1, lowest)) / np.log(max(tol, 1e-16)))
    result = style.wrap((shares * centres).sum(-2)), style.wrap(factor @ factor.mT)
    control.conclude(result, [lowest])
    return result
