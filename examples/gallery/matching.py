"""Gromov-Wasserstein matches a simulated graph to a shuffled copy that has lost some edges; a pose is fitted to a
shape.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import distance_matrix

import monge

random = np.random.default_rng(0)
t = np.linspace(0.5, 3 * np.pi, 150)
spiral = np.column_stack([t * np.cos(t), t * np.sin(t)]) + random.normal(0, 0.25, (150, 2))
edges, order = np.triu(distance_matrix(spiral, spiral) < 1.6, 1), random.permutation(150)
fewer = (edges & (random.random(edges.shape) < 0.9))[np.ix_(order, order)]
matched = monge.gromov_wasserstein(*(monge.Graph(csr_array(given), p=1) for given in (edges, fewer)))


def posed(pose):
    size, angle, *shift = pose
    return size * spiral @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]] + shift


scan = random.permutation(posed([0.7, 0.6, 20, 4]) + random.normal(0, 0.1, spiral.shape))[:140]
pose = monge.estimation.fit(posed, [1, 0, 0, 0], scan).parameters

figure, axes = plt.subplots(1, 2, figsize=(11, 2.8), layout="constrained")
for places, links, colours in (spiral, edges, t), (spiral[order] * [-1, 1] + [20, 0], fewer, matched.push(t)):
    axes[0].plot(*places[np.argwhere(links)].T, color="0.8", zorder=0)
    axes[0].scatter(*places.T, c=colours, s=14)
for cloud, colour, size in (spiral, "0.7", 6), (scan, "tab:orange", 30), (posed(pose), "black", 3):
    axes[1].scatter(*cloud.T, color=colour, s=size)
for axis, title in zip(axes, ("graph matching", "shape registration"), strict=True):
    axis.set(title=title, aspect="equal", xticks=[], yticks=[])
figure.savefig("matching.png", dpi=80)
