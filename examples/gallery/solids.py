"""From a torus to a cross of three bars, in one call on a 64³ grid. The shapes are drawn here."""

import matplotlib.pyplot as plt
import numpy as np
from skimage.measure import marching_cubes

import monge

SIZE = 64
cells = (np.indices((SIZE,) * 3) + 0.5) / SIZE - 0.5
torus = np.hypot(np.hypot(cells[0], cells[1]) - 0.3, cells[2]) < 0.11
cross = (np.median(np.abs(cells), 0) < 0.1) & (np.abs(cells).max(0) < 0.42)

times = np.linspace(0, 1, 5)
volumes = monge.barycenter(monge.Grid(torus.shape), [torus, cross], np.column_stack([1 - times, times])).masses

figure, axes = plt.subplots(1, 5, figsize=(12, 2.5), subplot_kw={"projection": "3d"}, layout="constrained")
for axis, volume in zip(axes, volumes, strict=True):
    vertices, faces, _, _ = marching_cubes(volume, np.square(volume).sum() / 2)  # half of the typical density
    axis.plot_trisurf(*vertices.T, triangles=faces, antialiased=False, color="lightsteelblue")
    axis.set(xlim=(0, SIZE), ylim=(0, SIZE), zlim=(0, SIZE))
    axis.set_box_aspect((1, 1, 1), zoom=1.5)
    axis.set_axis_off()
figure.savefig("solids.png", dpi=80)
