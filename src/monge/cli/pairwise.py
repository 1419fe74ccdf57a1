"""`monge pairwise`"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from monge.cli.conventions import Scheduler, Session, connected
from monge.cli.distance import Blur, Loss, loss_of
from monge.core.arrays import Array
from monge.io import Inputs, arrays, cells, files
from monge.io.journal import Journal, fingerprint
from monge.matrices.inputs import read_collections
from monge.matrices.nearest import nearest
from monge.matrices.pairwise import Job

NAME = "pairwise"
EXAMPLES = """\b
Examples:
  monge pairwise samples/ -o distances.xlsx
  monge pairwise digits.npy --arrays stack -o distances.npy --scheduler tcp://head:8786
  monge pairwise letters/ --vectors glove.6B.300d.txt --nearest 10 -o neighbours.csv
"""


def _identity(job: Job, *settings: object) -> str:
    geometry, first = job.collections[:2]
    owner = getattr(geometry, "paths", geometry)
    return fingerprint(
        owner, *(getattr(owner, name, None) for name in ("x", "vertices", "faces")), *first, job.step, *settings
    )


def _write_matrix(output: Path, names: list[str], matrix: Array) -> None:
    if files.suffix_of(output) in arrays.SUFFIXES:
        arrays.write_arrays(output, distances=matrix, names=np.array(names))
    else:
        cells.write_table(output, ["name", *names], [names, *matrix.T])


def _write_neighbours(output: Path, inputs: Inputs, k: int, progress: bool) -> None:
    files.check_suffix(output, (*cells.SUFFIXES, ".npz", ".mat"))
    distances, indices = nearest(
        inputs.geometry, inputs.measures, k=k, metric=inputs.metric, p=inputs.p, progress=progress
    )
    names = np.array(inputs.names)
    if files.suffix_of(output) in arrays.SUFFIXES:
        return arrays.write_arrays(output, distances=distances, indices=indices, names=names)
    columns = names.repeat(k), np.tile(np.arange(1, k + 1), len(names)), names[indices.ravel()], distances.ravel()
    cells.write_table(output, ["name", "rank", "neighbour", "distance"], columns)


def run(
    session: Session,
    paths: Annotated[list[Path], typer.Argument(metavar="FILES...", help="The files to compare, or folders of them.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The table or array to write.")],
    loss: Loss = "wasserstein",
    blur: Blur = None,
    k: Annotated[int | None, typer.Option("--nearest", metavar="K", help="List only each file's K nearest.")] = None,
    scheduler: Scheduler = None,
) -> None:
    """Write the distance between every two files. If it is stopped, the same command goes on from there."""
    files.check_suffix(output, cells.SUFFIXES + arrays.SUFFIXES)
    session.check_output(output, paths)
    inputs = session.read(paths)
    function = loss_of(loss, blur, inputs)
    if k is not None:
        if function or scheduler:
            raise ValueError("--nearest is for the exact distance, in this process")
        _write_neighbours(output, inputs, k, not session.quiet)
        return session.finish(output=output, names=inputs.names)
    job = Job(read_collections(inputs.geometry, inputs.measures, None, inputs.metric, inputs.p, not function), function)
    journal, written = Journal(output.with_name(f".{output.name}.progress"), _identity(job, loss, blur)), False
    try:
        if finished := journal.finished():
            session.note(f"going on from {len(finished) / job.strips:.0%}")
        with connected(scheduler) as client:
            fresh = job.run([strip for strip in range(job.strips) if strip not in finished], client)
            matrix = job.assemble(journal.replay(fresh), not session.quiet)
        _write_matrix(output, inputs.names, matrix)
        written = True
    finally:
        journal.close(written)
    session.finish(output=output, names=inputs.names, resumed=len(finished) / job.strips)
