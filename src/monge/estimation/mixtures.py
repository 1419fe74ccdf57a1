"""The weights of a mixture, by cutting planes."""

import math
from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, merge_styles
from monge.core.iteration import Control, ProgressOption
from monge.estimation.search import LONGEST, Fit, concluded, read_measures, transport_loss, with_gradient
from monge.geometry import as_geometry
from monge.geometry.protocol import COLUMNS, ROWS

# The share of the way from the best weights to the cutting planes' minimum at which the next plane is taken.
TOWARDS = 0.4


def mixture_weights(
    geometry: Any,
    atoms: ArrayLike | None,
    target: ArrayLike | None = None,
    *,
    eps: float = 0,
    tol: float = 1e-6,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Fit:
    """The weights of the mixture of known `atoms` (K, *shape) that is nearest to the target, under the loss of `fit`.

    With None for the atoms, each of the geometry's rows is one. The problem is convex, and `error` is the gap that
    cutting planes prove, as a share of the loss at equal weights.
    """
    from scipy.optimize import linprog

    geometry, eps = as_geometry(geometry, exact=eps == 0), checks.number("eps", eps, zero=True)
    (b, style), shape = read_measures("target", target, geometry.shapes[COLUMNS], 0), geometry.shapes[ROWS]
    if atoms is None and not eps:  # each bit of the target takes its nearest atom
        minima, (columns, rows, _) = geometry.cheapest(COLUMNS, np.zeros(geometry.shape[ROWS]), 1)
        shares = np.bincount(rows, b.ravel()[columns], geometry.shape[ROWS])
        return concluded(
            (shares, minima[b.ravel() > 0] @ b[b > 0], 0.0), style.merge(geometry.style), Control(tol, None, False)
        )
    parts, atom_style = read_measures(
        "atoms", np.eye(geometry.shape[ROWS]).reshape(-1, *shape) if atoms is None else atoms, shape, 1
    )
    count, planes = len(parts), []
    weights: Array = np.full(count, 1 / count)
    best, unit = (math.inf, weights), 0.0
    with Control(tol, max_iter, progress) as control:
        while True:
            value, slopes = with_gradient(
                lambda a: transport_loss(geometry, a, b, eps), np.tensordot(weights, parts, 1), 1 if eps else geometry.p
            )
            best, unit = (value, weights) if value < best[0] else best, unit or abs(value) or 1.0
            planes.append([*(value + parts.reshape(count, -1) @ slopes.ravel()) / unit, -1])
            bounds, options = [(0, 1)] * count + [(None, None)], {"primal_feasibility_tolerance": 1e-10}
            lowest = linprog(
                [0] * count + [1], planes, np.zeros(len(planes)), [[1] * count + [0]], [1], bounds, options=options
            )
            error, control.n_iter = max(0.0, best[0] / unit - lowest.fun), control.n_iter + 1
            control.tell(error, eps, 1 - 0.97**control.n_iter)
            if 0 < control.tol >= error or control.n_iter >= min(control.max_iter, LONGEST):
                break
            weights = best[1] + TOWARDS * (np.maximum(lowest.x[:-1], 0) - best[1])
    return concluded((best[1], best[0], error), merge_styles(style, atom_style, geometry.style), control)
