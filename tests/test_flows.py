"""Flows against the solutions of their equations."""

import numpy as np
import pytest
from pytest import approx

import monge
from monge import flows
from tests import reference

WELL = flows.Potential(lambda x: np.square(x).sum(1) / 2)


def moments(grid, masses):
    x, a = grid.points.x, masses.ravel() / masses.sum()
    return a @ x, a @ np.square(x - a @ x)


@pytest.mark.parametrize("d", [1, 2])
def test_fokker_planck_is_ornstein_uhlenbeck(d):
    grid = monge.Grid((81,) * d, spacing=0.1, origin=-4)
    start = np.exp(-np.square(grid.points.x - 1.5).sum(1) / (2 * 0.16)).reshape(grid.dimensions)
    flow = flows.jko(WELL + 0.5 * flows.Entropy(), grid, start, time=1)
    mean, variance = moments(grid, flow.masses[-1])
    assert (mean, variance) == (approx(1.5 / np.e, rel=0.015), approx(0.5 - 0.34 / np.e**2, rel=0.015))
    assert (np.diff(flow.energies).max() < 0, flow.masses[-1].sum()) == (True, approx(start.sum()))


@pytest.mark.parametrize(("d", "m"), [(1, 2), (1, 3), (2, 2)])
def test_the_porous_medium_follows_barenblatt(d, m):
    grid, alpha = monge.Grid((121,) * d, spacing=0.05, origin=-3), d / (d * (m - 1) + 2)

    def profile(t):
        core = 0.2 - alpha * (m - 1) / (2 * m * d) * np.square(grid.points.x).sum(1) / t ** (2 * alpha / d)
        return (np.maximum(core, 0) ** (1 / (m - 1)) / t**alpha * 0.05**d).reshape(grid.dimensions)

    found = flows.jko(flows.PorousMedium(m), grid, profile(0.3), time=1.2, steps=30).masses[-1]
    assert np.abs(found - profile(1.5)).sum() < 0.02 * found.sum()


def test_the_blur_adds_no_diffusion_and_no_drift_at_the_walls():
    grid = monge.Grid(60)
    bump = np.exp(-np.square(np.arange(60) - 30) / 50)
    assert moments(grid, flows.jko(flows.Energy(), grid, bump, time=1, steps=20).masses[-1])[1] == approx(25, rel=0.01)
    assert flows.jko(flows.Entropy(), grid, np.ones(60), time=50, steps=5).masses[-1] == approx(1, abs=1e-4)


def test_a_crowd_packs_against_the_exit():
    grid, start = monge.Grid(50), np.r_[np.zeros(25), np.full(20, 0.5), np.zeros(5)]
    flow = flows.jko(flows.Potential(np.arange(50)) + flows.Congestion(1), grid, start, time=60, steps=30)
    assert flow.masses.max() < 1 + 1e-5
    assert flow.masses[-1] == approx(1.0 * (np.arange(50) < 10), abs=0.02)
    with pytest.raises(ValueError, match="leaves room for a mass of 5"):
        flows.jko(flows.Congestion(0.1), grid, start, time=1)


@pytest.mark.parametrize("distance", ["geodesic", "heat"])
def test_heat_on_a_sphere(distance):
    vertices, faces = reference.sphere_mesh(900)
    mesh, z = monge.Mesh(vertices, faces, distance=distance), vertices[:, 2]
    flow = flows.jko(flows.Entropy(), mesh, mesh.areas * (1 + z / 2), time=0.3, steps=10)
    assert flow.masses[-1] @ z / (flow.masses[0] @ z) == approx(np.exp(-0.6), rel=0.05)


def test_attraction_on_a_grid_and_on_particles(random):
    grid, energy = monge.Grid(200, spacing=0.05, origin=-5), 0.5 * flows.Interaction()
    found = flows.jko(
        energy, grid, np.exp(-(grid.points.x[:, 0] ** 2) / 2) / 20 / (2 * np.pi) ** 0.5, time=0.5, steps=25
    ).masses[-1]
    assert moments(grid, found)[1] == approx(1 / np.e, rel=0.03)
    x = random.normal(size=(50, 3))
    assert flows.particles(energy, x, time=0.5).points[-1] == approx(x.mean(0) + (x - x.mean(0)) * 0.995**100)


def test_unbalanced_flows_grow_at_the_rate_of_the_energy():
    level = flows.Potential(lambda x: -np.ones(len(x)))
    assert flows.particles(level, [0, 1], time=1, rho=4).masses[-1] == approx(np.e / 2)
    # Logistic growth: ρ' = ρ (1 - 2ρ).
    flow = flows.jko(level + flows.PorousMedium(), monge.Grid(8), np.full(8, 0.1), time=2, steps=200, rho=4, frames=3)
    assert (flow.times.tolist(), flow.masses[-1]) == ([0, 1, 2], approx(0.5 / (1 + 4 / np.e**2), rel=5e-3))


def test_langevin_has_the_right_law_on_the_way_and_at_any_step():
    energy = WELL + 0.5 * flows.Entropy()
    x = flows.langevin(energy, np.full(20_000, 1.5), time=1, steps=100, frames=2).points[-1]
    assert (x.mean(), x.var()) == approx((1.5 / np.e, 0.5 - 0.5 / np.e**2), rel=0.03)
    assert flows.langevin(energy, x, time=60, steps=50, frames=2).points[-1].var() == approx(0.5, rel=0.03)
    together = flows.langevin(0.5 * flows.Interaction() + flows.Entropy(), np.zeros((500, 2)), time=4, steps=100)
    assert together.points[-1].var(0).mean() == approx(1, rel=0.1)


def test_blobs_settle_into_the_steady_state():
    flow = flows.particles(WELL + flows.PorousMedium(bandwidth=0.1), np.linspace(-0.5, 0.5, 100), time=4, steps=100)
    assert flow.points[-1].var() == approx(3 ** (2 / 3) / 5, rel=0.03)


@pytest.mark.parametrize(
    ("loss", "options"), [(monge.wasserstein, {}), (monge.sinkhorn_divergence, {"eps": 0.01}), (monge.mmd, {})]
)
def test_particles_reach_a_target(random, loss, options):
    x, y = random.random((60, 2)), random.normal(2, 0.3, (60, 2))
    flow = flows.particles(flows.Loss(loss, y, **options), x, time=30, steps=100)
    assert flow.energies[-1] < 2e-3 * flow.energies[0]
    assert monge.wasserstein(monge.Points(flow.points[-1], y)) < 0.1


def test_a_loss_on_a_grid_draws_the_mass_to_its_target():
    grid, (a, b) = monge.Grid(60), np.exp(-np.square(np.arange(60) - [[20], [40]]) / 30)
    found = flows.jko(flows.Loss(monge.sinkhorn_divergence, b, eps=4), grid, a / a.sum(), time=0.5, steps=20).masses[-1]
    assert moments(grid, found)[0] == approx(40 - 20 * 0.95**20, abs=0.1)


def test_a_long_step_cannot_blow_up_and_a_wrong_gradient_is_caught():
    assert np.abs(flows.particles(flows.Potential(lambda x: x**4), [3, -5], time=100, steps=5).points[-1]).max() < 1
    with pytest.raises(monge.ConvergenceError, match="is its gradient right"):
        flows.particles(flows.Potential(lambda x: x**2, lambda x: -x), [1], time=1)
    with pytest.raises(ValueError, match="needs a bandwidth"):
        flows.particles(flows.Entropy(), [0, 1], time=1)
