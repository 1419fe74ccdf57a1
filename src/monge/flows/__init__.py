"""Gradient flows of measures. Energies add up and scale, as in `Potential(v) + 0.5 * Entropy()`."""

from monge.flows.energies import Congestion, Energy, Entropy, Functional, Interaction, Loss, PorousMedium, Potential
from monge.flows.jko import jko
from monge.flows.particles import Flow, langevin, particles

__all__ = [
    "Congestion", "Energy", "Entropy", "Flow", "Functional", "Interaction", "Loss", "PorousMedium", "Potential",
    "jko", "langevin", "particles",
]  # fmt: skip
