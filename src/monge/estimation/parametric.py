"""The minimum Kantorovich estimator."""

from collections.abc import Callable

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike
from monge.core.iteration import Control, ProgressOption
from monge.estimation.search import Fit, concluded, minimise, transport_loss, with_gradient
from monge.geometry import Points


def fit(
    model: Callable[[Array], ArrayLike],
    start: ArrayLike,
    data: ArrayLike,
    masses: ArrayLike | None = None,
    *,
    eps: float = 0,
    metric: str = "euclidean",
    p: float = 2,
    tol: float = 1e-8,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Fit:
    """The minimum Kantorovich estimator: the parameters whose cloud `model(parameters)` is nearest to the data.

    The loss is W_p ** p, or with `eps` the Sinkhorn divergence. The model must be smooth and use the same noise in
    every call. Its derivative is taken by differences, which suits up to dozens of parameters; for more, use torch or
    JAX. The result is a local minimum near `start`.

    >>> noise = np.array([-1.0, 0.0, 1.0])
    >>> fit(lambda t: t[0] + t[1] * noise, [0, 1], [3, 5, 7]).parameters.round(4)
    array([5., 2.])
    """
    (first, style), eps = checks.finite("start", start), checks.number("eps", eps, zero=True)
    target = Points(data, metric=metric, p=p)

    def cloud(at: Array) -> Array:
        return checks.finite("the model's result", model(at.reshape(first.shape).copy()))[0]

    def objective(at: Array) -> tuple[float, Array]:
        value, slopes = with_gradient(
            lambda x: transport_loss(Points(x, target.x, metric=metric, p=p), None, masses, eps),
            cloud(at),
            1 if eps else p,
        )
        steps = 6e-6 * np.where((sizes := np.maximum(np.abs(at), np.abs(first.ravel()))) > 0, sizes, 1).clip(
            1e-3 * sizes.max(), None
        )
        return value, np.array([np.vdot(slopes, cloud(at + step) - cloud(at - step)) for step in np.diag(steps)]) / (
            2 * steps
        )

    with Control(tol, max_iter, progress) as control:
        parameters, value, error = minimise(objective, first.ravel(), control)
    return concluded((parameters.reshape(first.shape), value, error), style.merge(target.style), control)
