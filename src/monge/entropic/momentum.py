"""Nesterov's momentum, for problems that stall and have no Newton step.

Anderson acceleration needs a residual that changes as the state moves. Momentum also crosses the long flat stretches
where it does not, such as when a part of a plan has come loose and must drift until it meets another.
"""

from typing import Any

from monge.core.arrays import Array
from monge.entropic.problem import Problem, Sweep


class Momentum:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.forget()

    def forget(self) -> None:
        self.previous: Array | None = None
        self.age: Any = 0

    def step(self, state: Array, sweep: Sweep) -> Array:
        previous, self.previous = self.previous, sweep.update
        if previous is None:
            return sweep.update
        xp = self.problem.xp
        move, roots = sweep.update - previous, xp.sqrt(self.problem.marginal()[0])
        ascent = xp.einsum("si,si,i->", move.reshape(-1, len(roots)), sweep.residual.reshape(-1, len(roots)), roots)
        # Start again from rest when the step opposes the motion.
        self.age = (self.age + 1) * (self.problem.team.combine(ascent) > 0)
        move *= self.age / (self.age + 3)
        move += sweep.update
        return move
