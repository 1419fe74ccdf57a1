"""Time every public function at three sizes on eight kinds of input, beside its peers where it has any.

A cell has monge's milliseconds, and how many times as long the fastest peer that agrees took. Failures go to stderr.
"""

import argparse
import sys
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.survey import commands
from benchmarks.survey.inputs import KINDS
from benchmarks.survey.jobs import JOBS
from benchmarks.survey.timing import compare

WAYS = "NumPy", "torch", "JAX"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the jobs whose name contains one of these")
    parser.add_argument("--seed", type=int, default=0, help="change it for inputs that nothing was tuned on")
    parser.add_argument("--sizes", type=int, nargs="+", default=[0, 1, 2], help="0 is tiny, 1 usual and 2 large")
    parser.add_argument("--ways", action="store_true", help="compare NumPy, torch and JAX arrays, on inputs with ties")
    parser.add_argument("--commands", action="store_true", help="time the commands on files")
    options = parser.parse_args()
    if options.commands:
        return commands.run(options.sizes, options.seed)
    columns = {way: ("ties", way) for way in WAYS} if options.ways else {kind: (kind, None) for kind in KINDS}
    threadpool_limits(1, "openmp")  # scikit-learn's threads do not survive a fork
    print("| Job | Size |", " | ".join(columns), "|\n|" + " --- |" * (2 + len(columns)))
    for name, job in JOBS.items():
        if options.words and not any(word in name for word in options.words):
            continue
        draw = partial(lambda job, kind, size: job.inputs(kind, size, np.random.default_rng(options.seed)), job)
        small = draw("nearly identical", job.sizes[0])
        job.ours(*draw("clustered", job.sizes[1] // 2 + 2))  # loads the kernels once for all the forks
        for size in (size for k, size in enumerate(job.sizes) if k in options.sizes):
            cells = []
            for column, (kind, way) in columns.items():
                cell, note = ("", None) if (given := draw(kind, size)) is None else compare(job, small, given, way)
                cells.append(cell)
                if note:
                    print(f"{name}, {size}, {column}: {note}", file=sys.stderr)
            print(f"| {name} | {size:,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
