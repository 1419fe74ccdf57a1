"""What monge raises and warns of, beyond `ValueError` for bad input."""

from typing import Any

NO_PLAN = "there is no feasible plan"


class ConvergenceError(RuntimeError):
    """A solver could not meet its tolerance. `result` holds the best result that it found."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class ConvergenceWarning(UserWarning):
    """A solver stopped short of its tolerance under the caller's `max_iter`."""
