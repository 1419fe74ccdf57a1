"""One cell of the survey. Each call runs in a forked process, so that it can be stopped."""

import math
import multiprocessing
import time
import warnings

import numpy as np

# Seconds for a call of monge. A peer gets `LEAD` times as long as monge took, as only its wins matter here.
LIMIT, LEAD = 6.0, 2.0
AGREE = 1e-4


def _converted(arrays, way):
    if way == "torch":
        import torch

        torch.set_num_threads(1)
        return [torch.tensor(array) for array in arrays]
    if way == "JAX":
        import jax

        jax.config.update("jax_enable_x64", True)
        return [jax.numpy.asarray(array) for array in arrays]
    return arrays


def _child(call, small, given, way, pipe):
    warnings.simplefilter("ignore")
    try:
        call(*_converted(small, way))
        given, times = _converted(given, way), []
        pipe.send(None)
        while sum(times) < 0.02 or (len(times) < 2 and times[0] < (1 if way else 0.3)):
            start, result = time.perf_counter(), call(*given)
            times.append(time.perf_counter() - start)
        pipe.send((min(times), float(result) if isinstance(result, float | np.floating) else None))
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}"[:150])


def measure(call, small, given, limit, way=None):
    """Seconds, and the result if it is a number. A failure gives its message."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_child, args=(call, small, given, way, sender))
    process.start()
    sender.close()
    try:
        found = receiver.recv() if receiver.poll(LIMIT) else "no answer on the smallest input"
        return found or (receiver.recv() if receiver.poll(limit + min(limit, 0.1) + 0.05) else (math.inf, None))
    except EOFError:
        return "the process died"
    finally:
        process.kill()


def compare(job, small, given, way):
    """The cell, and what went wrong in it. With a `way` in, the peers do not run."""
    if isinstance(found := measure(job.ours, small, given, LIMIT, way), str):
        return "failed", found
    (seconds, value), times, note = found, [], None
    if seconds == math.inf:
        return f"> {1e3 * LIMIT:.0f}", None
    for peer in () if way else job.peers:
        if isinstance(other := measure(peer, small, given, LEAD * seconds), str):
            continue
        excess = 0 if None in (value, other[1]) else (value - other[1]) / (abs(value) + 1e-12)
        if abs(excess) <= AGREE or (job.minimises and excess > 0):
            times.append(other[0])
        if abs(excess) > AGREE and not (job.minimises and excess < 0):
            note = f"the value is {value:.6g}, and a peer's {other[1]:.6g}"
    ratio = min(times, default=math.nan) / seconds
    shown = "" if not times else f" (>{LEAD:g}×)" if ratio == math.inf else f" ({float(f'{ratio:.2g}'):g}×)"
    return f"{float(f'{1e3 * seconds:.2g}'):g}{shown}", note
