"""Passes along the middle axis of an array (outer, n, inner)."""

from typing import Any

from monge.core.devices import namespace
from monge.kernels.reference.pairs import BLOCK_ENTRIES, normalise


def convolve(values: Any, power: int, settings: Any, narrow: bool) -> Any:
    """out_i = log sum_j exp(values_j - rate * abs(i - j) ** power). `settings` holds the rate.

    Its second entry, the gap beyond which terms may be dropped, and `narrow` are savings that this version forgoes.
    """
    xp, (outer, n, inner) = namespace(values), values.shape
    lines, places = xp.permute_dims(values, (0, 2, 1)), xp.arange(n, dtype=values.dtype, device=values.device)
    step, parts = max(1, BLOCK_ENTRIES // (outer * n * inner)), []
    for start in range(0, n, step):
        costs = settings[0] * xp.abs(places[start : min(start + step, n), None] - places) ** power
        parts.append(-normalise(lines[:, :, None, :] - costs)[0])
    return xp.permute_dims(xp.concat(parts, axis=2), (0, 2, 1))


def halve(values: Any) -> Any:
    """Add up pairs of cells."""
    xp = namespace(values)
    if values.shape[1] % 2:
        values = xp.concat([values, xp.zeros_like(values[:, :1, :])], axis=1)
    return values[:, ::2, :] + values[:, 1::2, :]


def double(values: Any, n: int, order: int) -> Any:
    """Interpolate onto n cells, by parabolas (order 2) or by lines that level off (order 1)."""
    xp, first, last = namespace(values), values[:, :1, :], values[:, -1:, :]
    if order == 2:
        first = 3 * (first - values[:, 1:2, :]) + values[:, 2:3, :]
        last = 3 * (last - values[:, -2:-1, :]) + values[:, -3:-2, :]
    before, after = xp.concat([first, values[:, :-1, :]], axis=1), xp.concat([values[:, 1:, :], last], axis=1)
    middle = values + (before + after - 2 * values) * (1 / 32 if order == 2 else 1 / 8)
    tilt = (after - before) / 8
    fine = xp.stack([middle - tilt, middle + tilt], axis=2)
    return xp.reshape(fine, (values.shape[0], -1, values.shape[2]))[:, :n, :]
