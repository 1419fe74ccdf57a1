"""Serial Numba kernels that release the GIL, so that the pool can run slices of them side by side."""
