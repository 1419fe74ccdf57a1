"""Estimators for scikit-learn."""

import warnings
from typing import Any, Self

import numpy as np

from monge.barycenters.fixed import barycenter
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, align_columns
from monge.core.extras import require
from monge.geometry import Grid, Points, as_geometry
from monge.geometry.protocol import COLUMNS, ROWS
from monge.matrices.nearest import nearest
from monge.matrices.pairwise import pairwise
from monge.transport.solve import solve

require("sklearn", "sklearn", "monge.estimators")

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, OneToOneFeatureMixin, TransformerMixin  # noqa: E402
from sklearn.exceptions import ConvergenceWarning  # noqa: E402
from sklearn.utils import check_array, check_random_state  # noqa: E402
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data  # noqa: E402

FLOATS = [np.float64, np.float32]
NORMAL_POINTS = 1024
# The share of a centre's largest mass under which a bin is emptied, which keeps exact distances to it quick.
DUST = 1e-6


def _weights(name: str, given: ArrayLike | None, count: int) -> Array:
    if given is not None and (np.shape(given := np.asarray(given)) != (count,) or not given.any()):
        raise ValueError(f"{name} must have shape ({count},), not {given.shape}, and its weights must not all be zero")
    masses, total, _ = checks.masses(name, given, (count,))
    return masses / total


def _normal_sample(dimension: int) -> Array:
    from scipy.stats import norm, qmc

    return norm.ppf(qmc.Sobol(dimension, scramble=False).random(NORMAL_POINTS) + 0.5 / NORMAL_POINTS)


