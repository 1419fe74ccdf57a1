"""A fit where maximum likelihood fails, and how fast three losses between samples of one law fall to zero."""

import matplotlib.pyplot as plt
import numpy as np

import monge

random = np.random.default_rng(0)
angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
circle = np.column_stack([np.cos(angles), np.sin(angles)])
# The model lives on a curve, which no noisy sample lies on. So every likelihood is zero.
data = [2, 1] + 1.5 * circle + random.normal(0, 0.1, circle.shape)
*centre, radius = monge.estimation.fit(lambda t: t[:2] + t[2] * circle, [0, 0, 0.5], data).parameters

figure, axes = plt.subplots(1, 4, figsize=(11, 2.8), layout="constrained")
axes[0].scatter(*data.T, s=4, color="0.6")
axes[0].plot(*(centre + radius * circle).T)
axes[0].set(title="a circle, fitted by W2", aspect="equal")
sizes = 2 ** np.arange(4, 10)
losses = {
    "W2": monge.wasserstein,
    "√ energy MMD": lambda points: np.sqrt(monge.mmd(points)),
    "√ Sinkhorn divergence": lambda points: np.sqrt(monge.sinkhorn_divergence(points, eps=0.5)),
}
for axis, (name, loss) in zip(axes[1:], losses.items(), strict=True):
    for d in 2, 4, 8:
        means = [loss(monge.Points(*random.random((2, 10, n, d)))).mean() for n in sizes]
        axis.loglog(sizes, means, label=f"d={d}: slope {np.polyfit(np.log(sizes), np.log(means), 1)[0]:.2f}")
    axis.set(title=name, xlabel="samples")
    axis.minorticks_off()
    axis.legend(fontsize=8)
figure.savefig("statistics_of_losses.png", dpi=80)
