"""The `monge` command."""

from typing import Annotated, Any

import typer

from monge.cli import barycenter, colour, distance, interpolate, pairwise, transport
from monge.cli.conventions import Command, with_shared_options

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
_module: Any
for _module in distance, transport, barycenter, interpolate, pairwise, colour:
    app.command(_module.NAME, cls=Command, epilog=_module.EXAMPLES, no_args_is_help=True)(
        with_shared_options(_module.run)
    )


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"monge {version('monge')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Optimal transport and Wasserstein barycenters between files.

    The exit code is 2 for bad input, 3 if a solver falls short, 4 for a missing extra, and 1 for any other failure.
    """
