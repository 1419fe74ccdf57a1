"""Triton kernels, with the signatures of their plain versions in `reference`."""
