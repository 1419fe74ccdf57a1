import pickle

import numpy as np
import pytest
from pytest import approx
from scipy.sparse import csr_array

import monge
from tests import reference


def check(result, costs, measures, weights):
    expected, slack = (
        reference.barycenter_program(costs, measures, weights),
        1e-9 * np.median(np.abs(costs[0]).min(1) + 1),
    )
    masses, shares = result.masses.ravel(), np.divide(weights, np.sum(weights))
    assert result.value == approx(expected, rel=1e-7, abs=slack)
    assert 0 <= result.gap <= 1e-6 * abs(expected) + slack
    assert (masses.sum(), masses.min() >= 0, result.eps, result.debiased) == (approx(1), True, 0, False)
    if all(np.isfinite(cost).all() for cost in costs):
        values = [monge.solve(cost, masses, b / b.sum()).value for cost, b in zip(costs, measures, strict=True)]
        assert shares @ values == approx(result.value, rel=1e-10, abs=1e-12)


@pytest.mark.parametrize("seed", range(120))
def test_small_degenerate_programs_match_highs(seed):
    random = np.random.default_rng(seed)
    n, sizes = random.integers(1, 14), random.integers(1, 14, random.integers(1, 6))
    draw = [
        lambda m: random.random((n, m)),
        lambda m: random.integers(-2, 3, (n, m)).astype(float),
        lambda m: 1e4 + random.normal(size=(n, m)),
        lambda m: np.where(random.random((n, m)) < 0.2, np.inf, random.random((n, m))),
    ][seed % 4]
    costs, weights = [draw(m) for m in sizes], random.integers(1, 4, len(sizes))
    measures = [reference.random_masses(random, m, 0.3) ** random.choice([1e-9, 1, 6]) for m in sizes]
    if reference.barycenter_program(costs, measures, weights) is None:
        with pytest.raises(ValueError, match="no feasible plan"):
            monge.barycenter(costs, measures, weights, eps=0)
    else:
        check(monge.barycenter(costs, measures, weights, eps=0), costs, measures, weights)


GEOMETRIES = {
    "grid": lambda random: monge.Grid((6, 7), spacing=[1e-3, 2e-3]),
    "cityblock": lambda random: monge.Grid((6, 7), metric="cityblock", p=1),
    "volume": lambda random: monge.Grid((3, 4, 3), p=3),
    "concave line": lambda random: monge.Grid(30, p=0.5),
    "line": lambda random: monge.Points(random.normal(size=25), random.normal(size=40), p=1.5),
    "median line": lambda random: monge.Grid(30, p=1),
    "few rows": lambda random: monge.Points(random.random((8, 2)), random.random((120, 2))),
    "far apart": lambda random: monge.Points(random.random((40, 2)), random.random((30, 2)) + 100),
    "sphere": lambda random: monge.Points(random.normal(size=(40, 3)), metric="sphere"),
    "mesh": lambda random: monge.Mesh(*reference.sphere_mesh(40), p=1),
    "graph": lambda random: monge.Graph(csr_array(np.triu(random.random((30, 30)) < 0.3) * 1.0)),
}


@pytest.mark.parametrize("name", GEOMETRIES)
@pytest.mark.parametrize("empty", [0, 0.8])
def test_every_geometry_matches_highs(random, name, empty):
    geometry = GEOMETRIES[name](random)
    measures = np.array([reference.random_masses(random, geometry.shapes[1], empty) for _ in range(3)])
    result = monge.barycenter(geometry, measures, [1, 2, 4], eps=0)
    check(result, [geometry.toarray()] * 3, measures.reshape(3, -1), [1, 2, 4])


def test_a_sparse_cost_forbids_what_it_does_not_store():
    gaps = np.abs(np.subtract.outer(range(11), range(11)))
    near = csr_array((gaps[gaps <= 3] ** 2.0, np.nonzero(gaps <= 3)))
    assert monge.barycenter(near, np.eye(11)[[2, 7]], [9, 1], eps=0).masses == approx(np.eye(11)[4])
    with pytest.raises(ValueError, match="no feasible plan"):
        monge.barycenter(near, np.eye(11)[[1, 9]], eps=0)


@pytest.mark.parametrize("ban", [1e9, 1e20])
def test_a_huge_cost_is_a_ban(random, ban):
    cost, measures = random.random((12, 12)), random.dirichlet(np.ones(12), 3)
    banned = random.random((12, 12)) < 0.4
    expected = reference.barycenter_program([np.where(banned, np.inf, cost)] * 3, measures, [1, 1, 1])
    assert monge.barycenter(np.where(banned, ban, cost), measures, eps=0).value == approx(expected, rel=1e-7)


