"""`monge barycenter`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from monge.barycenters.fixed import barycenter
from monge.barycenters.free import free_barycenter
from monge.cli.conventions import Scheduler, Session, as_cost, connected
from monge.core import checks
from monge.io import files, outputs

NAME = "barycenter"
EXAMPLES = """\b
Examples:
  monge barycenter duck.png heart.png --weights 3 1 -o mostly-duck.png
  monge barycenter subjects/ --clip -o group.nii.gz
  monge barycenter *.func.gii --mesh white.surf.gii --heat -o group.func.gii
  monge barycenter a.csv b.csv c.csv --points 500 -o average.csv
"""
Blur = Annotated[
    float | None,
    typer.Option(help="eps is this length to the power p; 0 is exact. By default 1.5 bins, and 0 for clouds."),
]


def run(
    session: Session,
    paths: Annotated[list[Path], typer.Argument(metavar="FILES...", help="The files to average, or folders of them.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write, of the inputs' kind or .npz.")],
    weights: Annotated[
        list[float] | None,
        typer.Option("--weights", "-w", metavar="W ...", help="One for each input; equal by default."),
    ] = None,
    blur: Blur = None,
    debias: Annotated[bool | None, typer.Option(help="Undo the blur. By default, wherever the cost allows it.")] = None,
    points: Annotated[
        int | None, typer.Option(help="For clouds: the number of points, which get equal masses.")
    ] = None,
    scheduler: Scheduler = None,
) -> None:
    """Average files by moving their mass, where a blend would overlay them."""
    session.check_output(output, paths)
    inputs = session.read(paths)
    files.check_suffix(output, outputs.suffixes_for(inputs))
    if weights:
        if len(weights) != len(inputs.names):
            raise ValueError(f"--weights has {len(weights)} numbers for {len(inputs.names)} inputs; give one for each")
        checks.masses("--weights", weights, (len(weights),))
    eps = as_cost("--blur", blur, inputs, zero=True)
    shared: dict[str, Any] = {"weights": weights or None, "progress": not session.quiet}
    if inputs.geometry is None:
        if scheduler or debias:
            raise ValueError("--scheduler and --debias are not for clouds")
        clouds, masses = zip(*inputs.measures, strict=True)
        if points is None and files.suffix_of(output) in (".npy", ".obj"):  # these hold no masses
            points = max(map(len, clouds))
        metric = inputs.metric or "euclidean"
        result = free_barycenter(clouds, masses, size=points, metric=metric, p=inputs.power, eps=eps or 0, **shared)
        outputs.write_cloud(output, inputs, result.points, result.masses * result.total)
    else:
        if points is not None:
            raise ValueError("--points is for clouds")
        with connected(scheduler) as client:
            result = barycenter(inputs.geometry, inputs.histograms(), eps=eps, debias=debias, client=client, **shared)
        is_picture = any(measure.ink for measure in inputs.read)
        outputs.write_masses(output, inputs, result.masses * (1 if is_picture else result.total))
    session.finish(output=output, **{name: getattr(result, name) for name in ("eps", "debiased", "error", "n_iter")})
