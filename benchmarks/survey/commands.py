"""The seconds of each command, from the start of its process to its end."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.survey.inputs import clouds, pictures

POINTS, SIDES = (30, 1000, 10_000), (12, 64, 200)
LINES = (
    "distance a.csv b.csv",
    "distance a.png b.png",
    "transport a.csv b.csv -o plan.csv",
    "barycenter a.png b.png -o mean.png",
    "barycenter a.csv b.csv -o mean.csv",
    "interpolate a.png b.png -o way.gif",
    "pairwise a.csv b.csv c.csv -o matrix.csv",
    "transfer-color a.png b.png -o new.png",
)


def _seconds(line, size, seed):
    random = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        x, y = clouds("clustered", POINTS[size], random)
        for name, cloud in zip("abc", (x, y, x + y), strict=True):
            np.savetxt(Path(folder, f"{name}.csv"), cloud, delimiter=",", header="x,y,z", comments="")
        for name, picture in zip("ab", pictures(random), strict=True):
            Image.fromarray(picture).resize((SIDES[size],) * 2).save(Path(folder, f"{name}.png"))
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "monge", *line.split()], cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - start


def run(sizes, seed):
    print("| Command |", " | ".join(f"{POINTS[k]:,} points or {SIDES[k]}²" for k in sizes), "|")
    print("|" + " --- |" * (1 + len(sizes)))
    for line in LINES:
        _seconds(line, 0, seed)
        print(f"| `{line}` |", " | ".join(f"{_seconds(line, size, seed):.2f} s" for size in sizes), "|", flush=True)
