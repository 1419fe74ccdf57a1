"""Two problems over measures, as flows of particles: sparse spikes under a blur, and a two-layer network."""

import matplotlib.pyplot as plt
import numpy as np

from monge import flows

random, samples = np.random.default_rng(0), np.linspace(-1, 1, 100)


def least_squares(features, observed, sparsity=0.0):
    """Half the mean squared misfit of Σ a_i feature(x_i), plus `sparsity` times the total mass."""

    def energy(x, a):
        values, gradients = features(x)
        misfit = a @ values - observed
        first = values @ misfit / len(samples) + sparsity
        return np.mean(misfit**2) / 2 + sparsity * a.sum(), first, gradients @ misfit / len(samples)

    return flows.Functional(energy)


def blurred(x):
    values = np.exp(-np.square(samples - x) / (2 * 0.12**2))
    return values, (values * (samples - x) / 0.12**2)[:, None]


def neurons(x):
    slope, bias, out = x.T[:, :, None]
    hidden = np.tanh(slope * samples + bias)
    return out * hidden, np.stack([out * (1 - hidden**2) * samples, out * (1 - hidden**2), hidden], 1)


spikes, heights = np.array([-0.5, 0.1, 0.45]), np.array([1.0, 0.6, 0.8])
signal = heights @ blurred(spikes[:, None])[0]
found = flows.particles(least_squares(blurred, signal, 2e-3), np.linspace(-0.9, 0.9, 40), time=60, steps=600, rho=0.4)
trained = flows.particles(
    least_squares(neurons, np.sin(4 * samples)), random.normal(0, 2, (200, 3)), time=300, steps=1000
)

figure, axes = plt.subplots(1, 2, figsize=(11, 3.2), layout="constrained")
axes[0].scatter(found.points[::5], found.times[::5, None].repeat(40, 1), s=60 * found.masses[::5], linewidths=0)
axes[0].scatter(spikes, [64] * 3, s=60 * heights, color="black", marker="v")
axes[0].set(title="spikes, by an unbalanced flow", ylabel="time")
for k, shade in (0, "0.85"), (30, "0.6"), (1000, "tab:blue"):
    axes[1].plot(samples, neurons(trained.points[k])[0].mean(0), color=shade)
axes[1].plot(samples, np.sin(4 * samples), "k:")
axes[1].set(title="a network of 200 neurons, over time")
figure.savefig("particles.png", dpi=80)
