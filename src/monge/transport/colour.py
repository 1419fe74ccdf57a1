"""`transfer_color`: one picture in the palette of another."""

from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike
from monge.geometry import Points
from monge.transport.solve import solve

# The cells along each axis in which colours are merged, and the nodes at which the map is computed.
CELLS, NODES = 24, 33


def _read(name: str, picture: ArrayLike) -> tuple[Array, Array, float, Any]:
    """The pixels, their opacity, the value of white, and the type to give back."""
    kind = np.asarray(picture).dtype if isinstance(picture, np.ndarray) else None
    pixels, style = checks.finite(name, picture)
    if pixels.ndim < 2 or pixels.shape[-1] not in (3, 4) or not pixels.size:
        raise ValueError(f"{name} must have a last axis of RGB or RGBA, not shape {pixels.shape}")
    white = float(np.iinfo(kind).max) if kind is not None and kind.kind == "u" else 1.0
    checks.refuse_where(
        name, pixels, (pixels < 0) | (pixels > white), "it must be an unsigned integer, or lie in [0, 1]"
    )
    opacity = pixels[..., 3].ravel() if pixels.shape[-1] == 4 else np.ones(pixels.size // 3)
    if not opacity.any():
        raise ValueError(f"{name} is wholly transparent, so it has no colours")
    return pixels, opacity, white, style if white == 1 else kind


def _palette(colours: Array, opacity: Array) -> tuple[Array, Array]:
    cells = np.minimum(colours * CELLS, CELLS - 1).astype(np.int32) @ np.array([CELLS**2, CELLS, 1], np.int32)
    masses = np.bincount(cells, opacity)
    means = np.column_stack([np.bincount(cells, opacity * channel)[masses > 0] for channel in colours.T])
    return means / masses[masses > 0, None], masses[masses > 0] / masses.sum()


def transfer_color(picture: ArrayLike, reference: ArrayLike, *, strength: float = 1.0, blur: float = 0.05) -> Any:
    """The picture, with its colours moved onto those of the reference. Alpha is kept, and weighs each pixel.

    Both have RGB or RGBA on their last axis, as unsigned integers or as floats in [0, 1]. `blur` is the root of eps,
    with white at 1; more is smoother. `strength` is the share of the way that each colour moves.
    """
    from scipy.ndimage import map_coordinates

    (pixels, opacity, white, kind), wanted = _read("picture", picture), _read("reference", reference)
    strength, eps = checks.number("strength", strength, zero=True), checks.number("blur", blur) ** 2
    colours = pixels[..., :3].reshape(-1, 3) / white
    (x, a), (y, b) = _palette(colours, opacity), _palette(wanted[0][..., :3].reshape(-1, 3) / wanted[2], wanted[1])
    nodes = np.indices((NODES,) * 3).reshape(3, -1).T / (NODES - 1)
    # The blur draws colours together. Taking off the map from the picture to itself undoes that.
    there, here = (solve(Points(x, z), a, c, eps=eps, tol=1e-4).map(nodes) for z, c in ((y, b), (x, a)))
    shifts, places, result = (there - here).T.reshape(3, NODES, NODES, NODES), colours.T * (NODES - 1), pixels.copy()
    for channel, shift in enumerate(shifts):
        moved = colours[:, channel] + strength * map_coordinates(shift, places, order=1, mode="nearest")
        result[..., channel] = white * moved.clip(0, 1).reshape(pixels.shape[:-1])
    return kind.wrap(result) if white == 1 else np.rint(result).astype(kind)
