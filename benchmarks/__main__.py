"""Run the benchmark and print its table."""

import argparse
import os
import platform
from importlib.metadata import version

from benchmarks import cluster
from benchmarks.cases import CASES
from benchmarks.harness import run_case


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose name contains one of these")
    parser.add_argument("--no-peers", action="store_true", help="time monge alone")
    options = parser.parse_args()
    cases = [case for name, case in CASES.items() if not options.words or any(w in name for w in options.words)]
    on_a_cluster = [
        run for name, run in cluster.CASES.items() if not options.words or any(w in name for w in options.words)
    ]
    if not cases + on_a_cluster:
        parser.error("no case matches. The cases are:\n" + "\n".join([*CASES, *cluster.CASES]))
    times = {}
    rows, met = zip(
        *(run_case(case, times, not options.no_peers) for case in cases), *(run() for run in on_a_cluster), strict=True
    )
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("monge", "numba", "pot", "ott-jax", "geomloss", "pykeops")
    )
    print(f"\n{os.cpu_count()} cores, {platform.machine()}; {packages}\n")
    print("| Case | monge | Error | Peak memory | Fastest peer that is right | Ratio | Target | Met |")
    print("| --- | --- | --- | --- | --- | --- | --- | --- |", *rows, sep="\n")
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(main())
