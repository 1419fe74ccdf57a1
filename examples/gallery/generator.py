"""One generator in PyTorch, trained with the Sinkhorn divergence and against a critic, which is the dual form of W1."""

import matplotlib.pyplot as plt
import torch
from torch import nn

import monge

torch.manual_seed(0)


def data(n):
    t = torch.rand(n) * 2 - 1
    return torch.stack([t, torch.sin(3 * t) / 2], 1) + 0.03 * torch.randn(n, 2)


class Sorted(nn.Module):
    """Sorts pairs of units. Unlike ReLU it keeps the length of gradients, so a bounded network can be steep."""

    def forward(self, x):
        return x.unflatten(-1, (-1, 2)).sort().values.flatten(-2)


def network(outputs, activation, wrap=lambda layer: layer):
    layers = [wrap(nn.Linear(*sizes)) for sizes in ((2, 32), (32, 32), (32, outputs))]
    return nn.Sequential(layers[0], activation, layers[1], activation, layers[2])


def descend(optimiser, loss):
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def train(loss, rate, steps):
    generator = network(2, nn.Tanh())
    optimiser = torch.optim.Adam(generator.parameters(), rate, (0.5, 0.9))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.05, steps)
    for _ in range(steps):
        descend(optimiser, loss(generator(torch.randn(128, 2))))
        schedule.step()
    return generator(torch.randn(500, 2)).detach()


# Clipping its weights would not make the critic 1-Lipschitz. Bounding each layer's operator norm does.
critic = network(1, Sorted(), nn.utils.parametrizations.spectral_norm)
critic_optimiser = torch.optim.Adam(critic.parameters(), 1e-2, (0.5, 0.9))


def against_the_critic(fake):
    for _ in range(4):
        descend(critic_optimiser, critic(fake.detach()).mean() - critic(data(128)).mean())
    return -critic(fake).mean()


samples = {
    "Sinkhorn divergence": train(
        lambda fake: monge.sinkhorn_divergence(monge.Points(fake, data(128)), eps=0.01), 1e-2, 600
    ),
    "a 1-Lipschitz critic": train(against_the_critic, 3e-3, 800),
}
figure, axes = plt.subplots(1, 2, figsize=(11, 3), layout="constrained")
for axis, (name, fake) in zip(axes, samples.items(), strict=True):
    axis.scatter(*(real := data(500)).T, s=6, color="0.75")
    axis.scatter(*fake.T, s=6)
    axis.set(title=f"{name}: W2 = {monge.wasserstein(monge.Points(fake, real)):.2f}", aspect="equal")
figure.savefig("generator.png", dpi=80)
