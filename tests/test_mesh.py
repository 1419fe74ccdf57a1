import pickle

import numpy as np
import pytest
from pytest import approx
from scipy.sparse import csr_array, diags_array

import monge
from tests import reference


def bump(points, centre, width):
    masses = np.exp(-np.square(points - centre).sum(1) / (2 * width**2))
    return masses / masses.sum()


@pytest.mark.parametrize(("side", "error"), [(9, 1e-9), (30, 0.01)])
@pytest.mark.parametrize("unit", [1e-7, 1e6])
def test_geodesics_on_a_rolled_sheet_are_straight_lines(side, error, unit):
    flat, faces = reference.flat_mesh(side, side, unit)
    turns = flat[:, 0] / unit * 5 / side
    rolled = np.column_stack([np.cos(turns), np.sin(turns), flat[:, 1]]) * ([unit / 2 / np.sin(2.5 / side)] * 2 + [1])
    distances = monge.Mesh(rolled, faces, p=1).toarray()
    np.testing.assert_allclose(distances, reference.costs(flat, flat, p=1), error)


def test_geodesics_and_areas_on_the_sphere():
    vertices, faces = reference.sphere_mesh(700)
    surface = monge.Mesh(vertices, faces, p=1.5)
    np.testing.assert_allclose(surface.toarray() ** (1 / 1.5), reference.costs(vertices, vertices, "sphere", 1), 0.01)
    assert surface.areas.sum() == approx(4 * np.pi, rel=0.01)


def test_geodesics_go_around_a_hole():
    vertices, faces = reference.flat_mesh(5, 5)
    faces = faces[np.abs(vertices[faces].mean(1) - 2).max(1) > 1]
    distances = monge.Mesh(vertices, faces, p=1).toarray()
    assert (distances[2, 22], distances[0, 12]) == (approx(2 + 2 * 2**0.5), np.inf)


def untidy():
    """A square with a repeated face, a sliver, a fin, a triangle that touches it at a corner, and a loose vertex."""
    vertices, faces = reference.flat_mesh(6, 6)
    extra = [[2, 2.5, 1], [6, 6, 0], [6, 5.5, 0], [9, 9, 9], [0, 0, 0]]
    more = [faces[0][::-1], [0, 1, 2], [14, 15, 36], [35, 37, 38], [3, 3, 4], [0, 40, 1]]
    return np.vstack([np.pad(vertices, ((0, 0), (0, 1))), extra]), np.vstack([faces, more])


def test_an_untidy_mesh_has_sound_distances():
    vertices, faces = untidy()
    distances, straight = monge.Mesh(vertices, faces, p=1).toarray(), reference.costs(vertices, vertices, p=1)
    assert distances[18:36, 18:36] == approx(straight[18:36, 18:36])
    assert (distances >= straight * (1 - 1e-9)).all()
    assert (distances[5, 37], distances[0, 39]) == (approx(5 + 2**0.5), np.inf)


def test_an_untidy_mesh_has_a_sound_heat_kernel():
    measures = np.eye(41)[[7, 28]]
    masses = monge.barycenter(monge.Mesh(*untidy(), distance="heat"), measures, eps=8, debias=False).masses
    assert masses @ untidy()[0] == approx([2.5, 2.5, 0], abs=0.3)


def test_exact_w1_on_a_mesh_needs_no_table(random):
    surface, (a, b) = monge.Mesh(*reference.sphere_mesh(500), p=1), random.dirichlet(np.ones(500), 2)
    distance = monge.wasserstein(surface, a, b)
    assert "costs" not in vars(surface)
    assert distance == approx(monge.wasserstein(surface.toarray(), a, b), rel=1e-10)


