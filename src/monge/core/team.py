"""Processes that each hold some rows of one problem, and run the same code on them."""

from typing import Any

import numpy as np


class Team:
    """A team of one. All members must make the same calls in the same order, so they branch only on the results."""

    size, rank = 1, 0
    rows = 0  # of all the members together; 0 for a team of one

    def combine(self, values: Any, how: np.ufunc = np.add) -> Any:
        """The members' values, reduced entry by entry."""
        return values

    def mean(self, values: Any) -> Any:
        """The mean along the last axis, which has an entry for each of a member's rows."""
        return self.combine(values.sum(-1)) / (self.rows or values.shape[-1])


ALONE = Team()
