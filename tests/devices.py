"""Stand-ins for a GPU, made of torch's CPU tensors."""

import contextlib
import os

import numpy as np
import pytest

from monge.core import devices

torch = pytest.importorskip("torch")

HAS_GPU = torch.cuda.is_available()
PLACE = "cuda" if HAS_GPU else "cpu"
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"

WAITING = {"item", "__bool__", "__float__", "__int__", "__index__", "tolist", "nonzero", "cpu", "linalg_solve"}


class Strict(torch.overrides.TorchFunctionMode):
    """Refuses what a GPU would, and counts the calls that would make the host wait for it."""

    waits = 0

    def __torch_function__(self, function, types, args=(), options=None):
        name, options = function.__name__, options or {}
        given = torch.utils._pytree.tree_leaves((args, options))
        if name in ("asarray", "as_tensor", "tensor"):
            if isinstance(args[0], np.ndarray):
                self.waits, args = self.waits + 1, (args[0].copy(), *args[1:])
        elif name == "__array__" or any(isinstance(item, np.ndarray) for item in given):
            raise TypeError(f"{name} mixes NumPy with a tensor on a device")
        masks = name == "__getitem__" and any(getattr(item, "dtype", None) is torch.bool for item in given[1:])
        self.waits += name in WAITING or masks
        result = function(*args, **options)
        return result.clone() if name == "cpu" else result


@contextlib.contextmanager
def offloading(monkeypatch, kernels):
    """Send every call to the device, however small. A tensor made without naming its device lands on another one."""
    monkeypatch.setattr(devices, "HOST_TYPES", ())
    monkeypatch.setattr(devices, "FEWEST_PAIRS", 0)
    monkeypatch.setattr(devices, "TRITON_TYPES", (PLACE,) if kernels == "triton" else ())
    if kernels == "triton":
        pytest.importorskip("triton")
        with np.errstate(all="ignore"):  # the interpreter computes in NumPy
            yield None
    else:
        with torch.device("meta"), Strict() as strict:
            yield strict


def tensor(values, dtype=None):
    return torch.tensor(np.asarray(values), dtype=dtype, device=PLACE)


def host(values):
    return values.detach().cpu().numpy()