@pytest.mark.parametrize("options", [{}, {"rho": 5.0}, {"mass": 0.6}])
def test_heat_on_a_graph_is_the_matrix_power(random, options):
    n, eps = 25, 3.0
    lengths = np.triu(random.uniform(0.5, 2, (n, n)) * ((random.random((n, n)) < 0.05) | np.eye(n, k=1, dtype=bool)), 1)
    weights = np.divide(1, (lengths + lengths.T) ** 2, out=np.zeros((n, n)), where=lengths + lengths.T > 0)
    step = np.linalg.inv(np.eye(n) + eps / 32 * (np.diag(weights.sum(1)) - weights))
    cost, (a, b) = (
        -eps * np.log(np.linalg.matrix_power(step, 8)),
        (reference.random_masses(random, n, 0.2) for _ in "ab"),
    )
    result, expected = (
        monge.solve(g, a, b, eps=eps, tol=1e-10, **options)
        for g in (monge.Graph(csr_array(lengths), distance="heat"), cost)
    )
    assert (result.value, result.cost) == approx((expected.value, expected.cost), rel=1e-7)
    assert result.plan.toarray() == approx(expected.plan.toarray(), abs=1e-8)
    assert result.plan.tosparse().toarray() == approx(expected.plan.toarray(), abs=1e-8)
    assert result.pull(cost[:, :11]) == approx(expected.pull(cost[:, :11]), rel=1e-5)


def test_heat_on_a_flat_mesh_is_nearly_the_squared_distance():
    vertices, faces = reference.flat_mesh(50, 50, 0.1)
    a, b = bump(vertices, [2.2, 2.3], 0.3), bump(vertices, [2.6, 2.6], 0.3)
    surface = pickle.loads(pickle.dumps(monge.Mesh(vertices, faces, distance="heat")))
    assert monge.sinkhorn_divergence(surface, a, b, eps=0.5) == approx(0.25, rel=0.12)
    assert monge.solve(surface, a, b, eps=0.5).value == approx(
        monge.solve(monge.Points(vertices), a, b, eps=0.5).value, rel=0.05
    )


@pytest.mark.parametrize(("distance", "p"), [("heat", 2), ("geodesic", 2), ("geodesic", 1.5)])
def test_a_barycenter_on_the_sphere_lies_half_way_along_the_arc(distance, p):
    vertices, faces = reference.sphere_mesh(900)
    result = monge.barycenter(
        monge.Mesh(vertices, faces, p=p, distance=distance), [bump(vertices, c, 0.2) for c in np.eye(3)[:2]]
    )
    centre = result.masses @ result.points
    assert centre / np.linalg.norm(centre) == approx([0.5**0.5, 0.5**0.5, 0], abs=0.03)
    assert (np.linalg.norm(centre) > 0.8, result.debiased) == (True, distance == "heat")


def test_heat_carries_mass_far_and_refuses_beyond_its_reach():
    path = monge.Graph(diags_array([np.ones(999)], offsets=[1], shape=(1000, 1000)), distance="heat")
    assert monge.barycenter(path, np.eye(1000)[[10, 210]], debias=False).masses @ np.arange(1000) == approx(
        110, abs=0.01
    )
    with pytest.raises(ValueError, match="underflows"):
        monge.solve(path, *np.eye(1000)[[10, 900]], eps=2)


def test_activations_with_different_totals():
    vertices, faces = reference.sphere_mesh(300)
    surface, activation = monge.Mesh(vertices, faces, distance="heat"), bump(vertices, [0, 0, 1], 0.4)
    result = monge.barycenter(surface, [activation, 9 * activation], rho=10)
    assert (result.total, np.abs(result.masses - 4 * activation).sum() < 0.05) == (approx(5), True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"faces": [[1, 2, 3]]}, r"faces\[0, 2\] is 3.0: it must be a vertex's index, from 0 to 2"),
        ({"faces": [[0, 1, 2, 0]]}, "faces must be triangles"),
        ({"faces": [[0, 1, 1]]}, "no triangle"),
        ({"vertices": np.ones((3, 4))}, "vertices must have shape"),
        ({"distance": "heat", "p": 1}, "p must be 2"),
        ({"distance": "straight"}, "distance must be"),
    ],
)
def test_bad_meshes_are_refused_with_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        monge.Mesh(**{"vertices": np.eye(3), "faces": [[0, 1, 2]]} | arguments)
