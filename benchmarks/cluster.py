"""Two Dask workers of one thread each, against the same call in this process. Each case gives its row of the table.

The call in this process comes first, as starting a cluster sets OMP_NUM_THREADS to 1 here too.
"""

import pickle
import threading
import time
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import psutil

from benchmarks import data

SHARE_OF_SPEED, MEMORY_OVER_OUTPUT = 0.8, 2.0


def two_workers():
    from distributed import Client

    return Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")


def measured(call):
    """The seconds, how far this process's memory rose, and the result."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.05):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    start, result = time.perf_counter(), call()
    done.set()
    return time.perf_counter() - start, max(sizes) - sizes[0], result


def row(*cells, met):
    print(text := f"| {' | '.join(cells)} | {'yes' if met else 'NO'} |", flush=True)
    return text, met


def pairwise():
    import monge

    grid, digits = monge.Grid((28, 28)), data.digits(2500)[:2000]
    monge.pairwise(grid, digits[:20])
    alone, _, expected = measured(lambda: monge.pairwise(grid, digits))
    with two_workers() as client:
        monge.pairwise(grid, digits[:20], client=client)
        seconds, memory, found = measured(lambda: monge.pairwise(grid, digits, client=client))
    error, ratio = np.abs(found - expected).max(), alone / seconds
    return row(
        "Dask, pairwise, 2,000 digits", f"{seconds:.3g} s", f"{error:.1e}",
        f"+{memory / 1e6:.0f} MB for {found.nbytes / 1e6:.0f} MB of output", f"in process, {alone:.3g} s",
        f"{ratio:.2f}×", f"{SHARE_OF_SPEED}×; near the output",
        met=error == 0 and ratio >= SHARE_OF_SPEED and memory < MEMORY_OVER_OUTPUT * found.nbytes,
    )  # fmt: skip


def barycenter(debias):
    """The traffic is all that the driver hears and answers, in a typical iteration on the finest grid."""
    from scipy.ndimage import zoom

    import monge
    from monge.parallel import lockstep

    grid, images = monge.Grid((128, 128)), zoom(data.digits(2500)[:2000], (1, 128 / 28, 128 / 28), order=1)
    heard, traffic = [], []
    spy = SimpleNamespace(dumps=pickle.dumps, loads=lambda message: heard.append(len(message)) or pickle.loads(message))

    def solve(inputs, client):
        marks = []
        result = monge.barycenter(
            grid, inputs, debias=debias, client=client, progress=lambda _: marks.append(sum(heard))
        )
        traffic.append(2 * np.median(np.diff(marks)[-5:]))
        return result

    alone, _, expected = measured(lambda: monge.barycenter(grid, images, debias=debias))
    with two_workers() as client, mock.patch.object(lockstep, "pickle", spy):
        solve(images[::100], client)
        seconds, memory, found = measured(lambda: solve(images, client))
    error = np.abs(found.masses - expected.masses).sum()
    return row(
        f"Dask, barycenter, 2,000 digits 128², {'debiased' if debias else 'plain'}",
        f"{seconds:.3g} s", f"{error:.1e}", f"+{memory / 1e6:.0f} MB",
        f"in process, {alone:.3g} s",
        f"{traffic[1] / 1e3:.0f} kB an iteration; {traffic[0] / 1e3:.0f} kB for 20 inputs",
        "the same result; no growth", met=error == 0 and traffic[1] < 1.05 * traffic[0],
    )  # fmt: skip


CASES = {
    "Dask, pairwise": pairwise,
    "Dask, plain barycenter": partial(barycenter, False),
    "Dask, debiased barycenter": partial(barycenter, True),
}
