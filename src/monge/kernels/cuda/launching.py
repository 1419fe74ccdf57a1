"""Starting a kernel."""

from typing import Any

import torch


def launch(kernel: Any, programs: tuple[int, ...], first: torch.Tensor, *args: Any, **constants: Any) -> None:
    """Triton runs on the current GPU, which need not be the one that holds the arrays."""
    with torch.cuda.device_of(first):
        kernel[programs](first, *args, **constants)
