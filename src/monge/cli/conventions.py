"""What all commands share: options that take several numbers, and exit codes."""

from typing import Any

import typer
from typer.core import TyperCommand

from monge.core.errors import ConvergenceError

FAILED, BAD_INPUT = 1, 2


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Read `--weights 1 3` as `--weights 1 --weights 3`, the only form that Typer knows."""
        lists = {name for option in self.params if option.multiple for name in option.opts}
        spelled, option = list[str](), None
        for word in args:
            if option and _is_number(word):
                spelled += [word] if spelled[-1] == option else [option, word]
            else:
                option = name if (name := word.partition("=")[0]) in lists else None
                spelled.append(word)
        return super().parse_args(ctx, spelled)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (ValueError, ConvergenceError, MemoryError, OSError) as error:
            typer.echo(f"monge: {error}", err=True)
            raise typer.Exit(BAD_INPUT if isinstance(error, ValueError) else FAILED) from None
