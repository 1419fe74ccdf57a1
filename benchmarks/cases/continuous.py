"""Densities. For Laguerre cells, the error is the largest relative error of a cell's mass, as pysdot measures it.

For the rest it is the value's relative distance from that of monge's exact discrete solver, where that can be had.
"""

from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.harness import Case, Contender


def sites(kind, n, d):
    """Uniform points in the unit box, and a density there."""
    density = np.ones((1,) * d) if kind == "uniform" else data.photographs(128)[0] + 0.05 / 128**2
    return np.random.default_rng(0).random((n, d)), density / density.mean()


def our_cells(given, tol):
    import monge

    points, density = given
    grid = monge.Grid(density.shape, spacing=1 / len(density), origin=0.5 / len(density))
    return lambda: monge.semidiscrete(grid, density, points, tol=tol).potential


def pysdot_problem(points, density):
    from pysdot import OptimalTransport
    from pysdot.domain_types import ConvexPolyhedraAssembly, ScaledImage

    corners = np.zeros(density.ndim), np.ones(density.ndim)
    if density.size > 1:
        domain = ScaledImage(*corners, density.T)
    else:
        (domain := ConvexPolyhedraAssembly()).add_box(*corners, cut_id=2**64 - 1)
    masses = np.full(len(points), 1 / len(points))
    return OptimalTransport(
        points, np.zeros(len(points)), domain, masses, obj_max_dm=1e-6 / len(points), linear_solver="Scipy"
    )


def pysdot(given, effort):
    def run():
        (problem := pysdot_problem(*given)).adjust_weights()
        return problem.get_weights()

    return run


def sdot(given, effort):
    from sdot import Image, SumOfDiracs, ot_solve

    points, density = given
    return lambda: np.asarray(ot_solve(SumOfDiracs(points), Image(density), tol=1e-6 / len(points)).weights)


def mass_error(given, _, weights):
    (problem := pysdot_problem(*given)).set_weights(np.array(weights))
    return np.abs(problem.pd.integrals() * len(weights) - 1).max()


def pair(kind, n):
    return kind(n)[:2]


def solver(name, p, images, effort=None):
    import monge

    grid = monge.Grid(images.shape[1:], p=p)
    if name == "exact":
        return lambda: monge.wasserstein(grid, *images) ** p
    options = {"max_iter": 300} if name == "benamou_brenier" else {"tol": effort} if effort else {}
    return lambda: getattr(monge, name)(grid, *images, **options).value


def grid_case(name, p, kind, n, goal, compared):
    """Beyond 256², the reference is the solver's own value at half the side, scaled.

    Brenier's default `tol` is far tighter than the goal. So it is asked for the goal, and the default is shown beside.
    """
    loose = name == "brenier"
    title = partial("{}, {} {}²".format, name, kind.__name__)
    return Case(
        title(n),
        partial(pair, kind, n),
        lambda _, expected, value: abs(value / expected - 1),
        Contender("monge", partial(solver, name, p), [5e-3 if loose else None]),
        [Contender("monge's exact solver", partial(solver, "exact", p), compiles=False)] * compared,
        lambda images: solver("exact", p, images)() if n <= 256 else 2**p * solver(name, p, pair(kind, n // 2))(),
        goal,
        10 if compared else None,
        also=[Contender("monge, default", partial(solver, name, p))] * loose,
        grows_from=(title(n // 2), 5) if n > 256 else None,
    )


CASES = [
    *(
        Case(
            f"semi-discrete, {n:,} points in {d}-D, {kind}",
            partial(sites, kind, n, d),
            mass_error,
            Contender("monge", our_cells, [1e-6, 1e-7, 1e-8, 1e-9]),
            [Contender("sdot", sdot), Contender("pysdot", pysdot, compiles=False)],
            goal=1e-6,
            speedup=2,
        )
        for kind, n, d in (
            ("uniform", 10_000, 2),
            ("uniform", 100_000, 2),
            ("photograph", 10_000, 2),
            ("uniform", 10_000, 3),
        )
    ),
    *(
        grid_case(name, p, kind, n, 5e-3 if n == 256 else 2e-2, n == 256)
        for name, p in (("brenier", 2), ("beckmann", 1))
        for kind in (data.photographs, data.shapes)
        for n in (256, 512, 1024)
    ),
    *(grid_case("benamou_brenier", 2, kind, 128, 1e-2, False) for kind in (data.photographs, data.shapes)),
]
