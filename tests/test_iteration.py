"""No silent wrong number: what happens when a solver stops short."""

import numpy as np
import pytest

import monge
from tests import reference

X, Y = np.random.default_rng(0).random((2, 600, 2))
IMAGES = np.random.default_rng(0).random((2, 40, 40)) ** 4
SOLVERS = {
    "solve": lambda **options: monge.solve(monge.Points(X, Y), eps=1e-4, **options),
    "batch": lambda **options: monge.solve(monge.Grid((40, 40)), IMAGES, IMAGES[::-1], eps=0.1, rho=1e4, **options),
    "barycenter": lambda **options: monge.barycenter(monge.Grid((40, 40)), IMAGES, eps=0.5, **options),
    "scale_matrix": lambda **options: monge.scale_matrix(IMAGES[0] ** 50, **options),
}


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("max_iter", [1, 2, 7, 95])
def test_an_early_stop_is_announced(name, max_iter):
    with pytest.warns(monge.ConvergenceWarning, match=f"max_iter={max_iter}") as caught:
        result = SOLVERS[name](max_iter=max_iter, tol=1e-11)
    assert caught[0].filename == __file__
    assert not np.any(result.converged)
    assert np.all(result.n_iter <= max_iter)


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("max_iter", [1, 3, 70])
def test_tol_zero_runs_a_fixed_number_of_iterations_quietly(name, max_iter):
    assert np.all(SOLVERS[name](tol=0, max_iter=max_iter).n_iter == max_iter)


def test_the_error_of_an_early_stop_is_that_of_its_plan():
    result, masses = SOLVERS["solve"](tol=0, max_iter=20), np.full(600, 1 / 600)
    assert 0.2 * result.error < reference.marginal_error(result.plan.toarray(), masses, masses) <= result.error


def test_an_early_stop_of_a_divergence_is_announced():
    with pytest.warns(monge.ConvergenceWarning):
        monge.sinkhorn_divergence(monge.Points(X, Y), eps=1e-4, max_iter=3)


def test_a_tolerance_under_rounding_raises_with_the_best_result():
    with pytest.raises(monge.ConvergenceError, match="stopped falling") as caught:
        monge.solve(monge.Points(X[:20], Y[:15] + 1e4), eps=1e-4, tol=1e-12)
    assert not caught.value.result.converged
    assert caught.value.result.cost == pytest.approx(2e8, rel=1e-3)


@pytest.mark.parametrize("name", SOLVERS)
def test_progress_runs_to_the_end(name):
    seen = []
    result = SOLVERS[name](progress=seen.append)
    fractions = [state.fraction for state in seen]
    assert fractions == sorted(fractions)
    assert (fractions[-1], seen[-1].n_iter) == (pytest.approx(1), np.max(result.n_iter))


def test_the_progress_bar_goes_to_stderr(capsys):
    SOLVERS["barycenter"](progress=True)
    out, err = capsys.readouterr()
    assert (out, "100%" in err) == ("", True)
