"""Draw four shapes, and fill the square between them with their barycenters.

Usage: python examples/demo.py [OUTPUT.png]
"""

import sys

import numpy as np
from PIL import Image

import monge

SIZE, STEPS = 128, 5

y, x = (np.indices((SIZE, SIZE)) + 0.5) / SIZE - 0.5
radius, angle = np.hypot(x, y), np.arctan2(x, -y)
ring = abs(radius - 0.3) < 0.08
star = radius < 0.29 + 0.12 * np.cos(5 * angle)
cross = (np.minimum(abs(x), abs(y)) < 0.1) & (np.maximum(abs(x), abs(y)) < 0.38)
heart = np.hypot(x, 1.15 * y + 0.6 * np.sqrt(0.35 * abs(x)) - 0.17) < 0.33

down, across = np.indices((STEPS, STEPS)) / (STEPS - 1)
weights = np.stack([(1 - down) * (1 - across), (1 - down) * across, down * (1 - across), down * across], -1)
result = monge.barycenter(monge.Grid((SIZE, SIZE)), [ring, star, cross, heart], weights, progress=True)

# Each shape is drawn in a mix of the corners' colours, at full strength where it is as dense as its typical cell.
colours = weights @ [[31, 90, 166], [226, 140, 20], [30, 140, 100], [200, 40, 70]]
typical = np.square(result.masses).sum((2, 3), keepdims=True)
ink = np.minimum(result.masses / typical, 1)[..., None]
tiles = 255 + ink * (colours[:, :, None, None] - 255)
path = sys.argv[1] if len(sys.argv) > 1 else "demo.png"
Image.fromarray(np.concatenate(np.concatenate(tiles, 1), 1).round().astype(np.uint8)).save(path)
print(f"wrote {path}")
