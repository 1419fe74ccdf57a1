"""One long task on each worker, all in step. They add up their parts through queues, with the driver in the middle."""

import contextlib
import functools
import pickle
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from monge.core.iteration import Control, Progress
from monge.core.team import Team
from monge.parallel.tasks import ATTEMPTS, worker_threads

# A member whose driver has been silent for this many seconds gives up its worker.
LONELY = 6 * 3600


class _AbandonedError(Exception):
    pass


class Member(Team):
    def __init__(self, name: str, rank: int, size: int, rows: int) -> None:
        from distributed import Queue

        self.rank, self.size, self.rows, self.step = rank, size, rows, 0
        self.outbox, self.inbox = Queue(name), Queue(f"{name}-{rank}")
        self.progress: Progress | None = None

    def report(self, progress: Progress) -> None:
        self.progress = progress

    def combine(self, values: Any, how: np.ufunc = np.add) -> Any:
        self.outbox.put(pickle.dumps((self.rank, self.step, np.asarray(values), how, self.progress)))
        self.step, self.progress = self.step + 1, None
        if not (reply := self.inbox.get(timeout=LONELY)):
            raise _AbandonedError
        return pickle.loads(reply)


def _serve(task: Callable[..., Any], shard: Any, *place: Any) -> Any:
    from distributed import secede

    secede()  # so that two members that land on one worker cannot wait for each other
    with contextlib.suppress(_AbandonedError):
        return task(shard, Member(*place))


def _relay(inbox: Any, replies: list[Any], futures: list[Any], control: Control) -> bool:
    """Combine the members' parts until they finish. False if one was lost, and its state with it."""
    parts, step, finished = dict[int, Any](), 0, 0
    while finished < len(futures):
        if isinstance(message := inbox.get(), int):
            futures[message].result()  # raises the member's error
            finished += 1
            continue
        rank, its_step, values, how, progress = pickle.loads(message)
        if its_step != step or rank in parts:  # Dask has started it again elsewhere
            return False
        parts[rank] = values
        if progress and rank == 0:
            control.n_iter = progress.n_iter
            control.tell(*progress[1:])
        if len(parts) == len(futures):
            reply, step = pickle.dumps(functools.reduce(how, map(parts.pop, range(len(futures))))), step + 1
            for queue in replies:
                queue.put(reply)
    return True


def _announce(inbox: Any, rank: int, future: Any) -> None:
    with contextlib.suppress(Exception):  # by now the run may be over, and the client closed
        inbox.put(rank)


def run_in_step(
    client: Any, task: Callable[..., Any], cut: Callable[[int, int], Any], rows: int, control: Control
) -> Any:
    """Run `task(cut(first, last), member)` for a share of the rows on each worker, and return the first's result.

    A shard is a tuple, whose Dask arrays the worker computes. If a worker dies, it all starts again.
    """
    for _ in range(ATTEMPTS):
        workers, name = sorted(worker_threads(client))[:rows], f"monge-{uuid.uuid4().hex}"
        from distributed import Queue

        inbox, replies = Queue(name, client), [Queue(f"{name}-{k}", client) for k in range(len(workers))]
        futures, ends = [], np.linspace(0, rows, len(workers) + 1).astype(int)
        try:
            for k, worker in enumerate(workers):
                shard = _send(client, cut(ends[k], ends[k + 1]), worker)
                place = {"workers": [worker], "allow_other_workers": True, "pure": False}
                futures.append(client.submit(_serve, task, shard, name, k, len(workers), rows, **place))
                futures[k].add_done_callback(functools.partial(_announce, inbox, k))
            with contextlib.suppress(CancelledError):  # a shard or a result has died with its worker
                if _relay(inbox, replies, futures, control):
                    return futures[0].result()
        finally:
            for queue in replies:
                queue.put(b"")
            client.cancel(futures)
    raise ConnectionError(f"the cluster lost a worker in each of {ATTEMPTS} attempts; see their logs")


def _send(client: Any, shard: Sequence[Any], worker: str) -> list[Any]:
    return [
        client.compute(part, workers=[worker], allow_other_workers=True)
        if hasattr(part, "dask")
        else client.scatter([part], workers=[worker], hash=False)[0]
        for part in shard
    ]
