"""φ-divergences, which compare masses bin by bin, and their dual forms."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from monge.autodiff.call import loss
from monge.autodiff.gradients import Differentiable, Gradients
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, merge_styles

# Derivatives are taken at ratios within this factor of 1, so that empty bins give finite gradients.
EXTREME = 1e15


class Entropy(NamedTuple):
    """A convex function φ on arrays of ratios from 0 up, with φ(1) = 0, and the limit of φ(t) / t.

    Gradients of `phi_divergence` need its `derivative`. `best_ratio(f)` maximises f t - φ(t); None searches.
    """

    phi: Callable[[Array], Array]
    slope: float
    derivative: Callable[[Array], Array] | None = None
    best_ratio: Callable[[Array], Array] | None = None


def _t_log_t(t: Array) -> Array:
    return t * np.log(t + (t == 0))


_NAMED = {
    "kl": Entropy(lambda t: _t_log_t(t) - (t - 1), math.inf, np.log, np.exp),
    "total_variation": Entropy(lambda t: np.abs(t - 1), 1, lambda t: np.sign(t - 1), lambda f: 1.0 * (f >= -1)),
    "hellinger": Entropy(lambda t: (np.sqrt(t) - 1) ** 2, 1, lambda t: 1 - t**-0.5, lambda f: (1 - f) ** -2.0),
    "chi2": Entropy(lambda t: (t - 1) ** 2, math.inf, lambda t: 2 * (t - 1), lambda f: np.maximum(1 + f / 2, 0)),
    "jensen_shannon": Entropy(
        lambda t: (t * np.log((2 * t + (t == 0)) / (1 + t)) + np.log(2 / (1 + t))) / 2,
        math.log(2) / 2,
        lambda t: np.log(2 * t / (1 + t)) / 2,
        lambda f: 1 / (2 * np.exp(-2 * f) - 1),
    ),
}


def _entropy(phi: str | Entropy) -> Entropy:
    if not isinstance(phi, Entropy) and not (isinstance(phi, str) and phi in _NAMED):
        raise ValueError(f"phi must be one of {', '.join(_NAMED)} or an Entropy, not {phi!r}")
    return phi if isinstance(phi, Entropy) else _NAMED[phi]


def _at(function: Callable[[Array], Array], ratios: Array) -> Array:
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        values = np.asarray(function(ratios), float)
    if np.isnan(values).any():
        raise ValueError(f"phi is NaN at {ratios[np.isnan(values)][0]:g}; it must give its limit there")
    return values


def _read(name: str, values: ArrayLike) -> tuple[Array, Style]:
    array, style = checks.finite(name, values)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} must have its bins along its last axis, not shape {array.shape}")
    return array, style


def _add(gradients: Gradients, name: str, like: Array, gradient: Array) -> None:
    """Sum over the axes along which the argument was broadcast."""
    gradient = gradient.sum(tuple(range(gradient.ndim - like.ndim)))
    gradients.arrays[name] = gradient.sum(tuple(k for k, n in enumerate(like.shape) if n == 1), keepdims=True)


def _leading(*names: str) -> Callable[..., checks.Shape]:
    return lambda call: np.broadcast_shapes(*(np.shape(call.outline.get(name, 0))[:-1] for name in names))


@loss(_leading("a", "b"))
def phi_divergence(a: ArrayLike, b: ArrayLike, *, phi: str | Entropy = "kl") -> Differentiable:
    """Σ b φ(a / b) over the last axis, plus φ's slope at infinity times the mass of a where b is empty.

    It takes no geometry, and masses as they are. `phi` is "kl" (t log t - t + 1), "total_variation" (abs(t - 1)),
    "hellinger" ((√t - 1)²), "chi2" ((t - 1)²), "jensen_shannon" (the mean KL to the midpoint), or an `Entropy`.

    >>> float(phi_divergence([1, 0, 2], [0.5, 0.5, 0], phi="total_variation"))
    3.0
    """
    entropy, (first, style), (second, other_style) = _entropy(phi), _read("a", a), _read("b", b)
    for name, masses in ("a", first), ("b", second):
        checks.refuse_where(name, masses, masses < 0, "masses must not be negative")
    checks.flatten("b", second, first.shape[-1:])
    checks.batch_shape(a=first.shape[:-1], b=second.shape[:-1])
    p, q = np.broadcast_arrays(first, second)
    alone = (p * 1e-300 >= q) & (p > 0)
    ratios = np.divide(p, q, out=np.ones(p.shape), where=(q > 0) & ~alone)
    terms = np.where(alone, entropy.slope * np.where(alone, p, 1), q * _at(entropy.phi, ratios))

    def pull(cotangent: Array, gradients: Gradients) -> None:
        if entropy.derivative is None:
            raise NotImplementedError("a gradient needs the Entropy's derivative")
        near = np.clip(np.where(alone, EXTREME, ratios), 1 / EXTREME, EXTREME)
        slopes = _at(entropy.derivative, near)
        _add(gradients, "a", first, cotangent[..., None] * slopes)
        _add(gradients, "b", second, cotangent[..., None] * (_at(entropy.phi, near) - near * slopes))

    return Differentiable(merge_styles(style, other_style).wrap(terms.sum(-1)), pull)


def _searched_ratio(entropy: Entropy, f: Array) -> Array:
    """Ternary search over the log of the ratio."""
    low, high = np.full(f.shape, -40.0), np.full(f.shape, 200.0)
    for _ in range(70):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        gains = [f * np.exp(place) - _at(entropy.phi, np.exp(place)) for place in (left, right)]
        rising = (gains[0] < gains[1]) | ((gains[0] == gains[1]) & (right < 0))
        low, high = np.where(rising, left, low), np.where(rising, high, right)
    return np.exp(low)


@loss(_leading("on_a", "on_b", "a", "b"))
def phi_dual(
    on_a: ArrayLike,
    on_b: ArrayLike,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    phi: str | Entropy = "kl",
) -> Differentiable:
    """<f, a> - <φ*(f), b>, from a function's values on the bins or samples of a and of b. Masses default to uniform.

    It is a lower bound on `phi_divergence`, and equals it for f = φ'(a / b). f must not exceed φ's slope at infinity.

    >>> float(phi_dual([1, -1], [1, -1], [1, 0], [0.5, 0.5], phi="total_variation"))
    1.0
    """
    entropy, (f, f_style), (g, g_style) = _entropy(phi), _read("on_a", on_a), _read("on_b", on_b)
    (p, _, p_style), (q, _, q_style) = checks.masses("a", a, f.shape[-1:]), checks.masses("b", b, g.shape[-1:])
    shape = checks.batch_shape(on_a=f.shape[:-1], on_b=g.shape[:-1], a=p.shape[:-1], b=q.shape[:-1])
    for name, values in ("on_a", f), ("on_b", g):
        checks.refuse_where(name, values, values > entropy.slope, f"it must be at most phi's slope, {entropy.slope:g}")
    ratios = np.minimum(_at(entropy.best_ratio, g), 1e300) if entropy.best_ratio else _searched_ratio(entropy, g)
    checks.refuse_where("on_b", g, (ratios >= 1e300) | (ratios < 0), "it is too large for the conjugate of phi")
    conjugates = g * ratios - _at(entropy.phi, ratios)

    def pull(cotangent: Array, gradients: Gradients) -> None:
        for name, like, found in ("on_a", f, p), ("on_b", g, -q * ratios), ("a", p, f), ("b", q, -conjugates):
            _add(gradients, name, like, np.broadcast_to(cotangent[..., None] * found, shape + like.shape[-1:]))

    style = merge_styles(f_style, g_style, p_style, q_style)
    return Differentiable(style.wrap(np.vecdot(f, p) - np.vecdot(conjugates, q)), pull)
