"""Pictures as masses, and masses as pictures."""

import warnings
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from monge.core.arrays import Array
from monge.io.files import replacing

# A background is plain when this share of the border lies within this share of the picture's contrast of one shade.
PLAIN_SHARE, PLAIN_BAND = 0.6, 0.06
# The densest part of the mass that may saturate in a picture, so that a few peaks do not dim the rest.
SATURATED = 0.02
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif")
OPAQUE_SUFFIXES = (".jpg", ".jpeg", ".bmp", ".gif")


class Ink(StrEnum):
    """What counts as mass in a picture."""

    DARK = "dark"
    LIGHT = "light"
    ALPHA = "alpha"


class Picture(NamedTuple):
    path: Path
    brightness: Array  # 0 is black and 1 is white
    opacity: Array


class Reading(NamedTuple):
    masses: Array
    ink: Ink
    description: str


def open_upright(path: Path) -> Image.Image:
    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning), Image.open(path) as file:
            # The second frame of a camera's MPO is a preview or a depth map.
            if (frames := getattr(file, "n_frames", 1)) > 1 and file.format != "MPO":
                raise ValueError(f"it has {frames} frames; save the one that you mean as a file of its own")
            return ImageOps.exif_transpose(file)
    except Image.UnidentifiedImageError:
        raise ValueError(f"{path} is not a picture in a known format, such as PNG, JPEG or TIFF") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ValueError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits, which `convert` would clip."""
    return image.mode == "F" or image.mode.startswith("I")


def _deep_picture(path: Path, image: Image.Image) -> Picture:
    values = np.asarray(image, float)
    if not (np.isfinite(values).all() and values.min() >= 0):
        raise ValueError(f"{path} cannot be read: it has pixels that are negative or not finite")
    white = 65535 if image.mode.startswith("I;16") else values.max() or 1
    return Picture(path, values / white, (values != image.info.get("transparency", -1)).astype(float))


def read_picture(path: Path) -> Picture:
    if _is_deep(image := open_upright(path)):
        return _deep_picture(path, image)
    grey = np.asarray(image.convert("RGBA").convert("LA")) / 255
    return Picture(path, grey[..., 0], grey[..., 1])


def read_colours(path: Path) -> tuple[Array, bytes | None]:
    """8-bit RGBA pixels, and the profile that their numbers are in."""
    if _is_deep(image := open_upright(path)):
        _, brightness, opacity = _deep_picture(path, image)
        return np.rint(255 * np.dstack([brightness] * 3 + [opacity])).astype(np.uint8), None
    return np.asarray(image.convert("RGBA")), image.info.get("icc_profile") if image.mode.startswith("RGB") else None


def _border(values: Array) -> Array:
    return np.concatenate([values[0], values[-1], values[1:-1, 0], values[1:-1, -1]])


def _background(picture: Picture) -> tuple[Ink, float, float] | None:
    """The kind of ink on a plain background, with that background's shade and noise; None if there is no such thing."""
    if np.median(_border(picture.opacity)) < 0.5 * picture.opacity.max():
        return Ink.ALPHA, 0.0, 0.0
    visible = picture.opacity >= 0.5 * picture.opacity.max()
    border, shades = _border(picture.brightness)[_border(visible)], picture.brightness[visible]
    shade = float(np.quantile(border, 0.5, method="nearest"))
    gaps = np.abs(border - shade)
    if np.ptp(shades) == 0 or np.mean(gaps <= PLAIN_BAND * np.ptp(shades)) < PLAIN_SHARE:
        return None
    # Five median deviations are more than three standard ones.
    noise = 5 * float(np.median(gaps))
    darker, lighter = (np.maximum(sign * (shades - shade) - noise, 0).sum() for sign in (-1, 1))
    if min(darker, lighter) >= 0.25 * max(darker, lighter):
        return None
    return Ink.DARK if darker > lighter else Ink.LIGHT, shade, noise


def _read_as(picture: Picture, ink: Ink, background: tuple[Ink, float, float] | None) -> Reading:
    if ink is Ink.ALPHA:
        if picture.opacity.min() == 1:
            raise ValueError(f"{picture.path} has no transparency, so its alpha cannot be the mass")
        masses, description = picture.opacity, "alpha"
    else:
        dark = ink is Ink.DARK
        shade, noise, description = float(dark), 0.0, "darkness" if dark else "brightness"
        if background and background[0] is ink:
            _, shade, noise = background
            description = "dark on light" if dark else "light on dark"
            description += "" if shade == dark else f", above a background at {shade:.0%} of white"
        contrast = shade - picture.brightness if dark else picture.brightness - shade
        masses = np.where(contrast > noise, contrast, 0) * picture.opacity
    if not masses.any():
        raise ValueError(f"{picture.path} is blank: it has no mass when read as {description}")
    return Reading(masses, ink, description)


def usual_ink(inks: Sequence[Ink]) -> Ink:
    return Counter(inks).most_common(1)[0][0] if inks else Ink.LIGHT


def to_masses(pictures: Sequence[Picture], ink: Ink | None = None) -> list[Reading]:
    """Each picture's mass: by default, whatever stands out from its plain or transparent background.

    A picture with no plain background, such as a photograph, is read like the others, or else by its brightness.
    """
    for picture in pictures if ink is None else ():
        if np.ptp(picture.brightness) == np.ptp(picture.opacity) == 0:
            raise ValueError(f"{picture.path} is blank: it has one shade all over")
    backgrounds = [_background(picture) for picture in pictures]
    usual = usual_ink([found[0] for found in backgrounds if found and found[0] is not Ink.ALPHA])
    return [
        _read_as(picture, ink or (found[0] if found else usual), found)
        for picture, found in zip(pictures, backgrounds, strict=True)
    ]


def resize(masses: Array, width: int, height: int) -> Array:
    return np.asarray(
        Image.fromarray(masses.astype(np.float32)).resize((width, height), Image.Resampling.BILINEAR), float
    )


def shades(masses: Array) -> Array:
    """Masses as 8-bit amounts of ink."""
    ranked = np.sort(masses, axis=None)
    full = ranked[np.searchsorted(np.cumsum(ranked), (1 - SATURATED) * ranked.sum())]
    return np.rint(255 * np.minimum(masses / full, 1)).astype(np.uint8)


def _inked(amounts: Array, ink: Ink, suffix: str) -> Image.Image:
    if ink is Ink.ALPHA and suffix not in OPAQUE_SUFFIXES:
        return Image.fromarray(np.dstack([np.zeros_like(amounts), amounts]))
    return Image.fromarray(amounts if ink is Ink.LIGHT else 255 - amounts)


def _save(path: Path, image: Image.Image, **options: Any) -> None:
    with replacing(path) as scratch:
        image.save(scratch, quality=95, **options)


def write_frames(path: Path, frames: Sequence[Array], ink: Ink) -> None:
    """Masses side by side in one picture or, in a GIF, one after the other and back."""
    amounts, suffix = [shades(masses) for masses in frames], path.suffix.lower()
    if suffix != ".gif":
        return _save(path, _inked(np.hstack(amounts), ink, suffix))
    first, *others = (_inked(frame, ink, suffix) for frame in amounts + amounts[-2:0:-1])
    _save(path, first, save_all=True, append_images=others, duration=max(40, 1500 // len(frames)), loop=0)


def write_colours(path: Path, pixels: Array, profile: bytes | None) -> None:
    opaque = pixels[..., 3].min() == 255
    _save(path, Image.fromarray(pixels[..., :3] if opaque else pixels), icc_profile=profile)
