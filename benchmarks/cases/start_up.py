"""A new process that imports the library and solves one small problem, with the compilation cache warm."""

import compileall
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import Case, Contender

# Each library sees only its required packages, as if nothing else were installed.
SCRIPT = """
import sys

OPTIONAL = {"torch", "jax", "tensorflow", "cupy", "sklearn", "matplotlib", "geomloss", "pykeops", "networkx", "pandas"}

class Hiding:
    def __init__(self, finder):
        self.finder = finder

    def __getattr__(self, name):
        return getattr(self.finder, name)

    def find_spec(self, name, path=None, target=None):
        return None if name in OPTIONAL else self.finder.find_spec(name, path, target)

sys.meta_path[:] = map(Hiding, sys.meta_path)
import numpy as np
x, y = np.random.default_rng(0).random((2, 50, 2))
"""
MONGE = "import monge; print(monge.solve(monge.Points(x, y), eps=0.01).cost)"
POT = "import ot; print(ot.sinkhorn2(ot.unif(50), ot.unif(50), ot.dist(x, y), 0.01, stopThr=1e-7))"


def process(line, given=None, effort=None):
    # pip compiles an installed package's bytecode, but not an editable one's.
    compileall.compile_dir(Path(find_spec("monge").origin).parent, quiet=1)
    return lambda: float(subprocess.check_output([sys.executable, "-c", SCRIPT + line]))


CASES = [
    Case(
        "import and a first solve, 50 points",
        lambda: None,
        lambda given, expected, cost: abs(cost / expected - 1),
        Contender("monge", partial(process, MONGE)),
        [Contender("POT", partial(process, POT))],
        lambda given: process(POT.replace("1e-7", "1e-13"))(),
        goal=1e-4,
        speedup=1,
    )
]
