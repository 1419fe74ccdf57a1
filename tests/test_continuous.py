"""Maps, flows and paths on grids: closed forms, and the discrete solver as the grid is refined."""

import numpy as np
import pytest
from pytest import approx

import monge
from monge.continuous import maps
from tests import reference


def unit_grid(n, d=2):
    return monge.Grid((n,) * d, spacing=1 / n, origin=0.5 / n)


def gaussian(grid, mean, cov):
    gaps = grid.points.x - mean
    masses = np.exp(-np.vecdot(gaps @ np.linalg.inv(cov), gaps) / 2).reshape(grid.dimensions)
    return masses / masses.sum()


def ball(grid, centre, radius):
    return (np.square(grid.points.x - centre).sum(1) < radius**2).reshape(grid.dimensions).astype(float)


FIRST, SECOND = ([0.4, 0.35], [[0.004, 0.002], [0.002, 0.006]]), ([0.6, 0.6], [[0.008, -0.002], [-0.002, 0.003]])


def test_the_c_transform_along_axes_is_the_whole_one(random):
    grid, f = monge.Grid((5, 1, 11), spacing=[1, 2, 0.3]), random.normal(0, 2, (5, 1, 11))
    found, on_cells = maps.c_transform(grid, f), monge.c_transform(grid, f)
    assert (found <= on_cells + 1e-12).all()
    assert np.median(on_cells - found) < 0.05
    # Here the minimum is at x / 2, which is between two cells for every other x.
    x = np.arange(-10.0, 11)
    assert maps.c_transform(monge.Grid(21), -(x**2)) == approx(x**2 / 2)


def test_the_c_transform_of_ties_dips_by_no_more_than_rounding(random):
    for spacing in 10 ** random.uniform(-8, 8, 200):
        grid, x = monge.Grid(19, spacing=spacing), spacing * np.arange(19)
        f = x**2 - 2 * spacing * random.integers(19) * x
        assert maps.c_transform(grid, f) == approx(monge.c_transform(grid, f), abs=1e-9 * spacing**2)


def test_the_map_between_gaussians_is_linear():
    grid = unit_grid(96)
    a, b = gaussian(grid, *FIRST), gaussian(grid, *SECOND)
    result = monge.brenier(grid, a, b)
    assert result.value == approx(monge.gaussian.distance(*FIRST, *SECOND) ** 2, rel=1e-3)
    root = np.linalg.cholesky(FIRST[1])
    values, vectors = np.linalg.eigh(root.T @ SECOND[1] @ root)
    matrix = np.linalg.inv(root).T @ (vectors * np.sqrt(values) @ vectors.T) @ np.linalg.inv(root)
    expected = SECOND[0] + (grid.points.x - FIRST[0]) @ matrix
    assert a.ravel() @ np.linalg.norm(result.map().reshape(-1, 2) - expected, axis=1) < 0.15 / 96
    assert result.map([FIRST[0]]) == approx(np.array([SECOND[0]]), abs=0.2 / 96)
    assert np.abs(monge.push_forward(grid, a, result.map()) - b).sum() < 0.07
    middle = gaussian(grid, *monge.gaussian.barycenter([FIRST[0], SECOND[0]], [FIRST[1], SECOND[1]]))
    assert np.abs(result.interpolate([0, 0.5, 1]) - [a, middle, b]).sum() < 0.07


@pytest.mark.parametrize("shape", [(300,), (50, 81), (17, 20, 23)])
def test_a_translation(shape):
    grid = monge.Grid(shape, spacing=[1, 0.7, 1.2][: len(shape)], origin=3)
    a = ball(grid, 3 + 0.35 * grid.spacing * shape, 0.2 * (grid.spacing * shape).min())
    result = monge.brenier(grid, a, np.roll(a, [5] * len(shape), range(len(shape))))
    assert result.value == approx(25 * grid.spacing @ grid.spacing, rel=5e-3)
    assert monge.brenier(grid, a, a).value == approx(0, abs=1e-3)


