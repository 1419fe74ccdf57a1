"""What all commands share: how to read files, what to print, and exit codes."""

import contextlib
import dataclasses
import functools
import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from monge.core import checks
from monge.core.errors import ConvergenceError
from monge.core.extras import require
from monge.io import Inputs, Options, cells, files, read
from monge.io.inputs import list_files

EXIT_CODES: dict[type[Exception], int] = {
    ValueError: 2,
    NotImplementedError: 2,
    ConvergenceError: 3,
    ModuleNotFoundError: 4,
    MemoryError: 1,
    OSError: 1,
}
HELP = {
    "p": "The power of the distance. By default 2, and 1 for documents.",
    "metric": "euclidean, cityblock, chebyshev, cosine, sphere or haversine.",
    "columns": "Tables: the coordinates, by name or number, as in x,y.",
    "mass_column": "Tables: the masses, if not in a column named mass or weight.",
    "decimal": "Tables: the decimal mark, where the numbers do not show it.",
    "header": "Tables: whether a first row of numbers holds the names.",
    "arrays": "Arrays: rows of points, masses on a grid, or a stack of such grids along the first axis.",
    "clip": "Count negative masses and NaN as zero.",
    "mass": "Pictures: what counts as mass. By default, what stands out from the background.",
    "size": "Pictures: stretch them to this size first, as in 256x256.",
    "mesh": "A surface (PLY, OBJ, GIfTI), on whose vertices the inputs are values.",
    "heat": "With --mesh: use the heat kernel, which suits large surfaces.",
    "density": "With --mesh: the values are per unit of area.",
    "vectors": "Word vectors (GloVe or word2vec text); the inputs are then documents.",
}
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")]


@dataclasses.dataclass
class Session:
    """One run of a command. Results go to stdout, and everything else to stderr."""

    options: Options
    as_json: bool
    quiet: bool
    notes: list[str] = dataclasses.field(default_factory=list)

    def note(self, *notes: str) -> None:
        self.notes += notes
        for note in () if self.quiet else notes:
            _to_stderr(note)

    def check_output(self, output: Path, paths: Iterable[Path]) -> None:
        given = [*list_files(paths), *filter(None, (self.options.mesh, self.options.vectors))]
        files.check_output(output, [files.split_part(path)[0] for path in given])
        cells.check_writable(output)

    def read(self, paths: Iterable[Path]) -> Inputs:
        inputs = read(paths, self.options)
        self.note(*inputs.notes)
        return inputs

    def finish(self, text: str | None = None, **fields: Any) -> None:
        if self.as_json:
            typer.echo(json.dumps(fields | {"notes": self.notes}, default=lambda v: getattr(v, "tolist", v.__str__)()))
        elif text is not None:
            typer.echo(text)
        if not (self.as_json or self.quiet) and fields.get("output"):
            _to_stderr(f"wrote {fields['output']}")


def _to_stderr(text: str) -> None:
    """Names come from files, and must not steer the terminal."""
    typer.echo(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text), err=True)


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Put --json and --quiet, and unless it reads only pictures the options of `Options`, in place of `session`."""
    shared = {
        "as_json": (Annotated[bool, typer.Option("--json", help="Print the result as JSON.")], False),
        "quiet": (Annotated[bool, typer.Option("--quiet", "-q", help="Print no notes and no progress.")], False),
    }
    for field in dataclasses.fields(Options) if getattr(command, "reads_measures", True) else ():
        flag = f"--{field.name.replace('_', '-')}{'/--no-header' * (field.name == 'header')}"
        shared[field.name] = Annotated[field.type, typer.Option(flag, help=HELP[field.name])], field.default  # type: ignore[assignment]

    @functools.wraps(command)
    def run(as_json: bool, quiet: bool, **given: Any) -> None:
        options = Options(**{name: given.pop(name) for name in HELP if name in shared})
        command(Session(options, as_json, quiet), **given)

    own = list(inspect.signature(command).parameters.values())[1:]
    more = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, (kind, default) in shared.items()
    ]
    run.__signature__ = inspect.Signature(own + more)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in own + more}
    return run


def as_cost(name: str, length: float | None, inputs: Inputs, zero: bool = False) -> float | None:
    """An option in the units of the coordinates, in those of the cost."""
    return None if length is None else checks.number(name, length, zero=zero) ** inputs.power


@contextlib.contextmanager
def connected(scheduler: str | None) -> Iterator[Any]:
    with (
        require("distributed", "dask", "--scheduler").Client(scheduler)
        if scheduler
        else contextlib.nullcontext() as client
    ):
        yield client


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
        except tuple(EXIT_CODES) as error:
            _to_stderr(f"monge: {error}")
            raise typer.Exit(next(code for kind, code in EXIT_CODES.items() if isinstance(error, kind))) from None
