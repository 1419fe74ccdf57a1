"""Runs each contender in a process of its own, at the least effort that reaches the case's accuracy."""

import math
import multiprocessing
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

# A peer is stopped once it has taken this many times the target ratio. Its time is then a lower bound.
PATIENCE = 2.5
# Seconds allowed on top, for imports and compilation.
SET_UP = 150
ITERATIONS = [10 * 2**k for k in range(16)]


@dataclass
class Contender:
    """`prepare(data, effort)` returns the call to time. That call does all that a user would wait for."""

    name: str
    prepare: Callable
    efforts: Sequence = (None,)
    # Whether effort counts iterations, so that the time to the goal can be read off between two runs.
    counts_iterations: bool = False
    # Whether each new effort compiles, and so needs a warm-up of its own.
    compiles: bool = False


@dataclass
class Case:
    """`error(data, reference, output)` is recomputed in float64, with no help from the contender."""

    name: str
    data: Callable
    error: Callable
    ours: Contender
    peers: Sequence[Contender] = ()
    reference: Callable = lambda data: None
    goal: float | None = None  # None: whatever error monge reaches at its default settings
    speedup: float | None = None
    memory: float | None = None  # bytes
    also: Sequence[Contender] = ()  # shown, but not compared
    warm_up: Callable | None = None  # in place of a first full run, for the longest cases


@dataclass
class Outcome:
    name: str
    status: str = "no answer in time"  # or "ok", "too slow", or why it failed
    seconds: float = math.nan
    error: float = math.nan
    memory: float = math.nan
    first_call: float = math.nan
    effort: object = field(default=None)


def _peak_memory():
    import resource
    import sys

    if sys.platform == "linux":  # ru_maxrss would start from the parent's peak
        with open("/proc/self/status") as status:
            return 1024 * int(next(line for line in status if line.startswith("VmHWM")).split()[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _timed(call):
    start = time.perf_counter()
    output = call()
    return time.perf_counter() - start, output


def _best_time(call, seconds):
    """The best of several runs, as many as fit in about two seconds."""
    return min([seconds] + [_timed(call)[0] for _ in range(min(200, int(2 / seconds)))])


def _climb(case, contender, reference, goal, cap, pipe):
    data, outcome, before = case.data(), Outcome(contender.name), None
    for effort in contender.efforts:
        call = contender.prepare(data, effort)
        if case.warm_up:
            case.warm_up()
        elif contender.compiles or math.isnan(outcome.first_call):
            first_call = _timed(call)[0]
            outcome.first_call = first_call if math.isnan(outcome.first_call) else outcome.first_call
        seconds, output = _timed(call)
        outcome.memory = _peak_memory() if before is None or case.memory is None else outcome.memory
        error = float(case.error(data, reference, output))
        outcome.seconds, outcome.error, outcome.effort = seconds, error, effort
        if not error < math.inf:
            outcome.status = "NaN"
            break
        if goal is None or error <= goal:
            outcome.status, outcome.seconds = "ok", _best_time(call, seconds)
            if contender.counts_iterations and before:
                share = math.log(before[1] / goal) / math.log(before[1] / max(error, 1e-300))
                outcome.effort = math.ceil(before[0] + share * (effort - before[0]))
                outcome.seconds, outcome.error = outcome.seconds * outcome.effort / effort, goal
            break
        if contender.counts_iterations and before and effort > 600 and error > 0.999 * before[1]:
            outcome.status = "wrong"
            break
        outcome.status, before = "too slow", (effort, error)
        pipe.send(outcome)
        if seconds > cap:
            break
    else:
        outcome.status = "wrong"
    pipe.send(outcome)


def _child(case_name, contender_name, reference, goal, cap, pipe):
    from benchmarks.cases import CASES

    warnings.simplefilter("ignore")
    case = CASES[case_name]
    contender = next(c for c in (case.ours, *case.peers, *case.also) if c.name == contender_name)
    try:
        _climb(case, contender, reference, goal, cap, pipe)
    except Exception as error:
        pipe.send(Outcome(contender_name, f"{type(error).__name__}: {str(error).strip().splitlines()[0][:60]}"))


def measure(case, contender, reference, goal, cap=math.inf):
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_child, args=(case.name, contender.name, reference, goal, cap, sender))
    process.start()
    sender.close()
    outcome = Outcome(contender.name)
    try:
        while receiver.poll(None if cap == math.inf else SET_UP + 5 * cap):
            outcome = receiver.recv()
    except EOFError:
        process.join()
        if process.exitcode:
            outcome.status = f"exit code {process.exitcode}"
    process.kill()
    return outcome


def _show(outcome):
    bound = ">" if outcome.status == "too slow" else " "
    effort = "" if outcome.effort is None else f"  effort {outcome.effort}"
    print(
        f"  {outcome.name:34}{bound}{outcome.seconds:9.4g} s  error {outcome.error:7.1e}  {outcome.memory / 1e9:5.2f} GB"
        f"  first call {outcome.first_call:6.3g} s  {outcome.status}{effort}",
        flush=True,
    )


def run_case(case, with_peers=True):
    """Print every contender, and return the case's row of the summary and whether its target is met."""
    print(case.name, flush=True)
    reference = case.reference(case.data())
    ours = measure(case, case.ours, reference, case.goal)
    _show(ours)
    for contender in case.also:
        _show(measure(case, contender, reference, None))
    met, peers = ours.status == "ok", []
    for peer in case.peers if with_peers and met else ():
        finished = [outcome.seconds for outcome in peers if outcome.status == "ok"]
        cap = min([PATIENCE * case.speedup * ours.seconds, *finished])
        peers.append(measure(case, peer, reference, case.goal or ours.error, cap))
        _show(peers[-1])
    # A peer that was stopped counts with the time that it had taken by then.
    rival = min((o for o in peers if o.status in ("ok", "too slow")), key=lambda o: o.seconds, default=None)
    against = ratio = ""
    if rival:
        bound = "> " if rival.status == "too slow" else ""
        against, ratio = f"{rival.name}, {bound}{rival.seconds:.3g} s", f"{bound}{rival.seconds / ours.seconds:.3g}×"
        met = met and rival.seconds >= case.speedup * ours.seconds
    elif peers:
        against = "none is right"
    target = f"{case.speedup:g}×" if case.speedup else "converges"
    if case.memory:
        target, met = f"under {case.memory / 1e9:g} GB", met and ours.memory < case.memory
    cells = (
        case.name,
        f"{ours.seconds:.3g} s",
        f"{ours.error:.1e}",
        f"{ours.memory / 1e9:.2f} GB",
        against,
        ratio,
        target,
    )
    return f"| {' | '.join(cells)} | {'yes' if met else 'NO'} |", met
