"""Free-support barycenters of simulated clouds: the mean (p=2) follows an outlier, and the median (p=1) does not."""

import matplotlib.pyplot as plt
import numpy as np

import monge

random = np.random.default_rng(0)
angles = random.uniform(0, 2 * np.pi, (3, 600))
rings = [np.column_stack([np.cos(t), np.sin(t)]) + random.normal(0, 0.04, (600, 2)) for t in angles]
clouds = [rings[0] * [1, 0.6], rings[1] * [0.6, 1], rings[2] * 0.8, random.normal([5, 0], 0.3, (400, 2))]

figure, axes = plt.subplots(1, 2, figsize=(11, 2.2), layout="constrained")
for axis, p in zip(axes, (2, 1), strict=True):
    axis.scatter(*np.concatenate(clouds).T, s=2, color="0.75")
    axis.scatter(*monge.free_barycenter(clouds, size=300, p=p).points.T, s=5)
    axis.set(title=f"p={p}", aspect="equal", xticks=[], yticks=[])
figure.savefig("clouds.png", dpi=80)
