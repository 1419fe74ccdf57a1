"""What monge raises and warns of, beyond `ValueError` for bad input."""

from typing import Any

NO_PLAN = "there is no feasible plan"


def raise_if_interrupt(error: BaseException | None) -> None:
    """Numba turns a Ctrl-C that arrives while a kernel hands back several arrays into a SystemError."""
    while isinstance(error, SystemError):
        if isinstance(error := error.__cause__, KeyboardInterrupt):
            raise error from None


class ConvergenceError(RuntimeError):
    """A solver could not meet its tolerance. `result` holds the best result that it found."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class ConvergenceWarning(UserWarning):
    """A solver stopped short of its tolerance under the caller's `max_iter`."""
