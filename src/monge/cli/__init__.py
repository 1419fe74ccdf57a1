"""The `monge` command."""

from typing import Annotated

import typer

from monge.cli.barycenter import EXAMPLES, barycenter
from monge.cli.conventions import Command

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command(cls=Command, epilog=EXAMPLES, no_args_is_help=True)(barycenter)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"monge {version('monge')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Optimal transport and Wasserstein barycenters."""
