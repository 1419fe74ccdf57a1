"""Sixteen simulated activations on a real cortex: FreeSurfer's fsaverage5, which comes with nilearn."""

import matplotlib.pyplot as plt
import numpy as np
from nilearn import datasets, plotting, surface

import monge

files = datasets.fetch_surf_fsaverage("fsaverage5")
vertices, faces = surface.load_surf_mesh(files["white_left"])
directions = surface.load_surf_mesh(files["sphere_left"]).coordinates / 100

# Each subject has one patch, with a place and a strength of its own.
random = np.random.default_rng(0)
centres = np.array([-0.95, -0.1, 0.2]) + random.normal(0, 0.2, (16, 3))
centres /= np.linalg.norm(centres, axis=1, keepdims=True)
densities = random.uniform(0.5, 2, (16, 1)) * np.exp((centres @ directions.T - 1) / 0.07**2)

heat, geodesic = monge.Mesh(vertices, faces, distance="heat"), monge.Mesh(vertices, faces, p=1)
masses = densities * heat.areas
median = monge.barycenter(geodesic, masses, eps=2)
panels = {
    "one subject": masses[0],
    "Euclidean mean": masses.mean(0),
    "geodesic, p=1": median.total * median.masses,
    "heat kernel, totals kept by rho": monge.barycenter(heat, masses, eps=30, rho=1e4, debias=False).masses,
}
figure, axes = plt.subplots(1, 4, figsize=(12, 2.6), subplot_kw={"projection": "3d"}, layout="constrained")
for axis, (title, values) in zip(axes, panels.items(), strict=True):
    style = {"bg_map": files["sulc_left"], "threshold": 0.03, "vmin": 0, "vmax": 1, "cmap": "plasma", "colorbar": False}
    plotting.plot_surf(files["infl_left"], values / heat.areas, axes=axis, title=title, **style)
figure.savefig("cortex.png", dpi=80)
