"""The vector work of Anderson acceleration. The history is in float32; the iterates stay in float64.

Slot k of `residuals` holds an iterate's weighted residual, and slot k of `moves` how far its update lay from the
update before. Slots are reused in a ring, and `newest` counts the iterates since the solve began.
"""

import numpy as np

from monge.kernels.cpu.compiler import kernel
from monge.kernels.cpu.elimination import new_matrix, solve_definite
from monge.kernels.cpu.tiles import Array

# Entries at a time, so that the newest vector stays in cache while the history streams past.
BLOCK = 2048
RIDGE = 1e-10
# An extrapolation that multiplies the error by this is undone, and the history is dropped.
RESTART = 3.0
DONE, REJECTED = -1, 0


@kernel
def record(
    residual: Array,
    update: Array,
    previous: Array,
    residuals: Array,
    moves: Array,
    newest: int,
    width: int,
    products: Array,
    start: int,
    stop: int,
) -> None:
    """Store some blocks of an iterate, whose rows have this `width`. No block spans two rows.

    Each block gets the `products` of its residual with those of the latest iterates, itself first.
    """
    slots, each = len(residuals), (width + BLOCK - 1) // BLOCK
    for block in range(start, stop):
        first = block // each * width + block % each * BLOCK
        last = min(first + BLOCK, (block // each + 1) * width)
        fresh, new, old = residual[first:last], update[first:last], previous[first:last]
        kept, move = residuals[newest % slots, first:last], moves[newest % len(moves), first:last]
        for i in range(last - first):
            kept[i] = fresh[i]
        for i in range(last - first):
            move[i] = new[i] - old[i]
        for age in range(products.shape[1]):
            other, total = residuals[(newest - age) % slots, first:last], 0.0
            for i in range(last - first):
                total += np.float64(fresh[i]) * np.float64(other[i])
            products[block, age] = total


@kernel
def coefficients(gram: Array, products: Array, newest: int) -> Array:
    """The multiples of the latest moves, newest first, whose removal from the update leaves the least residual."""
    slots, size = len(gram), len(products) - 1
    places = np.empty(size + 1, np.uint64)
    for age in range(size + 1):
        places[age] = (newest - age) % slots
        gram[places[0], places[age]] = gram[places[age], places[0]] = products[age]
    matrix, solution = new_matrix(size), np.empty(size)
    for i in range(size):
        late, early = places[i], places[i + 1]
        solution[i] = products[i] - products[i + 1]
        for j in range(i, size):
            other, before = places[j], places[j + 1]
            matrix[i, j] = gram[late, other] - gram[late, before] - gram[early, other] + gram[early, before]
        matrix[i, i] += RIDGE * (gram[late, late] + gram[early, early]) + 1e-300
    solve_definite(matrix, solution)
    return solution


@kernel
def extrapolate(update: Array, moves: Array, multiples: Array, newest: int, out: Array, start: int, stop: int) -> None:
    total = np.empty(min(BLOCK, stop - start), np.float32)
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        total[:] = 0
        for age in range(len(multiples)):
            move, multiple = moves[(newest - age) % len(moves), first:last], np.float32(multiples[age])
            for i in range(last - first):
                total[i] += multiple * move[i]
        new, mixed = update[first:last], out[first:last]
        for i in range(last - first):
            mixed[i] = new[i] - total[i]


@kernel
def judge(error: float, tol: float, lowest: Array, depths: Array, k: int, slots: int) -> int:
    """How many iterates problem k mixes next: `DONE`, `REJECTED` or a positive depth."""
    if error <= tol:
        depths[k] = 0
        return DONE
    if depths[k] > 1 and not error < RESTART * lowest[k]:
        depths[k] = 0
        return REJECTED
    lowest[k] = min(lowest[k], error) if depths[k] else error
    depths[k] = min(depths[k] + 1, slots)
    return depths[k]


@kernel
def mix(
    state: Array,
    update: Array,
    residual: Array,
    errors: Array,
    tol: float,
    previous: Array,
    residuals: Array,
    moves: Array,
    gram: Array,
    lowest: Array,
    depths: Array,
    newest: int,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """All the steps in one call, for each of a run of independent problems."""
    size, zero = update.shape[1], start - start
    for k in range(start, stop):
        depth = judge(errors[k], tol, lowest, depths, k, gram.shape[1])
        if depth > 0:
            each = np.empty(((size + BLOCK - 1) // BLOCK, depth))
            record(residual[k], update[k], previous[k], residuals[k], moves[k], newest, size, each, zero, len(each))
            products = each[0]
            for block in range(1, len(each)):
                for age in range(depth):
                    products[age] += each[block, age]
            extrapolate(update[k], moves[k], coefficients(gram[k], products, newest), newest, out[k], zero, size)
        else:
            for i in range(size):
                out[k, i] = state[k, i] if depth == DONE else previous[k, i]