@pytest.mark.parametrize("kind", ["split", "spikes", "rough"])
def test_the_value_approaches_the_discrete_one(kind):
    errors = []
    for n in 32, 96:
        grid, random = unit_grid(n), np.random.default_rng(0)
        a, b = {
            "split": (ball(grid, [0.5, 0.5], 0.2), ball(grid, [0.2, 0.2], 0.12) + ball(grid, [0.8, 0.7], 0.15)),
            "spikes": (np.ones((n, n)), sum(ball(grid, c, 0.03) for c in random.random((9, 2)))),
            "rough": [np.kron(part, np.ones((n // 8, n // 8))) for part in random.random((2, 8, 8)) ** 4],
        }[kind]
        errors.append(1 - monge.brenier(grid, a, b).value / monge.wasserstein(grid, a, b) ** 2)
    assert 0 <= errors[1] < min(errors[0], 5e-3)


def test_a_stretch_leaves_no_holes():
    grid, wide = monge.Grid((6, 6)), monge.Grid((18, 18))
    found = monge.push_forward(grid, np.ones((6, 6)), 3 * grid.points.x.reshape(6, 6, 2) + 1, onto=wide)
    assert found == approx(np.full((18, 18), 1 / 9))


def test_barycenters_without_entropy():
    grid = unit_grid(128)
    result = monge.brenier_barycenter(grid, [gaussian(grid, *FIRST), 2 * gaussian(grid, *SECOND)], [1, 3])
    mean = monge.gaussian.barycenter([FIRST[0], SECOND[0]], [FIRST[1], SECOND[1]], [1, 3])
    assert np.abs(result.masses - gaussian(grid, *mean)).sum() < 0.03
    assert (result.value, result.total) == approx(
        (3 / 16 * monge.gaussian.distance(*FIRST, *SECOND) ** 2, 1.75), rel=2e-3
    )
    discs = [ball(grid, *disc) for disc in (([0.25, 0.25], 0.1), ([0.7, 0.3], 0.2), ([0.55, 0.8], 0.15))]
    expected = ball(grid, [0.5, 0.45], 0.15)
    assert np.abs(monge.brenier_barycenter(grid, discs).masses - expected / expected.sum()).sum() < 0.12


@pytest.mark.parametrize("shape", [(200,), (40, 51), (12, 14, 13)])
def test_a_flow_is_feasible_and_its_potential_proves_it(random, shape):
    grid = monge.Grid(shape, spacing=[1, 0.7, 1.2][: len(shape)])
    a = ball(grid, 0.3 * grid.spacing * shape, 0.2 * (grid.spacing * shape).min()) * (1 + random.random(shape))
    a, b = a / a.sum(), np.roll(a, [4] * len(shape), range(len(shape))) / a.sum()
    result = monge.beckmann(grid, a, b)
    outflow = sum(np.diff(result.flow[..., k], axis=k, prepend=0) for k in range(len(shape)))
    assert outflow == approx(a - b, abs=1e-12)
    assert np.linalg.norm(result.flow * grid.spacing, axis=-1).sum() == approx(result.value)
    slopes = [
        np.diff(result.potential, axis=k, append=result.potential.take([-1], k)) / h for k, h in enumerate(grid.spacing)
    ]
    assert np.linalg.norm(slopes, axis=0).max() <= 1 + 1e-12
    assert np.vdot(result.potential, a - b) == approx(result.value - result.gap)
    assert result.gap <= 2e-3 * result.value
    assert result.value == approx(4 * np.linalg.norm(grid.spacing), rel=0.07)
    assert monge.beckmann(grid, a, a).value == 0


def test_beckmann_approaches_the_discrete_distance():
    errors = []
    for n in 16, 64:
        grid = monge.Grid((n, n), spacing=1 / n, origin=0.5 / n, p=1)
        a, b = gaussian(grid, [0.5, 0.5], 0.01 * np.eye(2)), ball(grid, [0.2, 0.7], 0.15) + ball(grid, [0.8, 0.4], 0.15)
        errors.append(abs(monge.beckmann(grid, a, b, tol=5e-4).value / monge.wasserstein(grid, a, b) - 1))
    assert errors[1] < min(errors[0], 5e-3)


def test_a_flow_on_a_sphere():
    vertices, faces = reference.sphere_mesh(900)
    mesh, height = monge.Mesh(vertices, faces), vertices[:, 2]
    # Mass of density 1 + z moves along the meridians to 1 - z.
    assert monge.beckmann(mesh, mesh.areas * (1 + height), mesh.areas * (1 - height)).value == approx(
        np.pi / 4, rel=0.015
    )
    apart = monge.Mesh(np.vstack([vertices, vertices + 5]), np.vstack([faces, faces + 900]))
    with pytest.raises(ValueError, match="do not touch"):
        monge.beckmann(apart, np.arange(1800) < 900, np.ones(1800))


def test_the_path_between_gaussians():
    grid = unit_grid(40)
    a, b = gaussian(grid, *FIRST), gaussian(grid, *SECOND)
    path = monge.benamou_brenier(grid, a, b, steps=16)
    assert path.value == approx(monge.gaussian.distance(*FIRST, *SECOND) ** 2, rel=0.01)
    middle = gaussian(grid, *monge.gaussian.barycenter([FIRST[0], SECOND[0]], [FIRST[1], SECOND[1]]))
    assert np.abs(path.masses[[0, 8, 16]] - [a, middle, b]).sum() < 0.08
    assert path.momenta.sum((1, 2)) == approx(np.tile([0.2, 0.25], (16, 1)), abs=3e-3)
    assert (path.masses.min(), path.masses.sum((1, 2))) == (0, approx(1))


def test_the_path_approaches_the_discrete_distance():
    errors = []
    for n in 16, 48:
        grid = unit_grid(n)
        a, b = ball(grid, [0.5, 0.3], 0.2), ball(grid, [0.25, 0.7], 0.15) + ball(grid, [0.75, 0.7], 0.15)
        errors.append(
            abs(monge.benamou_brenier(grid, a, b, steps=n // 2).value / monge.wasserstein(grid, a, b) ** 2 - 1)
        )
    assert errors[1] < min(errors[0], 0.015)


def test_mass_goes_round_a_wall():
    grid = monge.Grid((32, 32))
    a, b, wall = ball(grid, [8, 7], 2.5), ball(grid, [8, 25], 2.5), np.zeros((32, 32), bool)
    wall[:20, 16] = True
    path = monge.benamou_brenier(grid, a, b, obstacles=wall)
    assert path.value == approx((2 * np.hypot(11.5, 8.5) + 1) ** 2, rel=0.12)
    assert not path.masses[:, wall].any()
    wall[:, 16] = True
    with pytest.raises(ValueError, match="wall in 100%"):
        monge.benamou_brenier(grid, a, b, obstacles=wall)


def test_a_source_gives_the_wasserstein_fisher_rao_distance():
    grid = monge.Grid(80)
    a, b = gaussian(grid, [25], [[20]]), 3 * gaussian(grid, [45], [[30]])
    assert monge.benamou_brenier(grid, a, 4 * a, rho=50).value == approx(50, rel=0.01)
    path = monge.benamou_brenier(grid, a, b, rho=900)
    assert path.value == approx(monge.wasserstein_fisher_rao(grid, a, b, rho=900) ** 2, rel=0.01)
    assert path.source.sum() / 32 == approx(2)


@pytest.mark.parametrize("solver", [monge.brenier, monge.beckmann, monge.benamou_brenier])
def test_stopping_early_is_announced(solver):
    grid = unit_grid(48)
    with pytest.warns(monge.ConvergenceWarning):
        assert not solver(grid, gaussian(grid, *FIRST), gaussian(grid, *SECOND), max_iter=2).converged
