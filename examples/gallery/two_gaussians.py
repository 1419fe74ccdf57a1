"""Two Gaussians on a grid: the exact barycenter is jagged, and a little entropy brings it nearer the true one."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm

import monge

x, step = np.linspace(-5, 5, 150, retstep=True)
grid, inputs = monge.Grid(len(x), spacing=step, origin=x[0]), [norm(2, 1).pdf(x), norm(-2, 0.25).pdf(x)]
mean, variance = monge.gaussian.barycenter([[2], [-2]], [[[1]], [[0.25**2]]])

figure, axes = plt.subplots(1, 3, figsize=(11, 2.8), sharey=True, layout="constrained")
settings = {
    "exact, eps=0": {"eps": 0},
    "smoothed, eps=0.2": {"eps": 0.2, "debias": False},
    "debiased, eps=0.2": {"eps": 0.2},
}
for axis, (title, options) in zip(axes, settings.items(), strict=True):
    axis.plot(x, np.transpose(inputs), color="0.7")
    axis.fill_between(x, monge.barycenter(grid, inputs, **options).masses / step, step="mid", alpha=0.7)
    axis.plot(x, norm(mean[0], variance[0, 0] ** 0.5).pdf(x), "k--", linewidth=1, label="closed form")
    axis.set(title=title, ylim=(0, 1.7))
axes[0].legend()
figure.savefig("two_gaussians.png", dpi=80)
