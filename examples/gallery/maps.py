"""From a disc to two squares: the Brenier map, the barycenter with no entropy, and Beckmann's flow."""

import matplotlib.pyplot as plt
import numpy as np

import monge

grid, (rows, columns) = monge.Grid((192, 192)), np.indices((192, 192))
disc = np.hypot(rows - 96, columns - 55) < 35
squares = np.maximum(abs(abs(rows - 96) - 55), abs(columns - 145)) < 24

figure, axes = plt.subplots(1, 3, figsize=(11, 3.8), layout="constrained")
monge.plot.map(monge.brenier(grid, disc, squares), axes[0], width=0.003)
monge.plot.barycenters(monge.brenier_barycenter(grid, [disc, squares]), axes[1])
monge.plot.flow(monge.beckmann(grid, disc, squares), axes[2])
for axis, title in zip(axes, ("the map", "the barycenter", "the W1 flow over its potential"), strict=True):
    axis.set(title=title, xticks=[], yticks=[])
figure.savefig("maps.png", dpi=80)
