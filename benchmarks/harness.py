"""Runs each contender in a process of its own, at the least effort that reaches the case's accuracy."""

import math
import multiprocessing
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# A peer is stopped once it has taken this many times the target ratio, and at least these seconds.
# Its time is then a lower bound.
PATIENCE, SHORTEST_CAP = 1.25, 3.0
# Seconds allowed on top, for imports and compilation.
SET_UP = 120
LONG = 3.0


@dataclass
class Contender:
    """`prepare(data, effort)` returns the call to time. That call does all that a user would wait for."""

    name: str
    prepare: Callable
    efforts: Sequence = (None,)
    # Whether effort is a number of iterations, which the harness chooses.
    counts_iterations: bool = False
    # Whether its first call may compile. Otherwise a first call of over `LONG` seconds needs no warm-up.
    compiles: bool = True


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
    peer_goal: float | None = None  # where the peers are asked for less
    worse_counts: bool = False  # whether a peer that stops at a worse answer counts, with the time that it took
    memory: float | None = None  # bytes
    also: Sequence[Contender] = ()  # shown, but not compared
    warm_up: Callable | None = None  # in place of a first full run, for the longest cases
    grows_from: tuple | None = None  # an earlier case, and how many times its time this one may take


@dataclass
class Outcome:
    name: str
    status: str = "no answer in time"  # or "ok", "too slow", or why it failed
    seconds: float = math.nan
    error: float = math.nan
    memory: float = math.nan
    first_call: float = math.nan
    effort: object = None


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
    """The best of several runs, as many as fit in about a second."""
    return min([seconds] + [_timed(call)[0] for _ in range(min(200, int(1 / seconds)))])


class _Trials:
    """One contender's runs at various efforts. `outcome` describes the latest."""

    def __init__(self, case, contender, reference, pipe):
        self.case, self.contender, self.reference, self.pipe = case, contender, reference, pipe
        self.data, self.outcome = case.data(), Outcome(contender.name)

    def run(self, effort):
        outcome, self.call = self.outcome, self.contender.prepare(self.data, effort)
        if self.case.warm_up:
            self.case.warm_up()
        self.pipe.send("calling")
        outcome.seconds, output = _timed(self.call)
        self.pipe.send("called")
        if math.isnan(outcome.first_call) and not self.case.warm_up:
            outcome.first_call = outcome.seconds
            if outcome.seconds < LONG or self.contender.compiles:
                outcome.seconds, output = _timed(self.call)
        if math.isnan(outcome.memory):  # before the check of the output takes memory of its own
            outcome.memory = _peak_memory()
        outcome.error, outcome.effort = float(self.case.error(self.data, self.reference, output)), effort
        return outcome.error

    def climb(self, goal, cap):
        """Try the efforts in turn."""
        for effort in self.contender.efforts:
            if not self.run(effort) < math.inf:
                return "NaN"
            if goal is None or self.outcome.error <= goal:
                self.outcome.seconds = _best_time(self.call, self.outcome.seconds)
                return "ok"
            if self.outcome.seconds > cap:
                return "too slow"
        return "wrong"

    def count(self, goal, cap):
        """Run as many iterations as fit under the cap. If they are enough, find how few are."""
        outcome, iterations, before = self.outcome, 10, None
        while self.run(iterations) > goal and outcome.error < math.inf:
            if outcome.error == before:
                return "wrong"
            before = outcome.error
            outcome.seconds = _best_time(self.call, outcome.seconds)
            if outcome.seconds > cap:
                return "too slow"
            iterations = 10 * math.ceil(iterations * min(30, max(1.2, 1.15 * cap / outcome.seconds)) / 10)
        if not outcome.error < math.inf:
            return "NaN"
        enough, too_few = iterations, 0
        while enough - too_few > max(10, enough / 10):
            middle = (enough + too_few) // 20 * 10
            enough, too_few = (middle, too_few) if self.run(middle) <= goal else (enough, middle)
        if outcome.effort != enough:
            self.run(enough)
        # The peer is charged only up to the middle of the last bracket.
        outcome.seconds = _best_time(self.call, outcome.seconds) * (enough + too_few) / (2 * enough)
        return "ok"


