"""The classical means, for comparison. Each keeps either the geometry or the spread, where a barycenter keeps both."""

from typing import Any

import numpy as np

from monge.barycenters.inputs import read_weights
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, batch_indices, member_of, merge_styles, stack
from monge.geometry.clouds import read_clouds


def pooled_mean(clouds: Any, masses: Any = None, weights: ArrayLike | None = None) -> Any:
    """The weighted mean of the clouds' centres of mass: one point. The arguments are those of `free_barycenter`.

    >>> pooled_mean([[[0, 0], [2, 0]], [[5, 4]]])
    array([3., 2.])
    """
    given = read_clouds(clouds, masses)
    shares, style = read_weights(weights, len(given.points), "clouds")
    checks.batch_shape(clouds=given.batch_shape, weights=shares.shape[:-1])
    centres = [
        (m[..., None] * x).sum(-2) / m.sum(-1)[..., None] for x, m in zip(given.points, given.masses, strict=True)
    ]
    mean = sum(shares[..., s, None] * centre for s, centre in enumerate(centres))
    return given.style.merge(style).wrap(np.asarray(mean)[..., 0] if given.on_a_line else mean)


def _histograms(measures: ArrayLike, weights: ArrayLike | None) -> tuple[Array, Array, checks.Shape, Style]:
    values, _ = checks.finite("measures", measures)
    if values.ndim < 2:
        raise ValueError(f"measures must be a sequence of histograms, not an array of shape {values.shape}")
    flat, totals, style = checks.masses("measures", measures, values.shape[1:])
    shares, weight_style = read_weights(weights, len(flat))
    return flat / totals[:, None], shares, shares.shape[:-1] + values.shape[1:], merge_styles(style, weight_style)


def euclidean_mean(measures: ArrayLike, weights: ArrayLike | None = None) -> Any:
    """The weighted sum of the histograms (K, *shape), each scaled to total 1.

    >>> euclidean_mean([[2, 0], [1, 3]])
    array([0.625, 0.375])
    """
    histograms, shares, shape, style = _histograms(measures, weights)
    return style.wrap((shares @ histograms).reshape(shape))


def _jeffreys_centroid(histograms: Array, weights: Array) -> Array:
    """Nielsen (2013): a = mean / W(e^t mean / geometric mean), with t such that the total is 1."""
    from scipy.optimize import brentq
    from scipy.special import wrightomega

    mean, found = weights @ histograms, np.zeros(histograms.shape[1])
    used = mean > 0
    bare = (histograms == 0) & used & (weights > 0)[:, None]
    rule = "it is empty where another input is not, so every mean is infinitely far. Give smoothing, such as 1e-6"
    checks.refuse_where("measures", histograms, bare, rule)
    mean = mean[used]
    ratios = np.log(mean) - weights[weights > 0] @ np.log(histograms[weights > 0][:, used])
    level = brentq(lambda t: (mean / wrightomega(ratios + t)).sum() - 1, -ratios.max(), 2, xtol=1e-15)
    found[used] = mean / wrightomega(ratios + level)
    return found


def symmetric_kl_mean(measures: ArrayLike, weights: ArrayLike | None = None, *, smoothing: float = 0) -> Any:
    """The histogram a that minimises the weighted sum of KL(a | b) + KL(b | a) over the inputs b, each of total 1.

    The inputs must be empty in the same bins. `smoothing` first spreads that share of each one's mass over all bins.

    >>> symmetric_kl_mean([[1, 3], [3, 1]])
    array([0.5, 0.5])
    """
    histograms, shares, shape, style = _histograms(measures, weights)
    if (spread := checks.number("smoothing", smoothing, zero=True)) > 1:
        raise ValueError(f"smoothing is a share of the mass, so it must be at most 1, not {smoothing!r}")
    histograms, batch = (1 - spread) * histograms + spread / histograms.shape[1], shares.shape[:-1]
    found = [_jeffreys_centroid(histograms, member_of(shares, 1, index)) for index in batch_indices(batch)]
    return style.wrap(stack(found, batch).reshape(shape))