def test_translates_average_to_a_translate(random):
    images, patch = np.zeros((3, 24, 24)), random.random((6, 6))
    for image, (i, j) in zip(images, [(0, 0), (18, 3), (6, 15)], strict=True):
        image[i : i + 6, j : j + 6] = patch
    result = monge.barycenter(monge.Grid((24, 24)), images, eps=0)
    assert result.masses[8:14, 6:12] == approx(patch / patch.sum(), abs=1e-8)
    assert np.count_nonzero(result.masses) == 36


def test_equal_inputs_are_their_own_barycenter_down_to_their_tails():
    image = np.exp(-np.square(reference.cells((15, 15)) - 6.3).sum(1) / 2).reshape(15, 15)
    result = monge.barycenter(monge.Grid((15, 15)), [image, 3 * image], eps=0)
    assert (result.masses, result.value) == (approx(image / image.sum(), abs=1e-9), approx(0, abs=1e-7))


def test_inputs_on_supports_of_their_own(random):
    x, clouds = random.random((20, 2)), [random.random((m, 2)) for m in (5, 30, 12)]
    geometries, measures = [monge.Points(x, y) for y in clouds], [None, random.random(30), np.ones(12)]
    result = pickle.loads(pickle.dumps(monge.barycenter(geometries, measures, [2, 0, 1], eps=0)))
    check(result, [g.toarray() for g in geometries], [np.ones(5), *measures[1:]], [2, 0, 1])
    assert np.array_equal(result.points, x)


def test_an_early_stop_is_announced_and_its_gap_is_honest(random):
    grid, images = monge.Grid((9, 9)), random.random((3, 9, 9)) ** 4
    with pytest.warns(monge.ConvergenceWarning):
        early = monge.barycenter(grid, images, eps=0, max_iter=3)
    assert not early.converged
    assert early.value - early.gap <= monge.barycenter(grid, images, eps=0).value < early.value


def test_a_batch_of_weights(random):
    grid, images = monge.Grid((5, 5)), random.dirichlet(np.ones(25), 2).reshape(2, 5, 5)
    result = monge.barycenter(grid, images, [[1, 0], [1, 1], [0, 1]], eps=0)
    assert result.masses[::2] == approx(images, abs=1e-9)
    assert result.gap.shape == (3,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"debias": True}, "takes no method, penalty or debias"),
        ({"measures": [None]}, "one entry for each of the 2 geometries"),
        ({"measures": [None, [1, 2]]}, r"measures\[1\] has shape \(2,\)"),
        ({"geometry": [np.ones((2, 3)), np.ones((3, 3))]}, r"geometry\[1\] has 3 rows"),
        ({"geometry": [monge.Points([0, 1]), monge.Points([0, 2])]}, "x is the barycenter's support"),
        ({"geometry": monge.Mesh(*reference.flat_mesh(2, 2), distance="heat")}, "needs a positive eps"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        monge.barycenter(**{"geometry": [np.ones((2, 3)), np.ones((2, 4))], "measures": None, "eps": 0} | arguments)


@pytest.mark.parametrize("seed", range(20))
def test_heavy_tails_with_lopsided_weights_and_masses_are_certified(seed):
    random = np.random.default_rng(seed)
    geometry, power = monge.Points(1e6 * random.standard_cauchy((60, 2))), [1e-9, 1, 30][seed % 3]
    measures, weights = random.dirichlet(np.ones(60), 4) ** power, random.random(4) ** 8
    result = monge.barycenter(geometry, measures, weights, eps=0)
    inputs = measures / measures.sum(1, keepdims=True)
    bounds = monge.solve(geometry, inputs[:, None], inputs).value @ weights / weights.sum()
    assert result.value - result.gap <= bounds.min() + 1e-12 * geometry.scale
    assert result.gap <= 1e-6 * max(result.value, 0.05 * geometry.scale)


def test_a_large_vocabulary_with_few_words_in_use(random):
    words = random.normal(size=(6000, 50))
    result = monge.barycenter(monge.Points(words, words[:6]), np.kron(np.eye(3), [1, 1]), eps=0)
    tuples = reference.costs(words, words[:6]).reshape(-1, 3, 2)
    best = np.min(tuples[:, 0, :, None, None] + tuples[:, 1, None, :, None] + tuples[:, 2, None, None, :], 0) / 3
    assert best.min() <= result.value <= np.min(best + best[::-1, ::-1, ::-1]) / 2 + 1e-7
