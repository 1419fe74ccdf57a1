"""The iteration driver: counts steps, reports progress, and decides what happens to a result that falls short."""

import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

from monge.core import checks
from monge.core.arrays import Style
from monge.core.errors import ConvergenceError, ConvergenceWarning


class Progress(NamedTuple):
    """What a `progress` callback is told after each iteration."""

    n_iter: int
    error: float
    eps: float  # of the current stage, which falls to the one asked for
    fraction: float  # a rough share of the work done, from 0 to 1


ProgressOption = bool | Callable[[Progress], Any]


def default_tolerance(style: Style) -> float:
    return 1e-4 if style.narrow else 1e-6


class _Bar:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
        self.display = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
        self.task = self.display.add_task("", total=1)
        self.display.start()

    def __call__(self, state: Progress) -> None:
        text = f"iteration {state.n_iter}, error {state.error:.1e}"
        self.display.update(self.task, completed=state.fraction, description=text)


class Control:
    """The caller's `tol`, `max_iter` and `progress`, for one call of a solver. Use it in a `with` block."""

    def __init__(self, tol: float, max_iter: int | None, progress: ProgressOption) -> None:
        self.tol = checks.number("tol", tol, zero=True)
        self.max_iter = math.inf if max_iter is None else checks.count("max_iter", max_iter)
        if self.tol == 0 and max_iter is None:
            raise ValueError("tol=0 can never be met; give max_iter too, to run that many iterations")
        self.progress = progress
        self.report: Callable[[Progress], Any] | None = None
        self.n_iter = 0
        # The stretch of the whole call that the current problem takes, and how far it has come.
        self.span = (0.0, 1.0)
        self.fraction = 0.0

    def __enter__(self) -> Self:
        self.report = self.progress if callable(self.progress) else _Bar() if self.progress else None
        return self

    def __exit__(self, *_: object) -> None:
        if isinstance(self.report, _Bar):
            self.report.display.stop()

    def begin(self, done: float = 0, share: float = 1, total: float = 1) -> None:
        """Start one of the call's problems, which has `max_iter` iterations to itself."""
        self.n_iter, self.span = 0, (done / total, share / total)

    def tell(self, error: float, eps: float, fraction: float) -> None:
        if self.report is not None:
            self.fraction = max(self.fraction, min(1.0, self.span[0] + self.span[1] * fraction))
            self.report(Progress(self.n_iter, error, eps, self.fraction))

    def outcome(self, error: float) -> dict[str, Any]:
        """The fields that every result has."""
        return {"error": float(error), "converged": bool(error <= self.tol), "n_iter": self.n_iter}

    def tell_error(self, error: float, eps: float = 0.0) -> None:
        """`tell`, for an error that falls from about 1 by a steady factor."""
        self.tell(error, eps, math.log(min(error + 1e-300, 1)) / math.log(max(min(self.tol, 0.5), 1e-16)))

    def conclude(self, result: Any, errors: list[float]) -> None:
        """Raise or warn, unless every error meets the tolerance."""
        error = max(math.inf if math.isnan(error) else error for error in errors)
        if error <= self.tol or self.tol == 0:
            return
        shortfall = f"the error is {error:.2g}, above tol={self.tol:g}"
        if self.max_iter == math.inf:
            raise ConvergenceError(
                f"{shortfall}, and has stopped falling. Raise tol, or take the best result from this error's `result`. "
                "With entropy, rounding limits the error to about 1e-15 times the largest cost divided by eps.",
                result,
            )
        message = f"stopped under max_iter={self.max_iter}: {shortfall}. Leave max_iter out to run until it converges."
        warnings.warn(message, ConvergenceWarning, stacklevel=_first_outside_frame())


def _first_outside_frame() -> int:
    """The `stacklevel` that blames the user's line for a warning raised by this function's caller."""
    import inspect

    package, level, frame = str(Path(__file__).parents[1]), 0, inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    return level
