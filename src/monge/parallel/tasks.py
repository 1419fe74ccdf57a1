"""Independent tasks on one large argument."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any

from monge.core.extras import require

# How often work starts again after the cluster has lost its data.
ATTEMPTS = 5
# Tasks in flight for each worker thread. More would only fill the driver's and the scheduler's memory.
AHEAD = 3


def worker_threads(client: Any) -> dict[str, int]:
    """Each worker's address and threads. It waits for the first worker, as a cluster may still be starting."""
    if not isinstance(client, require("distributed", "dask", "client").Client):
        raise ValueError(f"client must be a dask.distributed.Client, not {type(client).__name__}")
    while not (threads := client.nthreads()):
        client.wait_for_workers(1)
    return threads


def map_tasks(client: Any, task: Callable[[Any, int], Any], shared: Any, keys: list[int]) -> Iterator[tuple[int, Any]]:
    """Each key with `task(shared, key)`, in any order. `shared` goes to each worker once."""
    window, left = AHEAD * sum(worker_threads(client).values()), dict.fromkeys(keys)
    from distributed import as_completed

    failures = 0
    while left and failures < ATTEMPTS:
        failures, waiting, running = failures + 1, iter(list(left)), dict[Any, int]()
        sent, finished = client.scatter([shared], broadcast=True, hash=False)[0], as_completed()
        try:
            while left:
                for key in itertools.islice(waiting, window - len(running)):
                    running[future := client.submit(task, sent, key, pure=False)] = key
                    finished.add(future)
                try:
                    result = (future := next(finished)).result()
                except CancelledError:  # every copy of `shared` has died, perhaps after the task had finished
                    break
                failures, key = 0, running.pop(future)
                del left[key]
                yield key, result
        finally:
            client.cancel(list(running))
    if left:
        raise ConnectionError(f"the cluster lost its workers {ATTEMPTS} times in a row; see their logs")
