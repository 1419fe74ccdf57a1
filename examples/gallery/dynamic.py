"""Benamou-Brenier paths: through a gap in a wall, and with mass that grows."""

import matplotlib.pyplot as plt
import numpy as np

import monge

grid, (rows, columns) = monge.Grid((48, 48)), np.indices((48, 48))


def blob(row, column):
    return np.maximum(0, 49 - (rows - row) ** 2 - (columns - column) ** 2)


wall = (abs(columns - 24) < 2) & (abs(rows - 34) > 4)
figure, axes = plt.subplots(2, figsize=(11, 3.8), layout="constrained")
monge.plot.frames(monge.benamou_brenier(grid, blob(12, 10), blob(12, 38), obstacles=wall), axes[0])
monge.plot.frames(monge.benamou_brenier(grid, blob(12, 10), blob(16, 22) + blob(38, 38), rho=300), axes[1])
figure.savefig("dynamic.png", dpi=80)
