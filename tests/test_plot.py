"""Each plot puts the result's own numbers on the caller's axes."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from pytest import approx

import monge
from monge import plot


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.add_subplot()
    figure.draw_without_rendering()


def test_a_plan_between_clouds_is_its_links(ax, random):
    x = random.random((8, 2))
    assert plot.plan(monge.solve(monge.Points(x, x + [1, 2])), ax, color="red") is ax
    assert np.diff(ax.collections[0].get_segments(), axis=1) == approx(np.full((8, 1, 2), [1, 2]))


def test_on_a_line(ax):
    result = monge.solve(monge.Points([2, 0, 1], [5, 7, 6]))
    assert plot.map(result, ax).lines[0].get_xydata().tolist() == [[0, 5], [1, 6], [2, 7]]
    assert plot.potentials(result, ax, side="g").lines[1].get_ydata() == approx(result.g[[0, 2, 1]])
    assert np.array_equal(plot.plan(result, ax).images[0].get_array(), result.plan.toarray())


def test_on_a_grid(ax):
    a = np.zeros((6, 9))
    a[1:3, 1:3] = 1
    result = monge.solve(monge.Grid(a.shape), a, np.roll(a, 5, 1))
    quiver = plot.map(result, ax).collections[0]
    assert (quiver.U.tolist(), quiver.V.tolist()) == ([5] * 4, [0] * 4)
    assert np.array_equal(plot.potentials(result, ax).images[-1].get_array(), result.f)


def test_between_clouds(ax, random):
    x, history = random.random((30, 2)), []
    result = monge.solve(monge.Points(x, x + 1), eps=0.01, progress=history.append)
    assert approx((result.map() - x)[:, 0]) == plot.map(result, ax).collections[-1].U
    assert np.array_equal(plot.potentials(result, ax).collections[-1].get_array(), result.f)
    assert plot.convergence(history, ax).lines[0].get_ydata()[-1] == approx(result.error)
    with pytest.raises(ValueError, match="from a batch"):
        plot.plan(monge.solve(monge.Points([x, x])), ax)


def test_barycenters(ax, random):
    weights = random.random((2, 3, 2))
    images = monge.barycenter(monge.Grid((4, 5)), random.random((2, 4, 5)), weights, debias=False)
    assert np.asarray(plot.barycenters(images, ax).images[0].get_array())[4:, 10:] == approx(
        images.masses[1, 2] / images.masses[1, 2].max()
    )
    assert len(plot.barycenters(monge.barycenter(monge.Grid(9), np.eye(9)[[1, 7]], weights[0]), ax).lines) == 3
    clouds = monge.free_barycenter(random.random((2, 6, 2)), None, weights[0], size=6)
    assert np.asarray(plot.barycenters(clouds, ax).collections[0].get_offsets()) == approx(clouds.points[0])
    assert len(plot.barycenters(monge.free_barycenter([[0, 1], [4, 5]]), ax).lines) == 4


def test_surfaces(ax):
    corners, faces = np.eye(4)[:, :3], [[0, 1, 2], [0, 1, 3]]
    with pytest.raises(ValueError, match="projection='3d'"):
        plot.surface(monge.Mesh(corners, faces), np.arange(4), ax)
    space = plot.surface(monge.Mesh(corners, faces), np.arange(4), ax.figure.add_subplot(projection="3d"))
    assert space.collections[0].get_array().tolist() == approx([1, 4 / 3])
    assert plot.surface(monge.Mesh([[0, 0], [1, 0], [0, 1]], faces[:1]), [3, 1, 2], ax).collections[
        0
    ].get_array().tolist() == [3, 1, 2]


def test_densities(ax, random):
    grid, a = monge.Grid((12, 12)), np.zeros((12, 12))
    a[2:6, 2:6] = 1
    b = np.roll(a, 5, 1)
    cells = monge.semidiscrete(grid, a, random.random((5, 2)))
    assert plot.cells(cells, ax).collections[0].get_paths()[3].vertices[:-1] == approx(cells.cells[3])
    assert plot.map(monge.brenier(grid, a, b), ax).collections[-1].U.mean() == approx(5, abs=0.1)
    flow = monge.beckmann(grid, a, b)
    assert np.array_equal(plot.flow(flow, ax).images[-1].get_array(), flow.potential)
    assert ax.collections[-1].U.min() >= 0
    path = monge.benamou_brenier(grid, a, b, steps=4)
    assert np.array_equal(plot.frames(path, ax).images[-1].get_array()[:, -12:], path.masses[-1])
    assert plot.ranks(monge.Quantiles([[0, 0], [1, 0]]), ax).collections[-1].get_array().tolist() == approx([0.25] * 2)
    square = monge.Mesh([[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 1, 2], [0, 2, 3]])
    assert plot.flow(monge.beckmann(square, [1, 0, 0, 1], [0, 1, 1, 0]), ax).collections[-1].U.min() > 0
