"""Every case, by name. The targets live here."""

from benchmarks.cases import barycenter, divergence, exact, solve, start_up

CASES = {case.name: case for module in (barycenter, solve, divergence, start_up, exact) for case in module.CASES}
