"""The one thread pool. Numba's own threading layers abort under threads or `fork`, so kernels run here."""

import os
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

# Work is estimated in nanoseconds of one core.
WORTH_SHARING = 150_000
# Ctrl-C is answered between slices.
LONGEST_SLICE = 50_000_000


def _count_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(asked)) if asked.isdigit() and int(asked) > 0 else cores


class _Job:
    """Slices that any thread may claim."""

    def __init__(self, task: Callable[..., Any], args: tuple[Any, ...], count: int, step: int) -> None:
        self.task, self.args, self.count, self.step = task, args, count, step
        starts = range(0, count, step)
        self.starts: Iterator[int] = iter(starts)
        self.results: list[Any] = [None] * len(starts)
        self.finished: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def work(self) -> None:
        for start in self.starts:
            try:
                self.results[start // self.step] = self.task(*self.args, start, min(start + self.step, self.count))
            except Exception as error:
                self.finished.put(error)
            else:
                self.finished.put(None)

    def wait(self) -> list[Any]:
        try:
            self.work()
            for _ in self.results:
                if (error := self.finished.get()) is not None:
                    raise error
        finally:
            for _ in self.starts:  # after an interruption, leave the workers nothing to claim
                pass
            self.args = ()
        return self.results


class _Pool:
    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self.size = _count_threads()
        for _ in range(self.size - 1):
            threading.Thread(target=self._serve, name="monge", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self.jobs.get().work()


# Keyed by process, because a forked child has none of its parent's threads.
_pools: dict[int, _Pool] = {}


_FIRST_PROCESS = os.getpid()


def forked() -> bool:
    return os.getpid() != _FIRST_PROCESS


def _current() -> _Pool:
    return _pools.get(os.getpid()) or _pools.setdefault(os.getpid(), _Pool())


def threads() -> int:
    return _current().size


def run(task: Callable[..., Any], count: int, nanoseconds: float, *args: Any, multiple: int = 1) -> list[Any]:
    """Call `task(*args, start, stop)` on slices that cover `range(count)`, and return the results in order.

    `nanoseconds` is a rough cost of the whole job. Slices start at multiples of `multiple`.
    """
    if nanoseconds < WORTH_SHARING or count <= multiple:
        return [task(*args, 0, count)]
    pool = _current()
    slices = max(pool.size * (4 if nanoseconds > 20 * WORTH_SHARING else 1), int(nanoseconds / LONGEST_SLICE))
    job = _Job(task, args, count, -(-count // (slices * multiple)) * multiple)
    for _ in range(min(pool.size, len(job.results)) - 1):
        pool.jobs.put(job)
    return job.wait()
