"""JKO steps: a crowd that cannot be squeezed heads for a corner, and a porous medium spreads."""

import matplotlib.pyplot as plt
import numpy as np

import monge
from monge import flows

grid, (rows, columns) = monge.Grid((48, 48)), np.indices((48, 48))
groups = 0.5 * ((np.hypot(rows - 12, columns - 12) < 9) | (np.hypot(rows - 32, columns - 16) < 7))
crowd = flows.Potential(np.hypot(rows - 47, columns - 47)) + flows.Congestion(1)

figure, axes = plt.subplots(2, figsize=(11, 3.8), layout="constrained")
monge.plot.frames(flows.jko(crowd, grid, groups, time=50, steps=20), axes[0])
monge.plot.frames(flows.jko(flows.PorousMedium(3), grid, groups, time=150, steps=20), axes[1])
figure.savefig("crowd.png", dpi=80)