def _child(case_name, contender_name, reference, goal, cap, pipe):
    from benchmarks.cases import CASES

    warnings.simplefilter("ignore")
    case = CASES[case_name]
    contender = next(c for c in (case.ours, *case.peers, *case.also) if c.name == contender_name)
    try:
        trials = _Trials(case, contender, reference, pipe)
        trials.outcome.status = (trials.count if contender.counts_iterations else trials.climb)(goal, cap)
        pipe.send(trials.outcome)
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
        message, wait = None, SET_UP + 3 * cap
        while receiver.poll(None if cap == math.inf else wait):
            if isinstance(message := receiver.recv(), Outcome):
                outcome = message
                process.join(30)  # KeOps writes its cache on the way out
                break
        if message == "calling" and not contender.compiles:
            outcome.status, outcome.seconds = "too slow", wait
    except EOFError:
        process.join()
        if process.exitcode:
            outcome.status = f"exit code {process.exitcode}"
    process.kill()
    return outcome


def _figure(error):
    """A large error is an objective, whose digits matter."""
    return f"{error:.7g}" if error > 0.1 else f"{error:.1e}"


def _show(outcome):
    bound = ">" if outcome.status == "too slow" else " "
    effort = "" if outcome.effort is None else f"  effort {outcome.effort}"
    print(
        f"  {outcome.name:34}{bound}{outcome.seconds:9.4g} s  error {_figure(outcome.error):>8}"
        f"  {outcome.memory / 1e9:5.2f} GB  first call {outcome.first_call:6.3g} s  {outcome.status}{effort}",
        flush=True,
    )


def run_case(case, times, with_peers=True):
    """Print each contender, add monge's time to `times`, and return the summary's row and whether the target is met."""
    print(case.name, flush=True)
    reference = case.reference(case.data())
    ours = measure(case, case.ours, reference, case.goal)
    _show(ours)
    for contender in case.also:
        _show(measure(case, contender, reference, None))
    met, peers = ours.status == "ok", []
    for peer in case.peers if with_peers and met else ():
        finished = [outcome.seconds for outcome in peers if outcome.status == "ok"]
        cap = min([max(PATIENCE * case.speedup * ours.seconds, SHORTEST_CAP), *finished])
        peers.append(measure(case, peer, reference, case.peer_goal or case.goal or ours.error, cap))
        _show(peers[-1])
    # A peer that was stopped counts with the time that it had taken by then.
    counted = ("ok", "too slow", "wrong") if case.worse_counts else ("ok", "too slow")
    rival = min((o for o in peers if o.status in counted), key=lambda o: o.seconds, default=None)
    against = ratio = ""
    if rival:
        bound = "> " if rival.status == "too slow" else ""
        against, ratio = f"{rival.name}, {bound}{rival.seconds:.3g} s", f"{bound}{rival.seconds / ours.seconds:.3g}×"
        met = met and rival.seconds >= case.speedup * ours.seconds
    elif peers:
        against = "none is right"
    target = f"{case.speedup:g}×" if case.speedup else "converges"
    if case.goal and case.goal > 0.1:
        target += f"; at most {case.goal:g}"
    if case.memory:
        target, met = f"under {case.memory / 1e9:g} GB", met and ours.memory < case.memory
    times[case.name] = ours.seconds
    if case.grows_from and case.grows_from[0] in times:
        growth, most = ours.seconds / times[case.grows_from[0]], case.grows_from[1]
        ratio, target, met = f"grows {growth:.3g}×", f"{target}; grows {most}×", met and growth <= most
    cells = (
        case.name,
        f"{ours.seconds:.3g} s",
        _figure(ours.error),
        f"{ours.memory / 1e9:.2f} GB",
        against,
        ratio,
        target,
    )
    return f"| {' | '.join(cells)} | {'yes' if met else 'NO'} |", met
