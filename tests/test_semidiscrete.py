"""Densities against points: closed forms, an independent geometry, and the discrete solver as the grid is refined."""

import numpy as np
import pytest
from pytest import approx
from scipy.spatial import ConvexHull
from scipy.stats import norm

import monge
from tests import reference


def unit_grid(n, d):
    return monge.Grid((n,) * d, spacing=1 / n, origin=0.5 / n)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_a_lattice_gets_its_cubes_wherever_it_lies(d):
    centres, shift = unit_grid(4, d).points.x, np.array([30, -7, 2][:d])
    result = monge.semidiscrete(unit_grid(3, d), np.ones((3,) * d), centres + shift)
    assert result.value == approx(shift @ shift + d / (12 * 16), rel=1e-12)
    assert result.centroids == approx(centres, abs=1e-6)
    assert result.potential == approx(2 * (centres - 0.5) @ shift, abs=1e-6)


@pytest.mark.parametrize("d", [2, 3])
def test_a_separable_density_against_a_product_of_points(random, d):
    factors, lines = random.random((d, 5)) * [1, 0, 1, 1, 1], random.normal(size=(d, 3))
    density = np.prod(np.meshgrid(*factors, indexing="ij"), 0)
    points = np.stack(np.meshgrid(*lines), -1).reshape(-1, d)
    fine = (np.arange(5 * 4000) + 0.5) / (5 * 4000)
    expected = sum(
        monge.wasserstein(monge.Points(fine, y), a.repeat(4000)) ** 2 for a, y in zip(factors, lines, strict=True)
    )
    assert monge.semidiscrete(unit_grid(5, d), density, points).value == approx(expected, rel=1e-7)


@pytest.mark.parametrize("d", [2, 3])
def test_the_cells_are_convex_with_the_masses_asked_for(random, d):
    points, masses = random.standard_t(2, (150, d)), random.random(150) + 0.05
    grid = monge.Grid((2,) * d, spacing=[1, 3, 0.5][:d], origin=[5, -2, 0][:d])
    result = monge.semidiscrete(grid, np.ones((2,) * d), points, masses, tol=1e-10)
    volumes = np.array([ConvexHull(cell).volume for cell in result.cells])
    assert volumes / np.prod(2 * grid.spacing) == approx(masses / masses.sum(), abs=1e-9)
    assert np.array_equal(result.assign(result.centroids), np.arange(150))
    assert np.array_equal(result.map(result.centroids), points)


@pytest.mark.parametrize("seed", range(12))
def test_rough_densities_with_gaps_approach_the_discrete_solver(seed):
    random, d = np.random.default_rng(seed), 2 + seed % 2
    density = random.random((6,) * d) ** 3 * (random.random((6,) * d) < 0.3)
    points, masses = random.normal(size=(40, d)).round(1 + seed % 3), random.random(40) * (random.random(40) < 0.9)
    result, errors = monge.semidiscrete(unit_grid(6, d), density, points, masses), []
    assert np.abs(result.cell_masses - masses / masses.sum()).sum() < 1e-6
    for parts in 2, 6:
        fine = np.kron(density, np.ones((parts,) * d)).ravel()
        cloud = monge.Points(unit_grid(6 * parts, d).points.x, points)
        errors.append(abs(monge.wasserstein(cloud, fine, masses) ** 2 - result.value))
    assert errors[1] < min(errors[0], 3e-3)
    dual = fine @ (cloud.toarray() - result.potential).min(1) / fine.sum() + masses @ result.potential / masses.sum()
    assert dual == approx(result.value, abs=3e-3)


@pytest.mark.parametrize("kind", ["one", "equal", "collinear", "clusters"])
def test_awkward_points(random, kind):
    x = random.random((300, 2))
    points = {
        "one": x[:1],
        "equal": 0 * x,
        "collinear": x[:, [0, 0]],
        "clusters": x.round() + 1e-4 * random.random(x.shape),
    }[kind]
    density = np.exp(-np.square(reference.cells((40, 40)) - 12).sum(1) / 20).reshape(40, 40)
    result = monge.semidiscrete(unit_grid(40, 2), density, points)
    assert result.cell_masses == approx(1 / len(points), abs=1e-6)
    assert result.value == approx(
        monge.wasserstein(monge.Points(unit_grid(40, 2).points.x, points), density.ravel()) ** 2, abs=2e-3
    )


@pytest.mark.parametrize("eps", [0, 0.02])
def test_samples_give_the_exact_answer_within_their_noise(random, eps):
    points, masses = random.random((12, 2)), random.random(12) + 0.2
    result = monge.semidiscrete_sampled(lambda n, draw: draw.random((n, 2)), points, masses, eps=eps, tol=5e-3)
    exact = monge.solve(monge.Points(unit_grid(100, 2).points.x, points), None, masses / masses.sum(), eps=eps)
    assert result.value == approx(exact.value, rel=5e-3)
    assert result.potential == approx(exact.g - masses @ exact.g / masses.sum(), abs=3e-3)
    assert result.centroids == approx(exact.push(unit_grid(100, 2).points.x), abs=0.01)
    assert np.abs(result.map(unit_grid(100, 2).points.x) - exact.map()).mean() < 0.01


