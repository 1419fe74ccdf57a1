"""Thirty simulated pairs of nested ellipses, under the Euclidean, symmetric KL and Wasserstein means."""

import matplotlib.pyplot as plt
import numpy as np

import monge

SIZE = 80
random, cells = np.random.default_rng(0), np.indices((SIZE, SIZE)).T / SIZE


def ellipse(centre, radii):
    radius = np.linalg.norm((cells - centre) / radii, axis=-1)
    return np.abs(radius - 1) * radii.min() < 0.8 / SIZE


images = []
for _ in range(30):
    centre, radii = random.uniform(0.3, 0.7, 2), random.uniform(0.14, 0.28, 2)
    inner = ellipse(centre + radii * random.uniform(-0.15, 0.15, 2), radii * random.uniform(0.3, 0.55, 2))
    images.append(ellipse(centre, radii) | inner)

panels = {
    "30 inputs": np.block([images[row : row + 6] for row in range(0, 30, 6)]),
    "Euclidean mean": monge.euclidean_mean(images),
    "symmetric KL mean": monge.symmetric_kl_mean(images, smoothing=1e-3),
    "Wasserstein barycenter": monge.barycenter(monge.Grid((SIZE, SIZE)), images).masses,
}
figure, axes = plt.subplots(1, 4, figsize=(12, 3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray_r")
    axis.set(title=title, xticks=[], yticks=[])
figure.savefig("ellipses.png", dpi=80)
