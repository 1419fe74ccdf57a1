"""`monge transport`"""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from monge.cli.conventions import Session, as_cost
from monge.geometry import Grid, Mesh
from monge.io import Inputs, arrays, cells, files, outputs
from monge.transport.solve import equal_within, solve

NAME = "transport"
EXAMPLES = """\b
Examples:
  monge transport depots.xlsx shops.xlsx -o shipments.xlsx
  monge transport day1.csv day2.csv --blur 0.1 --reach 2 -o plan.npz
  monge transport scan.ply model.ply --map moved.csv
"""
# Entries of an entropic plan are listed down to this share of a bin's mean mass.
NEGLIGIBLE = 1e-9


def _bins(inputs: Inputs, side: int, indices: Any) -> tuple[list[str], list[Any]]:
    """The columns that say which bins these are: labels, words, cells, or places counted from 0."""
    name = ("source", "target")[side]
    if isinstance(inputs.geometry, Grid):
        axes = np.unravel_index(indices, inputs.geometry.dimensions)
        return [f"{name} {axis}" for axis in (["row", "column"] if len(axes) == 2 else range(len(axes)))], list(axes)
    labels = inputs.words or inputs.read[side].labels
    return [name], [[labels[k] for k in indices] if labels else indices]


def _write_plan(path: Path, inputs: Inputs, plan: Any) -> None:
    if files.suffix_of(path) not in cells.SUFFIXES:
        return arrays.write_arrays(path, source=plan.row, target=plan.col, mass=plan.data)
    (sources, rows), (targets, columns) = _bins(inputs, 0, plan.row), _bins(inputs, 1, plan.col)
    cells.write_table(path, [*sources, *targets, "mass"], [*rows, *columns, plan.data])


def _write_map(path: Path, inputs: Inputs, places: Any, masses: Any) -> None:
    if inputs.geometry is not None:
        return arrays.write_arrays(path, map=places)
    if files.suffix_of(path) in cells.SUFFIXES and (labels := inputs.read[0].labels):
        names = ["label", *outputs.coordinate_names(inputs, places.shape[1]), "mass"]
        return cells.write_table(path, names, [labels, *places.T, masses])
    outputs.write_cloud(path, inputs, places, masses)


def run(
    session: Session,
    source: Path,
    target: Path,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The plan to write: a table, .npz or .mat.")
    ] = None,
    map_file: Annotated[Path | None, typer.Option("--map", help="Write each source point's mean destination.")] = None,
    blur: Annotated[float, typer.Option(help="eps is this length to the power p; 0 is exact.")] = 0,
    reach: Annotated[
        float | None, typer.Option(help="Let mass vanish and appear; rho is this length to the power p.")
    ] = None,
    move: Annotated[float | None, typer.Option(help="Move only this much mass.")] = None,
) -> None:
    """Find the cheapest plan that moves the source onto the target, and print its cost."""
    for path in filter(None, (output, map_file)):
        session.check_output(path, [source, target])
    if output and map_file and output.resolve() == map_file.resolve():
        raise ValueError("--output and --map name the same file")
    if output:
        files.check_suffix(output, (*cells.SUFFIXES, ".npz", ".mat"))
    inputs = session.read([source, target])
    if map_file and (inputs.words or isinstance(inputs.geometry, Mesh)):
        raise ValueError("--map needs clouds or grids, where a mean place makes sense")
    if map_file:
        files.check_suffix(map_file, outputs.suffixes_for(inputs) if inputs.geometry is None else arrays.SUFFIXES)
    geometry, a, b = inputs.pair()
    if reach is None and move is None and not equal_within(a.sum(), b.sum(), narrow=False):
        session.note(
            f"the totals are {a.sum():.9g} and {b.sum():.9g}, so each is scaled to 1; --reach or --move keeps them"
        )
        a, b = a / a.sum(), b / b.sum()
    eps, rho = as_cost("--blur", blur, inputs, zero=True) or 0.0, as_cost("--reach", reach, inputs)
    result = solve(geometry, a, b, eps=eps, rho=rho, mass=move, progress=eps > 0 and not session.quiet)
    if output:
        _write_plan(output, inputs, result.plan.tosparse(NEGLIGIBLE * result.mass / a.size if eps else 0).tocoo())
    if map_file:
        _write_map(map_file, inputs, result.map(), result.plan.sum(1))
    fields = {name: getattr(result, name) for name in ("cost", "value", "mass", "error", "n_iter")}
    session.finish(f"{result.cost:.12g}", **fields, output=output, map=map_file)
