"""Every case, by name. The targets live here."""

from benchmarks.cases import (
    barycenter,
    continuous,
    divergence,
    exact,
    exact_barycenter,
    gpu,
    gradient,
    gromov,
    pairwise,
    solve,
    start_up,
    surface,
)

_MODULES = (
    barycenter,
    exact_barycenter,
    surface,
    solve,
    divergence,
    gradient,
    start_up,
    exact,
    pairwise,
    continuous,
    gromov,
    gpu,
)
CASES = {case.name: case for module in _MODULES for case in module.CASES}
