"""The kernels in plain array-API operations, for any device. None of them waits for it."""