class TransportMap(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Moves samples, new ones too, onto a target distribution by the entropic map, as for domain adaptation.

    Args:
        eps: the weight of the entropy, in squared units of the features. By default it is a hundredth of the product
            of the two samples' standard deviations, so the map does not depend on their units.
        rho: relax the marginals, as in `solve`, where outliers or the shares of classes differ.
        tol: the error to reach.

    >>> source = np.linspace(0, 1, 200)[:, None]
    >>> TransportMap().fit(source, target=2 * source + 5).transform([[0.5]]).round(3)
    array([[6.]])
    """

    def __init__(self, eps: float | None = None, rho: float | None = None, tol: float = 1e-9) -> None:
        self.eps, self.rho, self.tol = eps, rho, tol

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(
        self, X: ArrayLike, y: Any = None, sample_weight: Any = None, *, target: Any = None, target_weight: Any = None
    ) -> Self:
        """`target` holds samples with the same features. With none, the target is the standard normal distribution."""
        x, names = validate_data(self, X, dtype=np.float64), getattr(self, "feature_names_in_", None)
        if (
            y is not None
            and target is None
            and np.ndim(y := np.asarray(y)) == 2
            and y.dtype.kind == "f"
            and len(y) != len(x)
        ):
            raise ValueError("y is for labels, which are not used; pass the samples to move onto as target=")
        target = align_columns("target", target, None if names is None else list(names))
        z = _normal_sample(x.shape[1]) if target is None else check_array(target, dtype=np.float64, copy=True)
        a, b = _weights("sample_weight", sample_weight, len(x)), _weights("target_weight", target_weight, len(z))
        spreads = [np.sqrt(w @ np.square(v - w @ v).sum(1)) for w, v in ((a, x), (b, z))]
        self.eps_ = checks.number("eps", float(0.01 * spreads[0] * spreads[1]) or 1.0 if self.eps is None else self.eps)
        # A shift of the source leaves a balanced plan as it is, and costs it digits.
        self.shift_ = b @ z - a @ x if self.rho is None else np.zeros(x.shape[1])
        result = solve(Points(x + self.shift_, z), a, b, eps=self.eps_, rho=self.rho, tol=self.tol)
        self.target_, self.log_weights_ = z[b > 0], result.g[b > 0] / self.eps_ + np.log(b[b > 0])
        return self

    def transform(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        x = validate_data(self, X, dtype=FLOATS, reset=False)
        operator = Points(x + self.shift_, self.target_).gibbs(self.eps_).rows
        return operator.mean(np.array(self.log_weights_), np.array(self.target_)).astype(x.dtype)


def _among(held: Array, values: Array, otherwise: float) -> Array:
    whole = np.full(held.shape + values.shape[1:], otherwise, values.dtype)
    whole[held] = values
    return whole


class BarycenterKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """k-means of histograms, one to a row, under the exact Wasserstein distance and with barycenters as centres.

    A row with no mass is in no cluster: its label is -1, and its distances are infinite.

    Args:
        n_clusters: how many.
        geometry: where the bins are, such as `Grid((28, 28))`. By default they lie on a line, one unit apart.
        eps: that of the barycenters, as in `barycenter`.
        n_init: the number of starts by k-means++, of which the best is kept.
        max_iter: the most rounds of each start.
        random_state: for the starts.
    """

    def __init__(
        self, n_clusters: int = 8, *, geometry: Any = None, eps: float | None = None, n_init: int = 1,
        max_iter: int = 100, random_state: Any = None,
    ) -> None:  # fmt: skip
        self.n_clusters, self.geometry, self.eps = n_clusters, geometry, eps
        self.n_init, self.max_iter, self.random_state = n_init, max_iter, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.input_tags.positive_only = "clusterer", True
        return tags

    def _read(self, X: ArrayLike, reset: bool) -> tuple[Any, Array, Array]:
        """The geometry, the rows that have mass at total 1, and which those are."""
        rows = validate_data(self, X, dtype=np.float64, reset=reset)
        check_non_negative(rows, type(self).__name__)
        geometry = Grid(rows.shape[1]) if self.geometry is None else as_geometry(self.geometry)
        if geometry.shape != (rows.shape[1],) * 2 or rows.shape[1] < 2:
            raise ValueError(
                f"X has n_features = {rows.shape[1]}, which must be over 1 and suit the geometry's {geometry.shape}"
            )
        if not (held := rows.any(1)).any():
            raise ValueError("X has no row with any mass")
        return geometry, rows[held] / rows[held].sum(1, keepdims=True), held

    def _seeds(self, geometry: Any, rows: Array, random: Any) -> Array:
        """Greedy k-means++: of a few draws for each seed, the one that lowers the total cost most."""
        seeds, costs = list[int](), np.full(len(rows), np.inf)
        for _ in range(self.n_clusters):
            odds = costs / costs.sum() if 0 < costs.sum() < np.inf else None
            draws = random.choice(len(rows), 2 + int(np.log(self.n_clusters)) if seeds else 1, p=odds)
            trials = np.minimum(costs, pairwise(geometry, rows[draws], rows) ** geometry.p)
            seeds.append(draws[best := trials.sum(1).argmin()])
            costs = trials[best]
        return rows[seeds]

    def _lloyd(self, geometry: Any, rows: Array, centres: Array) -> tuple[float, int, Array, Array]:
        """The centres are entropic, so a round need not lower the cost. It stops when the labels repeat."""
        before, seen = np.full(len(rows), -1), set()
        for rounds in range(checks.count("max_iter", self.max_iter) + 1):
            distances, labels = (field[:, 0] for field in nearest(geometry, rows, centres))
            if labels.tobytes() in seen:
                break
            if rounds == self.max_iter:
                warnings.warn(
                    f"the labels were still changing after max_iter={rounds}", ConvergenceWarning, stacklevel=3
                )
                break
            seen.add(labels.tobytes())
            for k in range(len(centres)):
                if not (members := labels == k).any():
                    centres[k], distances[distances.argmax()] = rows[distances.argmax()], 0
                elif (members != (before == k)).any():
                    inputs = rows[members].reshape(-1, *geometry.shapes[COLUMNS])
                    masses = barycenter(geometry, inputs, eps=self.eps).masses.reshape(geometry.shape[ROWS])
                    centres[k] = (masses := np.where(masses > DUST * masses.max(), masses, 0)) / masses.sum()
            before = labels
        return float((distances**geometry.p).sum()), rounds, labels, centres

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        (geometry, rows, held), random = self._read(X, True), check_random_state(self.random_state)
        if len(rows) < checks.count("n_clusters", self.n_clusters):
            raise ValueError(f"n_samples={len(rows)} is fewer than n_clusters={self.n_clusters}")
        starts = (self._seeds(geometry, rows, random) for _ in range(checks.count("n_init", self.n_init)))
        best = min((self._lloyd(geometry, rows, centres) for centres in starts), key=lambda found: found[0])
        self.inertia_, self.n_iter_, labels, self.cluster_centers_ = best
        self.labels_, self._n_features_out = _among(held, labels, -1), self.n_clusters
        return self

    def fit_predict(self, X: ArrayLike, y: Any = None) -> Array:
        return self.fit(X).labels_

    def transform(self, X: ArrayLike) -> Array:
        """The distance from each row to each centre."""
        check_is_fitted(self)
        geometry, rows, held = self._read(X, False)
        return _among(held, pairwise(geometry, rows, self.cluster_centers_), np.inf)

    def predict(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        geometry, rows, held = self._read(X, False)
        return _among(held, nearest(geometry, rows, self.cluster_centers_).indices[:, 0], -1)

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Minus the total cost from the rows to their centres."""
        check_is_fitted(self)
        geometry, rows, _ = self._read(X, False)
        return -float((nearest(geometry, rows, self.cluster_centers_).distances ** geometry.p).sum())
