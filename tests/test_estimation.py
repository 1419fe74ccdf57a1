import numpy as np
import pytest
from pytest import approx

import monge
from monge import estimation

LINE = monge.Grid(60)


def bump(centre, width):
    masses = np.exp(-np.square(np.arange(60) - centre) / (2 * width**2))
    return masses / masses.sum()


@pytest.mark.parametrize("eps", [0, 0.05])
def test_a_pose_is_recovered_from_shuffled_points(random, eps):
    shape = random.random((80, 2)) * [3, 1]

    def model(t):
        return t[0] * shape @ [[np.cos(t[1]), np.sin(t[1])], [-np.sin(t[1]), np.cos(t[1])]] + t[2:]

    result = estimation.fit(model, [1, 0, 0, 0], random.permutation(model(np.array([1.5, 0.4, 7, -3]))), eps=eps)
    assert (result.parameters, result.value) == (approx([1.5, 0.4, 7, -3], abs=2e-3), approx(0, abs=1e-5))


@pytest.mark.parametrize("eps", [0, 4])
def test_mixture_weights(eps):
    atoms, weights = np.array([bump(10, 3), bump(25, 6), bump(30, 2), bump(50, 3)]), np.array([0.2, 0.5, 0, 0.3])
    assert estimation.mixture_weights(LINE, atoms, weights @ atoms, eps=eps).parameters == approx(weights, abs=3e-3)


def test_weights_on_points_are_the_masses_of_their_cells(random):
    geometry = monge.Points([0, 1, 5], [0.1, 0.4, 0.9, 4])
    for atoms in None, np.eye(3):
        result = estimation.mixture_weights(geometry, atoms)
        assert (result.parameters, result.value) == (approx([0.5, 0.25, 0.25], abs=1e-4), approx(1.18 / 4, rel=1e-4))


@pytest.mark.parametrize("weights", [[0.2, 0.5, 0.3], [0.6, 0, 0.4], [0.5, 0, 0.5], [1, 0, 0]])
def test_barycentric_coordinates(weights):
    atoms = [bump(12, 2), bump(30, 6), bump(45, 3)]
    target = monge.barycenter(LINE, atoms, weights).masses
    assert estimation.barycentric_coordinates(LINE, atoms, target).parameters == approx(weights, abs=0.01)


def test_two_atoms_rebuild_a_moving_bump():
    measures = np.array([bump(centre, 3) for centre in np.linspace(15, 45, 7)])
    result = estimation.dictionary(LINE, measures, 2)
    rebuilt = monge.barycenter(LINE, result.atoms, result.weights, debias=False).masses
    assert np.abs(rebuilt - measures).sum(1).max() < 0.05
    assert result.value == approx(np.square(rebuilt - measures).sum() / 2, rel=0.05)
