"""Living in other people's processes: imports, threads, forks and the compilation cache."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import monge
from monge.core import pool

SOLVE = """
import numpy as np, monge
solve = lambda: monge.solve(monge.Points(*np.random.default_rng(0).random((2, 900, 2))), eps=0.02).value
"""


def run(script, **environment):
    return subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=True,
        timeout=300,
    )


def test_import_is_light():
    loaded = run(
        "import sys, threading, monge; assert threading.active_count() == 1; print(*sys.modules)"
    ).stdout.split()
    assert not {"torch", "jax", "triton", "dask", "matplotlib", "PIL", "rich", "typer", "pandas"} & set(loaded)


def test_loading_the_usual_kernels_is_light():
    script = """
import sys, numpy as np, monge
x, images = np.random.default_rng(0).random((2, 2, 600, 2))
for n in 20, 600:
    monge.solve(monge.Points(*x[:, :n])), monge.solve(monge.Points(*x[:, :n]), eps=0.1)
monge.barycenter(monge.Grid((40, 30)), images.reshape(2, 40, 30))
print("scipy.linalg" in sys.modules)
"""
    run(script)  # compiling does import it
    assert run(script).stdout == "False\n"


def test_only_the_first_process_compiles_and_it_says_so(tmp_path):
    script = (
        "import numpy as np; from monge.kernels.cpu.resampling import halve; print(halve(np.ones((1, 2, 1))).sum())"
    )
    first, second = (run(script, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert "compiling" in first.stderr
    assert (second.stdout, second.stderr) == ("2.0\n", "")


def test_kernels_run_when_no_cache_folder_is_writable():
    script = """
from numba.core import caching
def refuse(self):
    raise PermissionError
caching._CacheLocator.ensure_cache_path = refuse
import numpy as np
from monge.kernels.cpu.resampling import halve
print(halve(np.ones((1, 2, 1))).sum())
"""
    result = run(script)
    assert (result.stdout, "NUMBA_CACHE_DIR" in result.stderr) == ("2.0\n", True)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    "call", ["solve()", "monge.quantize(monge.Points(np.indices((50, 50)).T.reshape(-1, 2)), size=3).value"]
)
def test_a_forked_child_can_solve(call):
    script = f"""
import os, signal
value = {call}
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int(abs({call} / value - 1) > 1e-12))
print(os.wait()[1])
"""
    assert run(SOLVE + script).stdout == "0\n"


def test_omp_num_threads_limits_the_pool():
    assert (
        run(SOLVE + "import threading; solve(); print(threading.active_count())", OMP_NUM_THREADS="1").stdout == "1\n"
    )


def test_threads_can_share_a_geometry(random):
    geometry = monge.Points(*random.random((2, 900, 2)))
    with ThreadPoolExecutor(4) as threads:
        values = list(threads.map(lambda _: monge.solve(geometry, eps=0.01).value, range(8)))
    assert values == [monge.solve(geometry, eps=0.01).value] * 8


def test_the_pool_covers_the_range_in_order_and_passes_errors_on():
    spans = pool.run(lambda start, stop: np.arange(start, stop), 1001, 1e9, multiple=8)
    assert np.array_equal(np.concatenate(spans), np.arange(1001))
    assert all(span[0] % 8 == 0 for span in spans)
    with pytest.raises(ZeroDivisionError):
        pool.run(lambda start, stop: 1 / (stop - 1001), 1001, 1e9)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_inside_a_kernel_that_returns_several_arrays():
    script = """
import signal, numpy as np
from monge.kernels.cpu.pricing import listed
signal.signal(signal.SIGALRM, signal.default_int_handler)
given = np.zeros((10**6, 4), np.int32), np.zeros((10**6, 4))
listed(*given)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.002)
    while True:
        listed(*given)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run(script).stdout == "interrupted\n"


LONG_CALLS = {
    "exact": "monge.wasserstein(monge.Points(*random.random((2, 30 * n, 2))))",
    "entropic": "monge.solve(monge.Points(*random.random((2, 20 * n, 9))), eps=0.03)",
    "barycenter": "monge.barycenter(monge.Grid((n // 5,) * 2), random.random((4, n // 5, n // 5)))",
    "pairwise": "monge.pairwise(monge.Grid((12, 12)), random.random((n // 3, 12, 12)))",
    "semidiscrete": "monge.semidiscrete(monge.Grid((1, 1, 1)), [[[1]]], random.random((20 * n, 3)))",
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs the clock of a thread")
@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_is_answered_within_a_second(name):
    """The time is the main thread's own, so a busy machine cannot fail it."""
    script = f"""
import os, signal, threading, time, numpy as np, monge
signal.signal(signal.SIGINT, signal.default_int_handler)
random, clock = np.random.default_rng(0), time.pthread_getcpuclockid(threading.get_ident())
call, sent = lambda n: {LONG_CALLS[name]}, []
call(400)
threading.Timer(0.7, lambda: sent.append(time.clock_gettime(clock)) or os.kill(os.getpid(), signal.SIGINT)).start()
try:
    call(6000)
except KeyboardInterrupt:
    print(time.clock_gettime(clock) - sent[0], flush=True)
    os._exit(0)
"""
    assert float(run(script).stdout) < 1
