"""Laguerre cells of equal mass on a ring, ranks of a simulated sample, and a stippling."""

import matplotlib.pyplot as plt
import numpy as np

import monge

random, grid = np.random.default_rng(0), monge.Grid((128, 128), spacing=1 / 64, origin=-1)
rows, columns = grid.points.x.reshape(128, 128, 2).T
ring = np.exp(-np.square(np.hypot(rows, columns) - 0.6) / 0.03) * (1.3 + columns)
sample = random.normal(size=(600, 2))
sample[:, 1] = sample[:, 1] / 2 + sample[:, 0] ** 2 / 2

figure, axes = plt.subplots(1, 3, figsize=(11, 3.7), layout="constrained")
monge.plot.cells(monge.semidiscrete(grid, ring, random.normal(size=(150, 2))), axes[0])
monge.plot.ranks(monge.Quantiles(sample), axes[1])
monge.plot.barycenters(monge.quantize(grid, ring, size=1500, equal_masses=True), axes[2], color="black")
for axis, title in zip(axes, ("cells of equal mass", "distance of the rank from the centre", "stippling"), strict=True):
    axis.set(title=title, xticks=[], yticks=[])
figure.savefig("laguerre.png", dpi=80)
