"""An entropic barycenter whose inputs are shared out among Dask workers. Each runs the scaling loop on its own."""

from functools import partial
from typing import Any

from monge.barycenters.inputs import read_inputs
from monge.barycenters.result import Average
from monge.barycenters.smoothed import Pose, smoothed_average
from monge.core import checks
from monge.core.arrays import Array, Style
from monge.core.iteration import Control
from monge.geometry.bundle import Bundle, Costs
from monge.parallel.lockstep import Member, run_in_step


def read_lazily(geometry: Any, measures: Any) -> tuple[Costs, Any, Style]:
    """As `read_inputs` for a Dask array, of which only the first input comes to the driver."""
    costs, first, style = read_inputs(geometry, measures[:1].compute(), False)
    if first.ndim != 2:
        raise ValueError(f"a Dask array must hold the inputs of one barycenter, not a batch of shape {measures.shape}")
    return costs, measures.reshape(len(measures), -1), style


def _work(eps: float, pose: Pose, balanced: bool, tol: float, max_iter: Any, shard: list[Any], team: Member) -> Any:
    costs, measures, weights, span = shard
    measures = checks.masses(f"measures[{span.start}:{span.stop}]", measures, measures.shape[1:])[0]
    with Control(tol, max_iter, team.report) as control:
        average = smoothed_average(
            costs, measures, weights, eps, partial(pose, team=team), balanced, None, control, team
        )
    value = average.value()  # now, as the inputs are about to be released
    return average._replace(value=partial(float, value), state=None) if team.rank == 0 else None


def sharded_average(
    client: Any, costs: Costs, measures: Any, weights: Array, eps: float, pose: Pose, balanced: bool, control: Control
) -> Average:
    def cut(first: int, last: int) -> tuple[Any, ...]:
        own = Bundle(costs.members[first:last]) if isinstance(costs, Bundle) else costs
        return own, measures[first:last, : own.shape[1]], weights[first:last], slice(first, last)

    max_iter = control.max_iter if isinstance(control.max_iter, int) else None
    return run_in_step(client, partial(_work, eps, pose, balanced, control.tol, max_iter), cut, len(weights), control)
