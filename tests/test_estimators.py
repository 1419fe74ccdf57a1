import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import monge
from monge.estimators import BarycenterKMeans, TransportMap


@parametrize_with_checks([TransportMap(), BarycenterKMeans(2)])
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


def test_new_points_follow_the_map_between_gaussians(random):
    matrix, (x, z) = np.array([[2, 0.5], [0.5, 1]]), random.normal(size=(2, 3000, 2))
    source, target = pd.DataFrame(x, columns=["u", "v"]), pd.DataFrame(z @ matrix + [1e4, 0], columns=["u", "v"])
    fitted, new = TransportMap().fit(source, target=target[["v", "u"]]), pd.DataFrame([[0.5, -0.5]], columns=["u", "v"])
    assert fitted.transform(new) == approx(new.values @ matrix + [1e4, 0], abs=0.15)
    assert TransportMap().fit_transform(random.random((2000, 2))).std(0) == approx([1, 1], abs=0.05)


def test_domain_adaptation(random):
    labels = np.arange(400) % 2
    old, new = random.normal(0, 0.3, (2, 400, 2)) + labels[:, None] * [2, 0]
    new = 3 * new + [9, -5]
    assert LogisticRegression().fit(old, labels).score(new, labels) < 0.6
    assert LogisticRegression().fit(TransportMap().fit_transform(old, target=new), labels).score(new, labels) > 0.97


def test_k_means_finds_groups_that_do_not_overlap_bin_by_bin(random):
    labels, rows = np.arange(45) % 3, np.zeros((45, 20, 20))
    places = np.array([[3, 3], [3, 16], [16, 9]])[labels] + random.integers(-2, 3, (45, 2))
    rows[np.arange(45), *places.T], rows = 5, rows.reshape(45, -1)
    model = BarycenterKMeans(3, geometry=monge.Grid((20, 20)), random_state=0).fit(rows)
    assert adjusted_rand_score(labels, model.labels_) == 1
    assert np.array_equal(model.predict(rows), model.labels_)
    assert model.inertia_ == approx(np.square(model.transform(rows).min(1)).sum()) == -model.score(rows)
    centres = model.cluster_centers_ @ monge.Grid((20, 20)).points.x
    assert centres == approx(np.array([places[model.labels_ == k].mean(0) for k in range(3)]), abs=0.1)
    assert model.predict([0 * rows[0], rows[0]]).tolist() == [-1, model.labels_[0]]
    with pytest.raises(ValueError, match="Negative"):
        model.predict(-rows)