def test_a_gaussian_in_many_dimensions_splits_at_its_quantile():
    points = np.outer([-1, 1], np.eye(30)[0])
    result = monge.semidiscrete_sampled(lambda n, draw: draw.normal(size=(n, 30)), points, [1, 4], tol=2e-3)
    assert np.diff(result.potential) / -4 == approx(norm.ppf(0.2), abs=0.02)


@pytest.mark.parametrize("d", [2, 4])
def test_ranks_of_independent_coordinates_are_theirs(random, d):
    x = random.normal(size=(400, d))
    quantiles = monge.Quantiles(x)
    assert np.abs(quantiles.ranks - norm.cdf(x)).mean() < 0.015 * d
    assert np.array_equal(quantiles.quantile(quantiles.ranks), x)
    assert quantiles.rank(np.zeros((1, d))) == approx(0.5, abs=0.06 * d)


def test_quantisers_on_a_line(random):
    gaussian = norm.pdf(np.linspace(-6, 6, 1201))
    line = monge.Grid(1201, spacing=0.01, origin=-6)
    assert monge.quantize(line, gaussian, size=4).points == approx([-1.510, -0.4528, 0.4528, 1.510], abs=2e-3)
    assert monge.quantize(line, gaussian, size=2, equal_masses=True).points == approx(
        np.array([-1, 1]) * (2 / np.pi) ** 0.5, abs=1e-4
    )
    x = np.sort(random.standard_t(2, 12))
    best = min(sum(part.var() * len(part) for part in np.split(x, [i, j])) for j in range(2, 12) for i in range(1, j))
    assert monge.quantize(monge.Points(x), size=3).value == approx(best / 12)


@pytest.mark.parametrize("equal", [False, True])
def test_quantisers_in_the_plane(random, equal):
    result = monge.quantize(unit_grid(1, 2), size=200, equal_masses=equal)
    hexagons = 5 / (18 * 3**0.5) / 200
    assert hexagons < result.value < 1.06 * hexagons
    assert monge.semidiscrete(unit_grid(1, 2), [[1]], result.points, result.masses).value == approx(
        result.value, rel=1e-6
    )
    x = random.normal(0, 0.01, (90, 2)) + np.eye(3, 2).repeat(30, 0)
    found = monge.quantize(monge.Points(x), size=3, equal_masses=equal)
    assert found.value == approx(x.reshape(3, 30, 2).var(1).sum() / 3)


def test_samples_are_quantised_to_tol_beside_a_far_cluster(random):
    x = np.vstack([random.normal(size=(2000, 2)), [[1e4, 0]] * 50])
    result = monge.quantize(monge.Points(x), size=12)
    labels = monge.Points(x, result.points).toarray().argmin(1)
    moved = sum(x[labels == k].var(0).sum() * np.mean(labels == k) for k in range(12))
    assert moved == approx(result.value, rel=1e-4)


def test_stippling_follows_the_density():
    result = monge.quantize(monge.Grid((1, 3)), [[1, 0, 3]], size=80, equal_masses=True)
    assert (np.count_nonzero(result.points[:, 1] < 1), np.ptp(result.masses)) == (20, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: monge.semidiscrete(monge.Grid((2, 2), p=1), np.ones((2, 2)), [[0, 0]]), "p=2"),
        (lambda: monge.semidiscrete(monge.Grid((2, 2)), np.ones((2, 2)), [[0, 0, 0]]), "3 coordinates"),
        (lambda: monge.semidiscrete(monge.Grid((2, 2)), -np.ones((2, 2)), [[0, 0]]), r"density\[0, 0\] is -1"),
        (lambda: monge.semidiscrete_sampled(lambda n, _: np.ones((3, 1)), [0, 1]), "the sampler gave shape"),
        (lambda: monge.Quantiles([1, 2]).quantile([1.5]), "between 0 and 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_points_that_coincide_share_a_sampled_cell():
    result = monge.semidiscrete_sampled(lambda n, random: random.random(n), [1, 0, 1], [1, 2, 1])
    assert result.cell_masses == approx([0.25, 0.5, 0.25], abs=0.02)
    assert result.centroids == approx([0.75, 0.25, 0.75], abs=0.02)
    assert result.value == approx(1 / 12, rel=0.05)


def test_sampled_cells_do_not_depend_on_how_far_away_the_points_are(random):
    points = random.normal(size=(20, 2))
    near, far = (monge.semidiscrete_sampled(lambda n, r: r.normal(size=(n, 2)), points + shift) for shift in (0, 3e6))
    assert far.centroids == approx(near.centroids, abs=0.1)
