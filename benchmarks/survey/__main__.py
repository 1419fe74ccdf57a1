"""Time every public function at three sizes on eight kinds of input, beside its peers where it has any."""

import argparse
import math
import multiprocessing
import sys
import time
import warnings

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.survey.inputs import KINDS, gaussians
from benchmarks.survey.jobs import JOBS

# Seconds for a call of monge. A peer gets `LEAD` times as long as monge took, as only its wins matter here.
LIMIT, LEAD = 6.0, 2.0
AGREE = 1e-4


def _child(call, small, given, pipe):
    warnings.simplefilter("ignore")
    try:
        call(*small)
        pipe.send(None)
        times = []
        while sum(times) < 0.02 or (len(times) < 2 and times[0] < 0.1):
            start, result = time.perf_counter(), call(*given)
            times.append(time.perf_counter() - start)
        pipe.send((min(times), float(result) if isinstance(result, float | np.floating) else None))
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}"[:150])


def measure(call, small, given, limit):
    """Seconds and a number or None, from a process that is stopped at the limit. A failure gives its message."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_child, args=(call, small, given, sender))
    process.start()
    sender.close()
    try:
        found = receiver.recv() if receiver.poll(LIMIT) else "no answer on the smallest input"
        return found or (receiver.recv() if receiver.poll(limit + 0.1) else (math.inf, None))
    except EOFError:
        return "the process died"
    finally:
        process.kill()


def compare(job, small, given):
    """A cell of the table, and what went wrong in it."""
    if isinstance(found := measure(job.ours, small, given, LIMIT), str):
        return "failed", found
    (seconds, value), times, note = found, [], None
    if seconds == math.inf:
        return f"> {LIMIT:g} s", "too slow"
    for peer in job.peers:
        if isinstance(other := measure(peer, small, given, LEAD * seconds), str):
            continue
        excess = 0 if None in (value, other[1]) else (value - other[1]) / (abs(value) + 1e-12)
        if abs(excess) <= AGREE or (job.minimises and excess > 0):
            times.append(other[0])
        if abs(excess) > AGREE and not (job.minimises and excess < 0):
            note = f"the value is {value:.6g}, and a peer's {other[1]:.6g}"
    ratio = min(times, default=math.nan) / seconds
    shown = "" if not times else f" >{LEAD:g}×" if ratio == math.inf else f" {ratio:.2g}×"
    return f"{1e3 * seconds:.3g} ms{shown}".replace("e+03 ms", " s").replace("e+04 ms", "e1 s"), note


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the jobs whose name contains one of these")
    parser.add_argument("--seed", type=int, default=0, help="change it for inputs that nothing was tuned on")
    parser.add_argument("--sizes", type=int, nargs="+", default=[0, 1, 2], help="0 is tiny, 1 usual and 2 large")
    parser.add_argument("--first", help="skip the jobs before this one")
    options, names = parser.parse_args(), list(JOBS)
    threadpool_limits(1, "openmp")  # scikit-learn's threads do not survive the forks below
    print("| Job | Size |", " | ".join(KINDS), "|\n|" + " --- |" * (2 + len(KINDS)))
    for name, job in list(JOBS.items())[names.index(options.first or names[0]) :]:
        if options.words and not any(word in name for word in options.words):
            continue
        small = job.inputs("nearly identical", job.sizes[0], np.random.default_rng(0))
        job.ours(
            *job.inputs(
                "far from 0" if job.inputs is gaussians else "clustered",
                job.sizes[1] // 2 + 2,
                np.random.default_rng(0),
            )
        )  # loads the kernels
        for size in (size for k, size in enumerate(job.sizes) if k in options.sizes):
            cells = []
            for kind in KINDS:
                given = job.inputs(kind, size, np.random.default_rng(options.seed))
                cell, note = ("", None) if given is None else compare(job, small, given)
                cells.append(cell + " !" * bool(note))
                if note:
                    print(f"{name}, {size}, {kind}: {note}", file=sys.stderr)
            print(f"| {name} | {size:,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
