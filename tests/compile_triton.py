"""Compiles the kernels for an H100, with the arguments that real calls pass. It prints a line for each."""

import re
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from monge.kernels.cpu.tiles import CHEBYSHEV, CITYBLOCK, MATRIX, SQUARED
from monge.kernels.cuda import grid, pairs
from monge.kernels.reference.pairs import COST, SLOPE, SOFTMIN, VALUES, Pairs


def compile_only(kernel, programs, *args, **constants):
    compiled = kernel.warmup(*args, grid=programs, **constants)
    assert compiled.asm["cubin"]
    assert compiled.metadata.shared <= 99 * 1024, "too much shared memory for a consumer card"
    print(re.search(r"\.target (\w+)", compiled.asm["ptx"])[1], compiled.metadata.shared, constants)


def main():
    target = GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target)
    )
    grid.launch = pairs.launch = compile_only
    narrow, wide = torch.float32, torch.float64
    for dtype, base, power, dimension, task, n in [
        *((narrow, SQUARED, 1, dimension, task, 100) for dimension in (3, 64) for task in (SOFTMIN, VALUES)),
        (wide, SQUARED, 1, 64, VALUES, 100),
        (narrow, SQUARED, 0.5, 3, SLOPE, 100),
        (wide, SQUARED, 0.7, 1, SLOPE, 1),  # Triton makes a constant of an argument that is 1
        (narrow, CITYBLOCK, 1, 2, COST, 100),
        (wide, CHEBYSHEV, 0.5, 2, SOFTMIN, 100),
        (narrow, MATRIX, 1, 100, COST, 100),
        (wide, MATRIX, 1, 1, SOFTMIN, 1),
    ]:
        x = torch.ones((1, dimension, n), dtype=dtype)
        pairs.stream(Pairs(base, x, x, power, x.new_ones(2)), x[:, 0], task, x[0].T)
    for shape, power, in_float32 in ((2, 64, 64), 2, True), ((9, 50, 1), 1, False), ((1, 1, 1), 2, False):
        grid.convolve(torch.ones(shape, dtype=wide), power, torch.ones(2, dtype=wide), in_float32)


if __name__ == "__main__":
    main()
