"""Pairs of clouds and of images, of each awkward kind."""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data

KINDS = "clustered", "heavy-tailed", "nearly identical", "far apart", "lopsided", "ties", "far from 0", "real"


def pictures(random):
    """Two photographs that no other benchmark uses."""
    names = random.permutation(["chelsea", "coffee", "rocket", "immunohistochemistry"])
    return [getattr(data, name)() for name in names[:2]]


def clouds(kind, n, random, d=3):
    x, y = random.normal(size=(2, n, d))
    if kind == "clustered":
        x, y = (random.normal(0, 3, (k, d))[random.integers(k, size=n)] + 0.1 * z for k, z in ((5, x), (11, y)))
    elif kind == "heavy-tailed":
        x, y = random.standard_t(2, (2, n, d))
    elif kind == "nearly identical":
        y = random.permutation(x) + 1e-3 * y
    elif kind == "far apart":
        y = y + 100
    elif kind == "lopsided":
        x, y = x[:10], random.normal(size=(10 * n, d))
    elif kind == "ties":
        x, y = np.rint(1.5 * x), np.rint(2 * y)
    elif kind == "far from 0":
        x, y = x + 1e6, 1.5 * y + 1e6
    else:
        x, y = (random.choice(picture.reshape(-1, 3), n)[:, :d] / 255 for picture in pictures(random))
    return np.ascontiguousarray(x), np.ascontiguousarray(y)


def images(kind, n, random):
    """Here "lopsided" is a speck against a full frame, and "ties" is two masks. They have no origin to be far from."""
    smooth = gaussian_filter(random.normal(size=(2, n, n)), (0, n / 16, n / 16))
    smooth /= smooth.std()
    if kind == "clustered":
        pair = np.maximum(smooth - np.quantile(smooth, 0.85, (1, 2), keepdims=True), 0)
    elif kind == "heavy-tailed":
        pair = random.pareto(1.2, (2, n, n))
    elif kind == "nearly identical":
        pair = np.exp(smooth[0] + [[[0]], [[1e-2]]] * smooth[1])
    elif kind == "far apart":
        corner = np.pad(np.ones((n // 4, n // 4)), (0, n - n // 4))
        pair = np.exp(smooth) * [corner, corner[::-1, ::-1]]
    elif kind == "lopsided":
        pair = np.array([smooth[0] >= np.sort(smooth[0].ravel())[-10], np.exp(smooth[1])])
    elif kind == "ties":
        pair = 1.0 * (smooth > np.median(smooth, (1, 2), keepdims=True))
    elif kind == "real":
        pair = np.array([Image.fromarray(picture).convert("L").resize((n, n)) for picture in pictures(random)], float)
    else:
        return None
    return tuple(pair / pair.sum((1, 2), keepdims=True))


def lines(kind, n, random):
    return tuple(x[:, 0].copy() for x in clouds(kind, n, random, 1))


def gaussians(kind, d, random):
    """Means and covariances of two samples."""
    if kind in ("real", "lopsided"):
        return None
    pair = clouds(kind, 3 * d, random, d)
    return np.array([x.mean(0) for x in pair]), np.array([np.cov(x.T) for x in pair])
