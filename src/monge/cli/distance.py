"""`monge distance`"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from monge.cli.conventions import Session, as_cost
from monge.io import Inputs
from monge.matrices.pairwise import choose_loss
from monge.transport.distance import wasserstein

NAME = "distance"
EXAMPLES = """\b
Examples:
  monge distance A.csv B.csv
  monge distance before.nii.gz after.nii.gz --loss sinkhorn --blur 4
  monge distance speech.txt reply.txt --vectors glove.6B.300d.txt
"""
Loss = Annotated[
    Literal["wasserstein", "sinkhorn", "mmd", "sliced_wasserstein"],
    typer.Option(help="The exact distance, the Sinkhorn divergence, the energy MMD, or the sliced distance."),
]
Blur = Annotated[float | None, typer.Option(help="For --loss sinkhorn: eps is this length to the power p.")]


def loss_of(loss: str, blur: float | None, inputs: Inputs) -> Any:
    if (loss == "sinkhorn") != (blur is not None):
        raise ValueError("--loss sinkhorn needs --blur, and no other loss takes it")
    return choose_loss(loss, as_cost("--blur", blur, inputs))


def run(session: Session, first: Path, second: Path, loss: Loss = "wasserstein", blur: Blur = None) -> None:
    """Print the distance between two files, each scaled to total mass 1."""
    inputs = session.read([first, second])
    function, (geometry, a, b) = loss_of(loss, blur, inputs), inputs.pair()
    options = {"progress": not session.quiet} if loss == "sinkhorn" else {}
    value = float((function or wasserstein)(geometry, a, b, **options))
    session.finish(f"{value:.12g}", distance=value, loss=loss, p=inputs.power)
